#include "common/server/traffic.h"

#include "common/base/memory.h"
#include "common/system/capacity.h"
#include "common/system/log.h"

#include <inttypes.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* At most what ZMTP and CURVE add to a frame. */
enum { FRAME_OVERHEAD = 9 + 33 };
/* How many times a look at all connections comes while replies fill their budget. */
enum { LOOKS_PER_BUDGET = 16 };

typedef enum { REQUESTS, REPLIES, DIRECTIONS } direction;

typedef struct {
    /* By port, since a descriptor may be reused before the end of its last use is reported. */
    bool open[GB_PORTS];
    bool closing;
    uint64_t served, answered;
    uint64_t held[DIRECTIONS]; /* at the last look */
} connection;

struct gb_traffic {
    pthread_mutex_t lock;
    connection *by_fd;
    size_t size, open[GB_PORTS];
    uint64_t answered_since_look;
    _Atomic uint64_t unfreed; /* the replies that closing connections hold */
    int answered_last; /* spared, so that a reply larger than the budget can still be fetched */
};

gb_traffic *gb_traffic_new(void)
{
    gb_traffic *traffic = gb_alloc(1, sizeof *traffic);
    *traffic = (gb_traffic){PTHREAD_MUTEX_INITIALIZER, .answered_last = -1};
    return traffic;
}

void gb_traffic_destroy(gb_traffic **trafficp)
{
    if (*trafficp)
        free((*trafficp)->by_fd);
    gb_free(trafficp);
}

static connection *find(gb_traffic *traffic, int fd)
{
    if ((size_t)fd >= traffic->size) {
        const size_t size = 2 * (size_t)fd + 1;
        traffic->by_fd = gb_resize(traffic->by_fd, size, sizeof(connection));
        memset(traffic->by_fd + traffic->size, 0, (size - traffic->size) * sizeof(connection));
        traffic->size = size;
    }
    return &traffic->by_fd[fd];
}

void gb_traffic_set_open(gb_traffic *traffic, gb_port port, int fd, bool open)
{
    pthread_mutex_lock(&traffic->lock);
    connection *each = find(traffic, fd);
    traffic->open[port] = traffic->open[port] + open - each->open[port];
    each->open[port] = open;
    traffic->unfreed -= each->closing ? each->held[REPLIES] : 0;
    each->closing = false;
    each->held[REPLIES] = 0;
    each->served = each->answered = 0;
    pthread_mutex_unlock(&traffic->lock);
}

size_t gb_traffic_connections(gb_traffic *traffic)
{
    pthread_mutex_lock(&traffic->lock);
    const size_t open = traffic->open[GB_PORT_REQUESTS] + traffic->open[GB_PORT_EVENTS];
    pthread_mutex_unlock(&traffic->lock);
    return open;
}

bool gb_traffic_has_subscribers(gb_traffic *traffic)
{
    pthread_mutex_lock(&traffic->lock);
    const bool any = traffic->open[GB_PORT_EVENTS] > 0;
    pthread_mutex_unlock(&traffic->lock);
    return any;
}

/* Our own counts err on the client's side, and are put right here so that no credit builds up. */
static void look_at(connection *each, int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (each->closing)
        return;
    each->held[REQUESTS] = each->held[REPLIES] = 0;
    if (!(each->open[GB_PORT_REQUESTS] || each->open[GB_PORT_EVENTS]) ||
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || !info.tcpi_bytes_received)
        return;
    each->served = GB_MIN(each->served, info.tcpi_bytes_received);
    each->answered = GB_MAX(each->answered, info.tcpi_bytes_acked);
    each->held[REQUESTS] = info.tcpi_bytes_received - each->served;
    each->held[REPLIES] = each->answered - info.tcpi_bytes_acked;
}

/* The descriptor stays libzmq's, which sees the connection end and frees what it holds. */
static void close_connection(gb_traffic *traffic, size_t fd)
{
    shutdown((int)fd, SHUT_RDWR);
    connection *each = &traffic->by_fd[fd];
    traffic->unfreed += each->closing ? 0 : each->held[REPLIES];
    each->closing = true;
}

static bool close_largest_if_over(gb_traffic *traffic, direction way, uint64_t budget)
{
    uint64_t total = 0;
    uint64_t most = 0;
    size_t largest = 0;
    for (size_t fd = 0; fd < traffic->size; fd++) {
        const connection *each = &traffic->by_fd[fd];
        if (each->closing || (way == REPLIES && (int)fd == traffic->answered_last))
            continue;
        total += each->held[way];
        if (each->held[way] > most) {
            most = each->held[way];
            largest = fd;
        }
    }
    if (total <= budget)
        return false;
    close_connection(traffic, largest);
    gb_log(GB_LOG_WARNING,
           "closed a connection with %" PRIu64 " MiB of %s: all together were over the limit of "
           "%" PRIu64 " MiB",
           most >> 20, way == REPLIES ? "unread replies" : "waiting requests", budget >> 20);
    return true;
}

void gb_traffic_enforce(gb_traffic *traffic)
{
    const gb_capacity *capacity = gb_service_capacity();
    pthread_mutex_lock(&traffic->lock);
    traffic->answered_since_look = 0;
    for (size_t fd = 0; fd < traffic->size; fd++)
        look_at(&traffic->by_fd[fd], (int)fd);
    while (close_largest_if_over(traffic, REQUESTS, capacity->request_bytes) ||
           close_largest_if_over(traffic, REPLIES, capacity->reply_bytes))
        continue;
    pthread_mutex_unlock(&traffic->lock);
}

gb_status gb_traffic_check_room(gb_traffic *traffic, gb_error *err)
{
    if (traffic->unfreed > gb_service_capacity()->reply_bytes / 4)
        return gb_fail(err, GB_UNAVAILABLE, "unread replies are over the limit of %" PRIu64 " MiB",
                       gb_service_capacity()->reply_bytes >> 20);
    return GB_OK;
}

void gb_traffic_served(gb_traffic *traffic, int fd, const gb_msg *request)
{
    if (fd < 0)
        return;
    size_t bytes;
    size_t frames;
    gb_msg_wire_size(request, &bytes, &frames);
    frames++; /* for a REQ socket's empty one */
    pthread_mutex_lock(&traffic->lock);
    find(traffic, fd)->served += bytes + frames * FRAME_OVERHEAD;
    pthread_mutex_unlock(&traffic->lock);
}

void gb_traffic_answered(gb_traffic *traffic, int fd, size_t bytes)
{
    if (fd < 0)
        return;
    const uint64_t step = gb_service_capacity()->reply_bytes / LOOKS_PER_BUDGET;
    pthread_mutex_lock(&traffic->lock);
    find(traffic, fd)->answered += bytes;
    if (bytes >= step)
        traffic->answered_last = fd;
    const bool due = (traffic->answered_since_look += bytes) >= step;
    pthread_mutex_unlock(&traffic->lock);
    if (due)
        gb_traffic_enforce(traffic);
}

void gb_traffic_close_all(gb_traffic *traffic, gb_port port)
{
    pthread_mutex_lock(&traffic->lock);
    for (size_t fd = 0; fd < traffic->size; fd++)
        if (traffic->by_fd[fd].open[port])
            close_connection(traffic, fd);
    pthread_mutex_unlock(&traffic->lock);
}

#include "serve/http.h"

#include "common/base/clock.h"
#include "common/net/listeners.h"
#include "common/net/peer.h"
#include "common/system/log.h"
#include "common/system/process.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Beyond the limit, so many more are accepted for a moment, to be told so. */
    SPARE_CONNECTIONS = 64,
    SPARE_MS = 1000,
    /* Longer than load balancers keep a connection, so that it is they who close it. */
    IDLE_MS = 75 * 1000,
    LINGER_MS = 2000,
    HEAD_AND_BUFFER_BYTES = 128 << 10,
    BODIES_AT_ONCE = 32, /* of the largest size */
};

#define NO_DEADLINE INT64_MAX

struct http_server {
    router *routes;
    struct MHD_Daemon *daemons[GB_MOST_ADDRESSES]; /* one for each address */
    size_t daemon_count;
    pthread_mutex_t lock;
    gb_list peers;
    atomic_size_t body_bytes; /* of all requests that are under way */
};

/* A connection. Other threads use only the first three fields. */
typedef struct {
    int fd;
    _Atomic int64_t deadline_ms;
    atomic_bool is_busy; /* from a request's first line until its answer is sent */
    uid_t user;
    bool is_spare;

    bool has_head, has_unread_body;
    exchange now;
    gb_view body;
    size_t capacity;
} peer;

static peer *peer_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void allow_time(const http_server *server, peer *own)
{
    const double seconds = server->routes->settings->request_timeout;
    own->deadline_ms = gb_now_ms() + (own->is_spare ? SPARE_MS : (int64_t)(1000 * seconds));
}

static void drop_body(http_server *server, peer *own)
{
    server->body_bytes -= own->capacity;
    free(own->body.data);
    own->body = (gb_view){0};
    own->capacity = 0;
}

static void forget_request(http_server *server, peer *own)
{
    drop_body(server, own);
    free(own->now.body);
    own->now = (exchange){0};
    own->has_head = own->has_unread_body = false;
}

static peer *add_peer(http_server *server, int fd)
{
    router *routes = server->routes;
    peer *own = gb_alloc(1, sizeof *own);
    own->fd = fd;
    own->user = routes->access->tokens.count > 0 ? GB_UNKNOWN_USER : gb_peer_user(fd);
    pthread_mutex_lock(&server->lock);
    own->is_spare = routes->connections >= routes->settings->max_connections;
    routes->connections += !own->is_spare;
    allow_time(server, own);
    gb_list_append(&server->peers, own);
    pthread_mutex_unlock(&server->lock);
    return own;
}

/* The socket is closed only after this. */
static void remove_peer(http_server *server, peer *own)
{
    pthread_mutex_lock(&server->lock);
    gb_list_remove(&server->peers, own);
    server->routes->connections -= !own->is_spare;
    pthread_mutex_unlock(&server->lock);
    forget_request(server, own);
    free(own);
}

static void on_connection(void *server, struct MHD_Connection *connection, void **own,
                          enum MHD_ConnectionNotificationCode event)
{
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *own = add_peer(
            server,
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    else if (*own)
        remove_peer(server, GB_MOVE(*own));
}

static void *on_first_line(void *server, const char *uri, struct MHD_Connection *connection)
{
    (void)uri;
    peer *own = peer_of(connection);
    own->is_busy = true;
    allow_time(server, own);
    return NULL;
}

/* Closing a socket that has unread bytes resets the connection, and a client that is still sending
 * would never see why it was refused. */
static void linger(int fd)
{
    shutdown(fd, SHUT_WR);
    const int64_t until_ms = gb_now_ms() + LINGER_MS;
    char ignored[16 << 10];
    for (int64_t left_ms; (left_ms = until_ms - gb_now_ms()) > 0;)
        if (poll(&(struct pollfd){fd, POLLIN}, 1, (int)left_ms) <= 0 ||
            recv(fd, ignored, sizeof ignored, MSG_DONTWAIT) <= 0)
            return;
}

static void on_end(void *server, struct MHD_Connection *connection, void **stage,
                   enum MHD_RequestTerminationCode how)
{
    (void)stage, (void)how;
    peer *own = peer_of(connection);
    own->deadline_ms = gb_now_ms() + IDLE_MS;
    own->is_busy = false;
    if (own->has_unread_body)
        linger(own->fd);
    forget_request(server, own);
}

static void add_note(struct MHD_Response *response, char *text)
{
    for (char *at = text; *at; at++)
        *at = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    if (*text)
        MHD_add_response_header(response, "Gradbus-Note", text);
}

static enum MHD_Result send_answer(http_server *server, struct MHD_Connection *connection,
                                   peer *own)
{
    exchange *now = &own->now;
    struct MHD_Response *response = gb_allocated(
        MHD_create_response_from_buffer(now->size, GB_MOVE(now->body), MHD_RESPMEM_MUST_FREE));
    MHD_add_response_header(response, "Content-Type", now->type);
    MHD_add_response_header(response, "Cache-Control", "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    add_note(response, now->note.text);
    if (now->allow)
        MHD_add_response_header(response, "Allow", now->allow);
    if (now->status == 401)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (now->status == 503)
        MHD_add_response_header(response, "Retry-After", "1");
    /* Strangers don't get to hold one of the connections. */
    if (own->is_spare || !now->is_allowed || server->routes->is_stopping)
        MHD_add_response_header(response, "Connection", "close");
    allow_time(server, own);
    const enum MHD_Result queued = MHD_queue_response(connection, now->status, response);
    MHD_destroy_response(response);
    return queued;
}

static gb_status check_body_size(const http_server *server, uint64_t size, gb_error *err)
{
    const uint64_t most = server->routes->settings->max_body;
    return size <= most ? GB_OK
                        : gb_fail(err, GB_LIMIT_EXCEEDED,
                                  "the body is over the limit of %" PRIu64 " bytes", most);
}

/* Memory is taken as the bytes come, so that a mere claim to a length holds none. */
static gb_status keep_body(http_server *server, peer *own, const char *data, size_t size,
                           gb_error *err)
{
    const uint64_t most = server->routes->settings->max_body;
    const size_t needed = own->body.size + size;
    GB_TRY(check_body_size(server, needed, err));
    if (needed > own->capacity || !own->body.data) {
        const size_t capacity = GB_MIN(GB_MAX(needed, 2 * own->capacity), most);
        const size_t more = capacity - own->capacity;
        const size_t in_all = atomic_fetch_add(&server->body_bytes, more) + more;
        own->capacity = capacity;
        char *grown = in_all <= BODIES_AT_ONCE * GB_MAX(most, 8 << 20)
                          ? realloc(own->body.data, capacity + GB_INPUT_PADDING)
                          : NULL;
        if (!grown)
            return gb_fail(err, GB_UNAVAILABLE, "too many large requests are under way");
        own->body.data = grown;
    }
    memcpy(own->body.data + own->body.size, data, size);
    own->body.size = needed;
    memset(own->body.data + needed, 0, GB_INPUT_PADDING);
    return GB_OK;
}

static void take_body(http_server *server, peer *own, const char *data, size_t size)
{
    gb_error err;
    if (own->now.status || keep_body(server, own, data, size, &err) == GB_OK)
        return;
    drop_body(server, own);
    router_refuse(server->routes, &err, &own->now);
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static enum MHD_Result take_head(http_server *server, struct MHD_Connection *connection,
                                 const char *method, const char *path)
{
    peer *own = peer_of(connection);
    own->has_head = true;
    const serve_request request = {{method, path, header(connection, "Host"), .user = own->user},
                                   header(connection, "Authorization"),
                                   header(connection, "Origin")};
    router_begin(server->routes, &request, own->is_spare, &own->now);
    const char *length = header(connection, "Content-Length");
    const uint64_t size = length ? strtoull(length, NULL, 10) : 0;
    gb_error err;
    if (!own->now.status && check_body_size(server, size, &err) != GB_OK)
        router_refuse(server->routes, &err, &own->now);
    own->has_unread_body = own->now.status && (size > 0 || header(connection, "Transfer-Encoding"));
    return own->has_unread_body ? send_answer(server, connection, own) : MHD_YES;
}

/* Called when the head is here, for each piece of the body, and once more at the end. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *size, void **stage)
{
    (void)version, (void)stage;
    http_server *server = context;
    peer *own = peer_of(connection);
    if (!own->has_head)
        return take_head(server, connection, method, path);
    take_body(server, own, *size ? piece : "", *size);
    if (*size > 0) {
        *size = 0;
        return MHD_YES;
    }
    own->deadline_ms = NO_DEADLINE;
    if (!own->now.status)
        router_answer(server->routes, own->body, &own->now);
    drop_body(server, own);
    return send_answer(server, connection, own);
}

static bool add_daemon(http_server *server, int listener)
{
    const uint64_t most = server->routes->settings->max_connections + SPARE_CONNECTIONS;
    const struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)most},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEAD_AND_BUFFER_BYTES},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, server},
        {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)on_first_line, server},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_end, server},
        {MHD_OPTION_END},
    };
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, server, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (daemon)
        server->daemons[server->daemon_count++] = daemon;
    return daemon;
}

gb_status http_server_start(router *routes, http_server **serverp, gb_error *err)
{
    const gb_address *address = &routes->settings->address;
    gb_listeners listeners;
    if (gb_listeners_open(address->host, address->port, &listeners, err) != GB_OK)
        return gb_explain(err, "can't listen on %s:%u", address->host, address->port);
    GB_AUTO(http_server_destroy) http_server *server = gb_alloc(1, sizeof *server);
    *server = (http_server){routes, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < listeners.addresses.count; i++)
        if (!add_daemon(server, listeners.fds[i]))
            return gb_fail_errno(err, "can't serve HTTP");
    gb_log(GB_LOG_INFO, "serving http://%s:%u/", address->host, listeners.port);
    *serverp = GB_MOVE(server);
    return GB_OK;
}

/* Returns how many requests are under way. */
static size_t sweep(http_server *server)
{
    const int64_t now_ms = gb_now_ms();
    size_t busy = 0;
    pthread_mutex_lock(&server->lock);
    for (size_t i = 0; i < server->peers.count; i++) {
        peer *each = server->peers.items[i];
        busy += each->is_busy;
        if (each->deadline_ms > now_ms)
            continue;
        each->deadline_ms = NO_DEADLINE;
        server->routes->timeouts += each->is_busy;
        shutdown(each->fd, SHUT_RDWR);
    }
    pthread_mutex_unlock(&server->lock);
    return busy;
}

void http_server_sweep(http_server *server)
{
    sweep(server);
}

/* A request may have been sent and not yet read, so it must stay quiet for a moment. A second stop
 * signal ends the wait. */
static void drain(http_server *server)
{
    enum { STEP_MS = 10, QUIET_STEPS = 10 };
    for (int quiet = 0; quiet < QUIET_STEPS && gb_pause(STEP_MS, &(gb_error){0}) == GB_OK;)
        quiet = sweep(server) ? 0 : quiet + 1;
}

void http_server_destroy(http_server **serverp)
{
    http_server *server = *serverp;
    if (!server)
        return;
    server->routes->is_stopping = true;
    const size_t count = server->daemon_count;
    int listeners[GB_MOST_ADDRESSES];
    for (size_t i = 0; i < count; i++) {
        listeners[i] = MHD_quiesce_daemon(server->daemons[i]);
        shutdown(listeners[i], SHUT_RDWR); /* its thread may use the descriptor until it stops */
    }
    drain(server);
    for (size_t i = 0; i < count; i++) {
        MHD_stop_daemon(server->daemons[i]);
        close(listeners[i]);
    }
    gb_list_clear(&server->peers, NULL);
    gb_free(serverp);
}

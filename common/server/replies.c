#include "common/server/replies.h"

#include "common/system/capacity.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    /* A queue full of smaller replies takes 32 MiB. */
    COUNTED_FROM_BYTES = 8 << 10,
    /* Only deferred replies get this far over the limit, since they were admitted earlier. */
    DROP_FROM_LIMITS = 4,
};

typedef struct {
    gb_route route;
    atomic_size_t queued;
} client;

/* On the way, forgets those that have caught up or gone. */
static client *find(gb_replies *replies, const gb_route *route)
{
    for (size_t i = replies->clients.count; i-- > 0;) {
        client *each = replies->clients.items[i];
        if (atomic_load(&each->queued) == 0)
            free(gb_list_remove_at(&replies->clients, i));
        else if (gb_route_equal(&each->route, route))
            return each;
    }
    return NULL;
}

typedef struct {
    size_t total, largest;
} queue_sizes;

/* Also of connections that have ended: libzmq keeps those until their requests have been read. */
static queue_sizes measure_queues(const gb_replies *replies)
{
    queue_sizes sizes = {0};
    for (size_t i = 0; i < replies->clients.count; i++) {
        const size_t queued = atomic_load(&((client *)replies->clients.items[i])->queued);
        sizes = (queue_sizes){sizes.total + queued, GB_MAX(sizes.largest, queued)};
    }
    return sizes;
}

gb_status gb_replies_check_room(gb_replies *replies, const gb_route *route, size_t held,
                                gb_error *err)
{
    client *known = find(replies, route);
    const size_t queued = known ? atomic_load(&known->queued) : 0;
    const gb_capacity *capacity = gb_service_capacity();
    const queue_sizes all = measure_queues(replies);
    /* Past the budget, traffic.h closes connections, but their memory comes back only later. */
    if (held + all.total - all.largest >= capacity->reply_bytes + capacity->reply_bytes / 4)
        return gb_fail(err, GB_UNAVAILABLE, "unread replies are over the limit of %" PRIu64 " MiB",
                       capacity->reply_bytes >> 20);
    const bool crowded = queued && all.total >= capacity->reply_bytes / 2;
    if (crowded || queued >= capacity->connection_reply_bytes)
        return gb_fail(err, GB_UNAVAILABLE,
                       "this connection has %zu MiB of replies to read first; the limit is %" PRIu64
                       " MiB, and %" PRIu64 " MiB for all",
                       queued >> 20, capacity->connection_reply_bytes >> 20,
                       capacity->reply_bytes / 2 >> 20);
    return GB_OK;
}

size_t gb_replies_send(gb_replies *replies, gb_msg *reply, void *router, const gb_route *route)
{
    if (gb_msg_extent(reply).bytes < COUNTED_FROM_BYTES)
        return gb_msg_send_counted(reply, router, route, NULL);
    client *known = find(replies, route);
    if (!known) {
        known = gb_alloc(1, sizeof *known);
        known->route = *route;
        gb_list_append(&replies->clients, known);
    }
    if (atomic_load(&known->queued) >=
        DROP_FROM_LIMITS * gb_service_capacity()->connection_reply_bytes)
        return 0;
    return gb_msg_send_counted(reply, router, route, &known->queued);
}

void gb_replies_release(gb_replies *replies)
{
    gb_list_clear(&replies->clients, free);
}

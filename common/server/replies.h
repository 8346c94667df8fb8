/* Replies on their way out of a ROUTER socket. libzmq limits a client's queue by messages, and a
 * small request can have a huge reply, so the bytes that each client has yet to take are counted.
 */
#pragma once

#include "common/base/list.h"
#include "protocol/wire.h"

/* All zeros to begin with. */
typedef struct {
    gb_list clients; /* those with large replies in their queues */
} gb_replies;

/* A retryable refusal for a client that should first read what it has asked for, and for everyone
 * while unread replies are far over their budget. Those include `held` bytes that are yet to be
 * sent. */
gb_status gb_replies_check_room(gb_replies *replies, const gb_route *route, size_t held,
                                gb_error *err);

/* The reply is dropped if the client has gone or is far behind; it can ask again. Returns how
 * many bytes it queued. */
size_t gb_replies_send(gb_replies *replies, gb_msg *reply, void *router, const gb_route *route);

/* Only after the ZeroMQ context has ended. */
void gb_replies_release(gb_replies *replies);

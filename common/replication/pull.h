/* The request `follow`, with which a follower says how far it has got, and asks for more. The
 * primary answers when it has more, or after a heartbeat's time.
 *
 * A reply has a `stamp` and the primary's `end`. It may have the fields of shipping.h, `more` if
 * others are ready, `sync_to`, `in_sync`, and `resigned` from a primary that will serve no more.
 * Or it has only one of these: `refused`; `again`, to a request that newer ones have overtaken;
 * `anew`, if the follower must ask without a place or a base; or `twin`, if a running copy has its
 * id. */
#pragma once

#include "common/replication/group.h"
#include "protocol/wire.h"

typedef struct {
    gb_copy copy;
    uint64_t run, number; /* tell a late request from a newer one */
    gb_epoch follows;     /* the primary that it means */
    gb_epoch last;        /* of its own journal */
    uint64_t records, synced, durable;
    uint64_t stamp; /* of the last reply */
    uint64_t place; /* where the last reply left off, or 0 */
    gb_node base;   /* the piece that it wants next, if it is taking one */
    bool report;    /* it wants no reply, since its last request is still open */
    bool unfit;     /* its state can't be trusted, so it needs a base */
    bool damaged;   /* what it was sent was */
    bool leaving;
} gb_pull;

gb_msg *gb_pull_request(const gb_pull *pull);
gb_status gb_pull_read(gb_node request, gb_pull *pull, gb_error *err);

/* Sends a reply at once, and takes it. */
typedef struct {
    void (*send)(void *context, const gb_route *route, gb_msg *reply);
    void *context;
} gb_sender;

/* Answers the request of that id with only one word. */
void gb_pull_refuse(gb_sender sender, const gb_route *route, uint64_t id, const char *word);

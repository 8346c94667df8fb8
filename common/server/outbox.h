/* The loop's side of the outbox in service.h. */
#pragma once

#include "common/base/list.h"
#include "common/replication/replica.h"
#include "common/server/service.h"
#include "common/server/sessions.h"
#include "common/server/views.h"
#include "common/storage/store.h"
#include "protocol/wire.h"

typedef enum {
    GB_EFFECT_REPLY,
    GB_EFFECT_PUBLISH,
    GB_EFFECT_CONNECT,
    GB_EFFECT_ASK,
    GB_EFFECT_WITHDRAW,
} gb_effect_kind;

typedef struct {
    gb_effect_kind kind;
    gb_msg *msg;
    uint32_t peer;
    uint64_t tag;
    char *endpoint;
    gb_route route;
    bool prompt;              /* it need not wait for the disk */
    bool local;               /* nor for other copies, as it says nothing of the state */
    uint64_t needs_synced;    /* the position that it waits for, once the copies have its cause */
    uint64_t position, bytes; /* while it is held */
} gb_effect;

struct gb_outbox {
    bool live;
    gb_endpoint endpoint;
    gb_sessions *sessions;
    gb_store *store;     /* NULL without a data directory */
    gb_replica *replica; /* NULL without copies */
    bool wants_copies;
    bool sync_always; /* no request can waive the wait for the disk */
    /* Positions in the journal: effects wait until the first is synced, and the second is to be. */
    uint64_t sync_required, sync_wanted;
    int64_t sync_due_ms; /* when all of it is to be, or 0 */
    gb_state_views views;
    gb_list effects;
    gb_list submitted; /* requests of the service to itself */
    gb_list finished;  /* deferred replies, until the call that gave them has its own outcome */
    gb_list waiters;   /* clients to which a deferred reply is to go */
    gb_error abandoned;
    size_t unfinished_changes; /* accepted ones; see long_calls.h */
};

gb_outbox *gb_outbox_new(uint64_t entropy);
void gb_outbox_destroy(gb_outbox **outp);
/* As before anything was loaded. It keeps the store and the replica. */
void gb_outbox_clear(gb_outbox *out, uint64_t entropy);

/* How far the journal has got on every copy that counts; all zeros without a data directory. */
gb_progress gb_outbox_progress(const gb_outbox *out);

/* Whether a reply can repeat it. Even a refusal does, so it must be small. It may be absent. */
bool gb_is_request_id(gb_node id);

/* Whether the request is a training job's own, or a heartbeat, and so need not wait for the disk.
 * The merger's commands always do, since a shard that lacked one would be lost. */
bool gb_outbox_waives_sync(const gb_outbox *out, gb_node request);

/* Gives the reply that request's id, and returns it. */
gb_msg *gb_reply_to(gb_node request, gb_msg *reply);

/* Whether it is a `hello` that asks nothing of the state. The merger relays one to learn that its
 * earlier commands have been applied, and that one is a read like any other. */
bool gb_is_probe(gb_node request);

/* Queues `reply`, which it takes, with the id of `request` and in the form that it asked for. */
void gb_outbox_answer(gb_outbox *out, const gb_route *route, gb_node request, gb_msg *reply);

/* The deferred reply to `ticket` is to answer this request, and no earlier copy of it. */
void gb_outbox_await(gb_outbox *out, gb_ticket ticket, const gb_route *route, gb_node request);

/* Lists the ids of a connection's requests without a `seq` that wait for a deferred reply. */
void gb_outbox_list_waiting(const gb_outbox *out, const gb_route *route, gb_node list);

/* Records the deferred replies given so far as outcomes, and queues them for their clients. */
void gb_outbox_settle(gb_outbox *out);

void gb_effect_destroy(void *effect);

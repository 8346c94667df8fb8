/* Carries out a service's effects: its replies, its events and its requests to peers. Each leaves
 * only once nothing can undo its cause. So it waits first until every copy in sync has the journal
 * so far, and then, unless it is prompt, until they all have synced what it needs. */
#pragma once

#include "common/net/link.h"
#include "common/server/gate.h"
#include "common/server/held_effects.h"
#include "common/server/replies.h"
#include "common/server/serving.h"
#include "protocol/constants.h"

typedef struct {
    /* The caller's. */
    gb_outbox *out;
    gb_gate *gate;
    gb_serving *serving;
    void *router, *publisher;

    gb_replies replies;
    gb_held_effects for_copies, for_disks;
    gb_link *peers[GB_MAX_SHARDS];
    uint32_t peer_count;
    bool lease_lapsed; /* at the last delivery */
} gb_delivery;

/* Takes the outbox's effects, and carries out those, old or new, that may leave. */
gb_status gb_delivery_advance(gb_delivery *delivery, gb_error *err);

/* Waits for this copy's own disk. */
gb_status gb_delivery_await_disk(gb_delivery *delivery, gb_error *err);

bool gb_delivery_holds_any(const gb_delivery *delivery);
/* A retryable refusal while so much waits for other copies that no more should. */
gb_status gb_delivery_check_room(const gb_delivery *delivery, gb_error *err);

/* Sends a reply that waits for nothing, and takes it. It fits gb_sender, with a delivery as
 * its context. */
void gb_delivery_send(void *context, const gb_route *route, gb_msg *reply);

gb_link *gb_delivery_link(gb_delivery *delivery, uint32_t peer);

/* Drops all that is held, and all requests to peers. */
void gb_delivery_clear(gb_delivery *delivery);

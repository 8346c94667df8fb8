/* A follower's side of replication, for one primary: it pulls the journal, replays it, and says how
 * far it has got. */
#pragma once

#include "common/replication/pull.h"
#include "common/replication/timing.h"
#include "common/storage/store.h"

#include <zmq.h>

typedef struct gb_follower gb_follower;

/* What it has learnt. The caller owns this, and it lasts from one primary to the next. */
typedef struct {
    int64_t heard_ms; /* by the time awake */
    uint64_t lag;     /* in records */
    bool in_sync;
    bool resigned;    /* the primary will serve no more, and this copy has all its records */
    bool has_twin;    /* a running copy has this one's id */
    bool has_base;    /* so the store must be reloaded, and this follower destroyed before that */
    bool unfit;       /* the caller sets it if the state can't be trusted */
    gb_error failure; /* the last to take what was sent, until it has caught up again */
} gb_following;

gb_follower *gb_follower_new(gb_store *store, const gb_dialer *dialer, const gb_copy *self,
                             const gb_group *group, gb_following *news);
void gb_follower_destroy(gb_follower **followerp);

/* An error ends the service. */
gb_status gb_follower_advance(gb_follower *follower, gb_time time, gb_error *err);
bool gb_follower_poll_item(const gb_follower *follower, zmq_pollitem_t *item);

/* Asks the primary to go on without it. Returns whether it has yet to. */
bool gb_follower_leave(gb_follower *follower, gb_time time);

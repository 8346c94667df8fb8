/* One copy of a replicated service, and the role that it has.
 *
 * As in PacificA, the copies notice each other's failures themselves, and an authority only settles
 * their races: whoever wants to lead, or to change who is in sync, swaps the group's record there.
 * So a group whose copies all reach each other goes on while the authority is away. */
#pragma once

#include "common/replication/authority.h"
#include "common/replication/primary.h"

typedef struct gb_replica gb_replica;

/* All of it outlives the replica, which takes the authority. */
typedef struct {
    gb_store *store;
    const gb_dialer *dialer;
    gb_authority *authority;
    const char *endpoint; /* where the other copies reach this one */
    gb_sender sender;
    /* Whether the service holds nothing that a user would miss. */
    bool (*is_blank)(void *state);
    void *state;
    bool serving; /* it has been running without copies */
} gb_replica_options;

gb_status gb_replica_new(const gb_replica_options *options, gb_replica **replica, gb_error *err);
void gb_replica_destroy(gb_replica **replicap);

typedef enum {
    GB_REPLICA_STAYS,
    GB_REPLICA_STARTS,  /* the service must start, as after a replay */
    GB_REPLICA_RELOADS, /* it must be cleared with all that it holds back, and the store reloaded */
} gb_replica_turn;

/* Call it at each turn of the loop. An error ends the service. */
gb_status gb_replica_advance(gb_replica *replica, int64_t now_ms, gb_replica_turn *turn,
                             gb_error *err);

/* Fills in at most GB_REPLICA_POLL_ITEMS, and returns how many. */
#define GB_REPLICA_POLL_ITEMS 2
int gb_replica_poll_items(const gb_replica *replica, zmq_pollitem_t *items);

/* Whether the service is started, and may take requests. */
bool gb_replica_serves(const gb_replica *replica);
bool gb_replica_is_following(const gb_replica *replica);
/* Why a copy that doesn't serve is not standing by in sync either. */
gb_status gb_replica_check_standby(const gb_replica *replica, gb_error *err);
/* Where the primary is said to be, or NULL. */
const char *gb_replica_primary(const gb_replica *replica);

/* Answers `follow`, now or later. `replica` may be NULL. */
gb_status gb_replica_hear_pull(gb_replica *replica, gb_sender sender, gb_node request,
                               const gb_route *route, gb_error *err);

/* Sends followers the records so far, of which they are to sync `sync_to`. */
void gb_replica_ship(gb_replica *replica, uint64_t sync_to, int64_t now_ms);
gb_progress gb_replica_progress(const gb_replica *replica);

/* A follower's state is no longer the primary's. */
void gb_replica_note_drift(gb_replica *replica, const gb_error *why);

/* Before a clean stop, hands over or leaves the set. Returns whether that needs more turns. */
bool gb_replica_retire(gb_replica *replica);

/* Adds its journal's `group` and `epoch`, its gb_standing as `copy`, its `lag`, and `in_sync` or
 * else a `problem`. */
void gb_replica_describe(const gb_replica *replica, gb_node map);

typedef struct {
    bool primary, in_sync;
    uint64_t lag, epoch, copies_in_sync;
} gb_copy_figures;

gb_copy_figures gb_replica_measure(const gb_replica *replica);
/* Adds the `endpoint`, `role`, `in_sync` and `lag` of this copy, and of a primary's followers. */
void gb_replica_report(const gb_replica *replica, gb_node list);
/* Why the authority is not answering, or NULL. */
const gb_error *gb_replica_authority_obstacle(const gb_replica *replica);

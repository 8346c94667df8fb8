/* The primary's side of replication, for one epoch: it answers its followers' pulls, knows how far
 * they all have got, and says which of them should be in sync. */
#pragma once

#include "common/replication/pull.h"
#include "common/replication/timing.h"
#include "common/storage/store.h"

typedef struct gb_primary gb_primary;

/* `group` is the caller's latest record, and like the store outlives it. */
gb_primary *gb_primary_new(gb_store *store, const gb_group *group, gb_sender sender, gb_time time);
void gb_primary_destroy(gb_primary **primaryp);

/* `id` is that of the request. Returns false, and answers nothing, if the pull is for another. */
bool gb_primary_hear(gb_primary *primary, const gb_pull *pull, const gb_route *route, uint64_t id,
                     gb_time time);

/* Answers the pulls for which there is news. Followers are to sync `sync_to` records. */
void gb_primary_ship(gb_primary *primary, uint64_t sync_to, gb_time time);

/* What all the copies that must be waited for have, this one included. */
typedef struct {
    uint64_t records, synced, durable;
    int64_t lease_ends_ms;
} gb_progress;

/* Of a store alone. */
gb_progress gb_progress_of(const gb_store *store);
gb_progress gb_primary_progress(const gb_primary *primary);

/* Fills in the members that the record should have, with at most `replicas` unless it has more
 * already. Call it only while no proposal is open, and then propose them if they differ: until the
 * next call, the primary waits for them all. */
void gb_primary_choose_members(gb_primary *primary, size_t replicas, gb_group *wanted,
                               gb_time time);

/* From now on it tells its followers that it will serve no more. */
void gb_primary_resign(gb_primary *primary);
/* Whether one that is in sync has yet to be told, and to have every record. */
bool gb_primary_awaits_successor(const gb_primary *primary);

/* Adds each follower that it has heard from lately. */
void gb_primary_report(const gb_primary *primary, gb_node list, gb_time time);

/* Tasks that a worker has trained on, and whose updates a power loss could still take from a shard.
 * The worker goes on meanwhile, and the merger counts such a task as done only when it is synced.
 *
 * A shard that loses some of them answers the worker's next request with GB_DATA_LOST. So after any
 * failure the tasks must be forgotten, and the merger then leases them again. */
#pragma once

#include "client/client.h"
#include "common/base/list.h"
#include "protocol/constants.h"

/* All zeros but for the client, to begin with. */
typedef struct {
    gb_client *client;
    gb_list tasks; /* oldest first */
    struct {
        uint64_t changes;          /* that the client had sent when the shard was last asked */
        uint64_t position, synced; /* in its journal */
        gb_pending *asked;
    } shards[GB_MAX_SHARDS];
} unsynced;

/* Has the shards that were changed begin a sync, and with `wait` answer only when it is done. */
void unsynced_ask(unsynced *self, bool wait);
/* Waits for their answers. */
gb_status unsynced_hear(unsynced *self, gb_error *err);
/* Both, so that all is synced. */
gb_status unsynced_wait(unsynced *self, gb_error *err);

/* What a shard has said in the reply to a change. */
void unsynced_learn(unsynced *self, int shard, uint64_t position, uint64_t synced);

/* It waits if the disks are far behind. */
gb_status unsynced_add(unsynced *self, uint64_t job, uint64_t task, gb_error *err);
/* The shards have told their positions since the last update of each task but the latest few. */
void unsynced_mark_pushed(unsynced *self, uint64_t few);

/* Puts the tasks into a `lease` request, and forgets those that are synced. Returns the
 * map of the latest, if there is one. */
gb_node unsynced_report(unsynced *self, gb_node request);

void unsynced_forget(unsynced *self);

/* Listens to what copies propose to their authorities and hear back, and so knows which faults the
 * design promises to survive. */
#pragma once

#include "tests/simulation/cluster.h"

/* By the latest record that any copy has heard. NULL if there is none. */
node *groups_primary(int shard);

/* Waits for a new record of any service, and returns its primary, or else NULL. */
node *groups_await_change(sim_time timeout);

/* Whether another copy is in sync and still has all its records, also by every proposal that may
 * yet be accepted. `unsynced` counts the records that a power loss may take. */
bool groups_can_spare(const node *target, bool unsynced);

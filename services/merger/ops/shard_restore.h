/* The merger's part in restoring one shard from a checkpoint. It takes a lost shard back without
 * dropping its objects, and keeps everyone from it while the command makes and fills its slices. */
#pragma once

#include "services/merger/state/state.h"

/* The `objects` that have a slice on the shard, and the cluster's `lineage`. */
gb_handler op_plan_shard_restore;
/* Takes effect when the shard next registers. A later one takes the place of an earlier. */
gb_handler admit_shard_restore, op_begin_shard_restore;
/* Notes the `origins` of the `restored` objects, and drops those in `drop`. */
gb_handler op_end_shard_restore;

/* Whether that registration is the one which a restore waits for. */
bool shard_restore_awaits(const merger_state *merger, uint32_t shard,
                          const shard_registration *sent);
/* For each accepted registration. A shard that has its data after all is left as it is. */
void shard_restore_take(shard_record *record, bool has_lost_data);

/* The merger as the authority of each shard's copies (common/replication/authority.h).
 *
 * The copies settle among themselves who leads, and only the primary registers. The merger has a
 * say in two cases: which copy begins a group, and which goes on when all those in sync are gone.
 */
#pragma once

#include "services/merger/state/state.h"

/* Reads a shard's record, or with `proposed` swaps it. */
gb_handler op_group, admit_group;
bool group_changes(void *state, gb_node request);

/* Saves --replicas, so that a start without the flag keeps it. */
void groups_start(merger_state *merger, int64_t now_ms);
gb_handler op_set_replicas;

/* Refuses the registration of a copy that is not the primary. GB_UNSUPPORTED tells one that runs
 * alone to join the others. */
gb_status groups_check_registration(const merger_state *merger, uint32_t shard,
                                    const shard_registration *sent, int64_t now_ms, gb_error *err);

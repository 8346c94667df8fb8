/* A merger that has lost its catalog, or missed changes to it, takes it from the shards.
 *
 * A rebuild sends no command, except to end a move, so it changes no data, and the merger that had
 * the catalog can still come back. It begins a new *term*, which the merger's commands name and a
 * shard insists on. A shard also says whose commands it had last. If those were another term's, the
 * merger that comes back has missed them, and rebuilds in its turn. It keeps its models and jobs.
 */
#pragma once

#include "services/merger/state/state.h"

/* Whether the merger has never had anything, and so adopts the cluster of the shards that come. */
bool rebuild_is_blank(const merger_state *merger);

/* A retryable refusal of a shard that can be taken only after a rebuild. */
gb_status rebuild_check_shard(const merger_state *merger, uint32_t shard,
                              const shard_registration *sent, gb_error *err);
/* The same of a client, to whom the catalog would look empty or like another cluster's. */
gb_status rebuild_check_request(const merger_state *merger, gb_node request, gb_error *err);
/* The sessions from before a rebuild count as expired, so that their clients open new ones. */
gb_status rebuild_check_session(const merger_state *merger, uint64_t session, gb_error *err);

/* Asks the shards for their inventories once all are there, and takes their answers. */
void rebuild_tick(merger_state *merger, int64_t now_ms);
bool rebuild_hear(merger_state *merger, uint32_t shard, uint64_t tag, gb_msg *reply);
void rebuild_release(merger_state *merger);

/* Submitted in this order. A crash before the last leaves the rebuild to be done again. */
gb_handler op_begin_rebuild, op_recall_object, op_end_rebuild;

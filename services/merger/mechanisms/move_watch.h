/* Asks the shards how far a move has come, and decides on its next step (move.h). None of this is
 * saved. */
#pragma once

#include "services/merger/state/state.h"

void move_tick(merger_state *merger, int64_t now_ms);

/* Adds to move_report the `problem` of a shard that the move waits for. */
void move_report_with_problem(const merger_state *merger, gb_node map, int64_t now_ms);

/* Refuses a view for now while calls that the switch has cut in two may still be completed. */
gb_status move_admit_view(const merger_state *merger, int64_t now_ms, gb_error *err);

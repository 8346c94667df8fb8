/* The sets of files that jobs keep on the shards. The merger only knows which are open; a shard
 * erases the others. A job has the set that its settings name in `files`. */
#pragma once

#include "services/merger/state/state.h"

gb_handler op_open_files, op_close_files;

/* Also counts as a use of it. */
bool files_are_open(merger_state *merger, uint64_t id, int64_t now_ms);
/* Answers a heartbeat's list of `files` with the `closed_files` among them. */
gb_status files_answer(const merger_state *merger, gb_node request, gb_node reply, gb_error *err);
/* Closes those whose job is over, or that no job has claimed for a day. */
void files_tick(merger_state *merger, int64_t now_ms);

/* The ids, as the field "files", for a status or a snapshot. */
void files_report(const merger_state *merger, gb_node map);
gb_status files_load(merger_state *merger, gb_node map, gb_error *err);

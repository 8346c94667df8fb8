/* The stages of jobs that are being prepared. None of this is saved: the command that waits for a
 * stage posts it again and again, and its tasks may run any number of times. */
#pragma once

#include "services/merger/state/state.h"

/* Makes a stage known, or keeps it so, and gives the `results` from `have` on. */
gb_handler op_post_stage;
gb_handler op_end_stage;
/* Takes the outcome of a task, and gives the next, if there is one. */
gb_handler op_lease_stage;

/* Puts a stage that has a task for this worker into `map`, as "stage". `map` may be absent. */
bool stages_offer(const merger_state *merger, const char *worker, int64_t now_ms, gb_node map);
bool stages_has(const merger_state *merger, uint64_t id);
/* Frees the tasks of a worker that is not working on them. */
void stages_release_tasks(merger_state *merger, const char *worker);

/* Forgets those whose command is silent. */
void stages_tick(merger_state *merger, int64_t now_ms);
void stages_release(merger_state *merger);

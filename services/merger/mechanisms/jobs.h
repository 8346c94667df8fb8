/* The cluster's jobs, from their start to their end. */
#pragma once

#include "services/merger/state/job.h"
#include "services/merger/state/state.h"

job *jobs_find(const merger_state *merger, uint64_t id);
/* The job in which this worker holds a lease, or NULL. */
job *jobs_of_worker(const merger_state *merger, const char *name);
/* The running job that merges into this model, or NULL. */
job *jobs_of_model(const merger_state *merger, uint64_t model);
/* Of the running jobs that can use another worker, the one that has the fewest, or NULL. */
job *jobs_next(const merger_state *merger, const job *except);
size_t jobs_running(const merger_state *merger);

/* Takes the job, unless there are too many. Its id is then `last_job`. */
gb_status jobs_start(merger_state *merger, job **jobp, gb_error *err);
/* A job that fails or is cancelled drops the objects that it owns. One that is done early goes on
 * with its final tasks, if it has any. */
void jobs_end(merger_state *merger, job *ended, job_state state, const char *reason);

/* The first is what events say of a job. The second adds what it was submitted with. */
void jobs_put_progress(const merger_state *merger, const job *shown, gb_node map);
void jobs_report(const merger_state *merger, const job *shown, gb_node map);
void jobs_announce(merger_state *merger, const job *changed);

void jobs_save(const merger_state *merger, gb_sink *sink);
item_loader jobs_load_one;
void jobs_release(merger_state *merger);

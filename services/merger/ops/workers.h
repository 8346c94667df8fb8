/* Workers: which are alive, and their leases on tasks. A lease lasts while heartbeats come. */
#pragma once

#include "services/merger/state/state.h"

gb_handler admit_worker;
/* Says whether there is `work` to lease, and whether the worker's `job` is still `running`.
 * An `idle` worker is offered a `stage` too, and its answer waits a little for news. */
gb_handler op_worker_heartbeat;
/* Answers those that have news by now, or have waited long enough. */
void workers_wake(merger_state *merger, int64_t now_ms);
/* Takes the tasks that a worker has trained on, and gives it the next, if there is one. A task that
 * is `unsynced` stays the worker's for as long as each `lease` names it. */
gb_handler op_lease;
/* Frees a worker's tasks. The merger submits it for one that is silent. */
gb_handler op_leave;

/* Gives every worker with a lease a full term, after a time when the merger could not hear them. */
void workers_renew_leases(merger_state *merger, int64_t now_ms);
void workers_expire(merger_state *merger, int64_t now_ms);
void workers_release(merger_state *merger);

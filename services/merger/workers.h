/* Workers: which are alive, and their leases on tasks. A lease lasts while heartbeats come. */
#pragma once

#include "services/merger/merger.h"

gb_handler admit_worker, op_worker_heartbeat, op_lease, op_leave;

/* Gives every worker with a lease a full term, after a time when the merger could not hear them. */
void workers_renew_leases(merger_state *merger, int64_t now_ms);
void workers_expire(merger_state *merger, int64_t now_ms);
void workers_report(const merger_state *merger, gb_node list);
void workers_release(merger_state *merger);

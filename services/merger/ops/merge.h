/* The requests that train a merged model, and the events that they cause. */
#pragma once

#include "services/merger/state/state.h"

gb_handler op_merge, op_join_model, op_leave_model, op_report_validation;
/* Submitted by the merger for a silent `worker` or, without one, for those that never joined. */
gb_handler op_expire_member;
/* Gives the `copy` of a job's tables that this worker alone may fill; see mechanisms/best.h. */
gb_handler op_claim_copy;
/* Answers a repeated merge or join with the model as it is now. */
gb_handler repeat_merge;

/* Takes a worker out of the rounds of a model, if it is in them. This may end the model's job. */
void merge_without(merger_state *merger, uint64_t model, const char *worker);

/* A merge that has no updates, into an asynchronous model. Any other ignores it. */
void merge_error_alone(merger_state *merger, uint64_t model, double error);

/* The requests that train a merged model, and the events that they cause. */
#pragma once

#include "services/merger/merger.h"

gb_handler op_merge, op_join_model, op_leave_model, op_expire_member, op_report_validation;
/* Answers a repeated merge or join with the model as it is now. */
gb_handler repeat_merge;

/* Takes a worker out of the rounds of a model, if it is in them. This may end the model's job. */
void merge_without(merger_state *merger, uint64_t model, const char *worker);

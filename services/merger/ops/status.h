/* What the merger tells of itself and of the cluster. */
#pragma once

#include "services/merger/state/state.h"

void status_hello(void *state, gb_node reply);
gb_handler op_status, op_shards, op_events, op_curves;

/* A worker's name, and its `job` if it has one. */
void status_put_worker(const merger_state *merger, const worker_record *worker, gb_node map);

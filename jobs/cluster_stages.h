/* Runs the stages of a job's preparation on a cluster's workers. */
#pragma once

#include "trainers/trainer.h"

/* The `spread` of a job whose files are on the shards. While no worker takes the tasks, as when
 * there is none or all are training, it runs them itself. */
gb_status spread_on_workers(training *run, const stage_order *order, gb_node results,
                            gb_error *err);

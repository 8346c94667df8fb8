/* Runs the stages of a job's preparation. */
#pragma once

#include "trainers/trainer.h"

/* The `spread` of a job's run. */
gb_status spread_stage(training *run, const char *name, gb_node settings, uint64_t tasks,
                       gb_node results, gb_error *err);

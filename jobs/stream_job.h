/* Runs `train --stream`, on a running cluster or on one of its own. */
#pragma once

#include "jobs/job_state.h"

/* Finds wrong usage. */
gb_status stream_job_check(const training_job *job, gb_error *err);
gb_status stream_job_run(training_job *job, gb_error *err);

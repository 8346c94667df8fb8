/* The files of a job on a running cluster, as its command sees them. */
#pragma once

#include "jobs/job_state.h"
#include "jobs/report.h"

/* Gives the run a new set on the shards, and has its stages run on the workers. `status` is the
 * merger's. It waits if no shard is up. */
gb_status cluster_files_create(training_job *job, gb_node status, gb_error *err);

/* The id of a job's set, if `status` shows that it is still open; or 0. */
uint64_t cluster_files_of(const job_report *job, gb_node status);
gb_status cluster_files_open(gb_client *client, const job_report *job, job_files **files,
                             gb_error *err);

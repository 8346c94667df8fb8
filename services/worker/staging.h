/* A worker's part in the stages that prepare jobs. */
#pragma once

#include "services/worker/heartbeat.h"
#include "trainers/stage_runner.h"

/* Start with zeros after the heartbeat. */
typedef struct {
    gb_strings work_dirs, read_from;
    gb_client *client;
    heartbeat *beat;
    job_files *files; /* of the latest stage, kept for their cache */
    stage_history history;
} staging;

void staging_release(staging *self);

/* Runs tasks of the stage that the heartbeat has brought, until none is left. */
gb_status staging_serve(staging *self, gb_error *err);

/* The files of a job that is to be trained, with what the stages have cached of them. */
gb_status staging_take_files(staging *self, gb_node place, job_files **files, gb_error *err);

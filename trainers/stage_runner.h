/* Leases the tasks of a stage from the merger and runs them, in a worker or in the command. */
#pragma once

#include "client/client.h"
#include "common/system/threads.h"
#include "trainers/stage.h"

/* The parts of the input that it has read. Later tasks of those numbers find them in its cache. */
typedef struct {
    uint64_t numbers[64];
    size_t count;
} stage_history;

typedef struct {
    gb_client *client;
    job_files *files; /* on the shards */
    gb_threads *threads;
    const char *worker; /* NULL in the command */
    stage_access access;
    stage_history *history;
    /* Called many times a second, by a thread that may use the client. An error ends the tasks. */
    gb_wait_check *check;
    void *context;
} stage_runner;

/* The job file that has a stage's settings. */
job_file_name stage_settings_file(uint64_t stage);

/* Until no task is left for it. A task's own failure goes to the merger, and is no error here.
 * `kind` is NULL for one that this release lacks. */
gb_status stage_runner_serve(const stage_runner *runner, uint64_t stage, const stage_kind *kind,
                             gb_error *err);

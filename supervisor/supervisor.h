/* A cluster that runs in the background, under a process that restarts what ends. */
#pragma once

#include "supervisor/pid_file.h"

typedef struct {
    run_paths paths;
    char data_dir[PATH_MAX];
    pid_file processes;
} supervised;

/* Is given each error that the services log while they start or stop, with its newline. */
typedef void supervisor_log_line(const char *line);

/* Returns once every service has joined, and leaves nothing running if it fails or is interrupted.
 * A plan without a `data_dir` gets a temporary one, which ends with the cluster. It forks, so call
 * it before there are threads. */
gb_status supervisor_start(const local_plan *plan, supervisor_log_line *on_error,
                           supervised *cluster, gb_error *err);

/* Stops the services, once they have saved their state, and their supervisor if it still lives.
 * `*stopped` counts the services. The log stays only if they fail. */
gb_status supervisor_stop(const char *endpoint, double timeout, supervisor_log_line *on_error,
                          size_t *stopped, gb_error *err);

/* Has the supervisor of that endpoint run `shards` shards, or with `at_least` no fewer. Returns
 * whether there is one. It acts a moment later. */
bool supervisor_run_shards(const char *endpoint, uint64_t shards, bool at_least);

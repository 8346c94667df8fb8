/* A worker: it leases tasks from the merger and trains on them. It has no state worth saving. */
#pragma once

#include "common/monitor/monitor.h"
#include "common/system/options.h"

typedef struct {
    const char *merger, *name;
    /* How long a task waits for a shard that is away before the job fails; with 0, none does for
     * that. */
    double timeout;
    uint64_t threads;
    gb_strings work_dirs;
    gb_strings read_from; /* the directories and URLs under which it may read an input */
    gb_monitor_options monitor;
} worker_options;

/* Works until a signal asks it to stop. It outlives restarts, and even the replacement, of the
 * cluster at that address. */
gb_status worker_run(const worker_options *options, gb_error *err);

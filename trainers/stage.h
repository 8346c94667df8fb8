/* A stage is work that `prepare` hands to the workers, such as parsing: tasks that are independent
 * of each other. A task may run in any worker, on any of its threads, or in the command, and more
 * than once. So it uses no global state and no `options`, and gives the same result each time. */
#pragma once

#include "formats/text/input.h"
#include "trainers/job_files.h"

typedef struct {
    uint64_t number;
    gb_node settings; /* the stage's */
    job_files *files;
    /* Ask it many times a second, and fail with GB_INTERRUPTED once it says to stop. */
    gb_input_watcher watcher;
    /* A map for the command, of a few kilobytes at most. Put what is larger into a file. */
    gb_node result;
} stage_task;

typedef struct {
    const char *name;
    gb_status (*run)(const stage_task *given, gb_error *err);
} stage_kind;

static inline gb_status stage_check(const stage_task *given, gb_error *err)
{
    return given->watcher.carry_on(given->watcher.context)
               ? GB_OK
               : gb_fail(err, GB_INTERRUPTED, "interrupted");
}

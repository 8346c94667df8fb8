/* A stage is work that `prepare` hands to the workers, such as parsing: tasks that are independent
 * of each other. A task may run in any worker, on any of its threads, or in the command, and more
 * than once. So it uses no global state and no `options`, and gives the same result each time. */
#pragma once

#include "common/system/options.h"
#include "formats/text/input.h"
#include "trainers/job_files.h"

/* What a process may read for a task, besides the job's files. */
typedef struct {
    const gb_sources *own; /* in the command: the input as it found it; or NULL */
    gb_strings allowed;    /* in a worker: its --read-from */
} stage_access;

typedef struct {
    uint64_t number;
    gb_node settings; /* the stage's */
    job_files *files;
    /* Ask it many times a second, and fail with GB_INTERRUPTED once it says to stop. */
    gb_input_watcher watcher;
    /* A map for the command, of a few kilobytes at most. Put what is larger into a file. */
    gb_node result;
    stage_access access;
} stage_task;

typedef struct {
    const char *name;
    gb_status (*run)(const stage_task *given, gb_error *err);
} stage_kind;

/* A stage, as `prepare` asks for it. */
typedef struct {
    const char *name;
    gb_node settings; /* may be absent */
    uint64_t tasks;
    const gb_sources *input; /* if the tasks read one */
} stage_order;

/* In a list that ends with {0}, or is NULL. NULL if there is none. */
const stage_kind *stage_named(const stage_kind *kinds, const char *name);

/* Of a whole number that each of a stage's `results` has. */
uint64_t stage_total(gb_node results, const char *field);
/* Puts those numbers into the `settings` of a later stage, under the same name, and returns them.
 */
gb_array stage_pass_on(gb_node results, const char *field, gb_node settings);
/* There, the one of the task's own number. */
gb_status stage_number_of_task(const stage_task *given, const char *field, uint64_t *number,
                               gb_error *err);

static inline gb_status stage_check(const stage_task *given, gb_error *err)
{
    return given->watcher.carry_on(given->watcher.context)
               ? GB_OK
               : gb_fail(err, GB_INTERRUPTED, "interrupted");
}

/* A run that only prepares: its files are in a folder, and its tasks run one after another. */
#pragma once

#include "trainers/trainer.h"

/* Start with zeros. It must not move. */
typedef struct {
    training run;
    trainer kind;
    const char *input;
    gb_msg *result;
} serial_run;

static inline bool serial_run_goes_on(void *unused)
{
    (void)unused;
    return true;
}

static inline gb_status serial_run_spread(training *run, const stage_order *order, gb_node results,
                                          gb_error *err)
{
    for (uint64_t i = 0; i < order->tasks; i++) {
        GB_AUTO_MSG *result = gb_msg_new();
        const stage_task given = {
            i, order->settings, run->files, {serial_run_goes_on}, gb_root(result), {order->input}};
        GB_TRY(stage_named(run->kind->stages, order->name)->run(&given, err));
        gb_put_copy(results, NULL, gb_root(result));
    }
    return GB_OK;
}

static inline gb_status serial_run_begin(serial_run *job, const stage_kind *stages,
                                         const char *folder, const char *input, gb_error *err)
{
    *job = (serial_run){.kind = {.stages = stages}, input, gb_msg_new()};
    job->run = (training){&job->kind,
                          .inputs = {&job->input, 1},
                          .seed = 1,
                          .result = gb_root(job->result),
                          .spread = serial_run_spread,
                          .stage_threads = 3};
    return job_files_in_folder(folder, &job->run.files, err);
}

static inline void serial_run_release(serial_run *job)
{
    job_files_destroy(&job->run.files);
    gb_msg_destroy(&job->result);
}

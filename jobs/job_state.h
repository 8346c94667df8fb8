/* One run of a job. job.h has the functions that start from it. */
#pragma once

#include "jobs/merge_rules.h"
#include "supervisor/cleanup.h"
#include "supervisor/local.h"
#include "trainers/stream/options.h"
#include "trainers/trainer.h"

typedef struct {
    double share;    /* of the work, from 0 to 1 */
    double examples; /* in all the work */
    const char *unit;
    double error;     /* NaN before there is one */
    bool first, last; /* of the reports from one cluster */
} job_progress;

typedef struct {
    training run; /* the first member, since its `create` is given only this */

    /* The caller sets these, and the inputs, output, options and listener of `run`. */
    const char *merger; /* of the cluster to train on; NULL to start the one in `plan` */
    local_plan plan;
    double timeout;         /* in seconds; 0 for the defaults */
    uint64_t max_workers;   /* 0 for no limit */
    bool one_worker_chosen; /* by the user, who may then expect the same model every time */
    const char *work_dir;   /* or NULL */
    bool detach;            /* only submit the job, to `merger` */
    bool resume;
    bool streams, has_chosen_shards;
    stream_options stream;                             /* the caller sets its bounds and `show` */
    double save_every;                                 /* seconds; 0 to choose */
    void (*on_progress)(void *listener, job_progress); /* optional */
    void (*on_curves)(gb_node series); /* optional: the merger's `curves`, when the job is done */
    void (*warn)(const char *text);    /* called in the clean-up process */

    uint64_t id;    /* in the cluster */
    gb_msg *result; /* with the `job` and, unless it was detached, all about the `model` */

    /* The rest is the library's own. */
    merge_rules rules;
    char *own_name;
    gb_msg *origin;   /* see origin.h */
    gb_msg *settings; /* as `prepare` left them */
    uint64_t tasks;
    cleanup_process cleanup;
    const local_cluster *volatile services; /* while it has some of its own */
} training_job;

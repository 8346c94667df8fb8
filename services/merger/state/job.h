/* A training job. To the merger it is a number of tasks, settings that only workers understand, a
 * model that their errors are merged into, and the objects that it owns. */
#pragma once

#include "services/merger/state/schedule.h"

typedef enum { JOB_RUNNING, JOB_DONE, JOB_FAILED, JOB_CANCELLED } job_state;

enum { JOB_MOST_OWNED = 64 };

typedef struct {
    uint64_t id;
    job_state state;
    char *kind;
    uint64_t model;
    uint64_t max_workers; /* UINT64_MAX if it has no limit */
    uint64_t owned[JOB_MOST_OWNED];
    size_t owned_count;
    gb_msg *settings;
    const char *name; /* that the settings give it, or "" */
    char *reason;     /* why it ended, or has only its final tasks left; NULL until then */
    schedule plan;
    bool paused;   /* it gives out no tasks */
    gb_msg *carry; /* what a worker sent with the latest task, or NULL */
} job;

/* From a map with `kind`, `model`, `owns`, `settings` and perhaps `max_workers`. It has no id and
 * no tasks yet. */
gb_status job_new(gb_node spec, job **jobp, gb_error *err);
void job_destroy(job **jobp);

/* Those fields again, and the `reason` once it has ended. */
void job_put_spec(const job *self, gb_node map);
const char *job_state_name(const job *self);
void job_keep_carry(job *self, gb_node carry);

gb_msg *job_save(const job *self);
gb_status job_load(gb_node saved, job **jobp, gb_error *err);

/* What the merger says of a job. */
#pragma once

#include "client/client.h"
#include "protocol/schema.h"

/* It points into the message that it was read from. */
typedef struct {
    uint64_t job, model, tasks, tasks_done, active_workers, merges;
    const char *kind, *state, *reason;
    bool running, done;
    double last_error; /* NaN before the first merge */
    gb_array owns;
    gb_node settings, validation;
    /* From the settings, which a job that another program has submitted may lack. */
    const char *name;
    gb_node files;
    bool keep;
    double examples;
    /* From the validation, once there is one. */
    uint64_t validations, best_step;
    bool best_is_start;
    gb_node metrics, best_metrics;

    gb_msg *reply; /* if it was fetched */
} job_report;

gb_status job_report_read(gb_node map, job_report *report, gb_error *err);

/* Replaces the report, which is all zeros at first. */
gb_status job_report_fetch(gb_client *client, uint64_t id, job_report *report, gb_error *err);
void job_report_release(job_report *report);

/* Whether one of the job's objects outlasts it. */
bool job_report_keeps(const job_report *report, uint64_t object);

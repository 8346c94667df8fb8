#include "jobs/report.h"

#include <math.h>

static const gb_member report_schema[] = {
    GB_REQUIRED(job_report, job),
    GB_REQUIRED(job_report, model),
    GB_REQUIRED(job_report, tasks),
    GB_REQUIRED(job_report, tasks_done),
    GB_REQUIRED(job_report, active_workers),
    GB_REQUIRED(job_report, kind),
    GB_REQUIRED(job_report, state),
    GB_OPTIONAL(job_report, settings),
    GB_OPTIONAL(job_report, reason),
    /* These go with the job's model, which may have been dropped. */
    GB_OPTIONAL(job_report, merges),
    GB_OPTIONAL(job_report, last_error),
    GB_OPTIONAL(job_report, validation),
    {0},
};
static const gb_member settings_schema[] = {
    GB_OPTIONAL(job_report, name),
    GB_OPTIONAL(job_report, files),
    GB_OPTIONAL(job_report, keep),
    GB_OPTIONAL(job_report, examples),
    {0},
};
static const gb_member validation_schema[] = {
    GB_MEMBER(job_report, validations, "count", false),
    GB_OPTIONAL(job_report, metrics),
    GB_OPTIONAL(job_report, best_metrics),
    GB_OPTIONAL(job_report, best_step),
    GB_OPTIONAL(job_report, best_is_start),
    {0},
};

gb_status job_report_read(gb_node map, job_report *report, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    *report = (job_report){
        .owns = gb_need_array(&in, "owns", GB_UINT64), .reason = "", .name = "", .last_error = NAN};
    GB_TRY(in.status);
    GB_TRY(gb_decode(map, report_schema, report, err));
    report->running = strcmp(report->state, "running") == 0;
    report->done = strcmp(report->state, "done") == 0;
    if (report->validation.value)
        GB_TRY(gb_decode(report->validation, validation_schema, report, err));
    return report->settings.value ? gb_decode(report->settings, settings_schema, report, err)
                                  : GB_OK;
}

gb_status job_report_fetch(gb_client *client, uint64_t id, job_report *report, gb_error *err)
{
    job_report_release(report);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_for_job("job", id), &reply, err));
    GB_TRY(job_report_read(gb_root(reply), report, err));
    report->reply = GB_MOVE(reply);
    return GB_OK;
}

void job_report_release(job_report *report)
{
    gb_msg_destroy(&report->reply);
}

bool job_report_keeps(const job_report *report, uint64_t object)
{
    const bool only_errors = object == report->model && report->owns.count > 1;
    return report->keep && !only_errors;
}

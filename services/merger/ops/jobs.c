#include "services/merger/ops/jobs.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/jobs.h"

#include <inttypes.h>

gb_status op_submit_job(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    GB_AUTO(job_destroy) job *fresh = NULL;
    GB_TRY(job_new(call->request, &fresh, err));
    gb_reader in = gb_read(call->request, err);
    fresh->plan.tasks = gb_need_u64(&in, "tasks", 1, INT64_MAX) + fresh->plan.final;
    const gb_node progress = gb_opt_map(&in, "progress");
    GB_TRY(in.status);
    const catalog_entry *entry = catalog_find_id(merger, fresh->model);
    if (!entry || !entry->model)
        return gb_fail(err, GB_NOT_FOUND, "object %" PRIu64 " is not a model", fresh->model);
    if (jobs_of_model(merger, fresh->model))
        return gb_fail(err, GB_ALREADY_EXISTS, "a job is already training '%s'", entry->name);
    /* Or else cancelling the job could drop an object that is only made later. */
    for (size_t i = 0; i < fresh->owned_count; i++)
        if (!catalog_find_id(merger, fresh->owned[i]))
            return gb_fail(err, GB_NOT_FOUND, "owns[%zu] is the id of no object", i);
    if (progress.value && schedule_take_progress(&fresh->plan, progress, err) != GB_OK)
        return gb_explain(err, "field 'progress'");
    job_keep_carry(fresh, gb_field(gb_root(fresh->settings), "carry"));
    GB_TRY(jobs_start(merger, &fresh, err));
    gb_put_u64(call->reply, "job", merger->last_job);
    return GB_OK;
}

static gb_status need_job(const merger_state *merger, gb_node request, job **found, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t id = gb_need_u64(&in, "job", 0, UINT64_MAX);
    GB_TRY(in.status);
    *found = jobs_find(merger, id);
    return *found ? GB_OK : gb_fail(err, GB_NOT_FOUND, "there is no job %" PRIu64, id);
}

gb_status op_job(void *state, gb_call *call, gb_error *err)
{
    job *found;
    GB_TRY(need_job(state, call->request, &found, err));
    jobs_report(state, found, call->reply);
    return GB_OK;
}

gb_status op_pause_job(void *state, gb_call *call, gb_error *err)
{
    job *found;
    GB_TRY(need_job(state, call->request, &found, err));
    gb_reader in = gb_read(call->request, err);
    const bool paused = gb_opt_bool(&in, "paused");
    GB_TRY(in.status);
    found->paused = paused;
    jobs_put_progress(state, found, call->reply);
    bool busy = false;
    for (size_t i = 0; i < found->plan.open.count; i++)
        busy |= schedule_holder(&found->plan, i) != NULL;
    gb_put_bool(call->reply, "busy", busy);
    const gb_node progress = gb_put_map(call->reply, "progress");
    schedule_put_progress(&found->plan, progress);
    gb_put_copy(progress, "carry", gb_root(found->carry));
    return GB_OK;
}

/* Ending a job that has ended is no error; the reply says how it did end. */
static gb_status stop(merger_state *merger, gb_call *call, job_state state, const char *reason,
                      gb_error *err)
{
    job *found;
    GB_TRY(need_job(merger, call->request, &found, err));
    if (found->state == JOB_RUNNING)
        jobs_end(merger, found, state, reason);
    jobs_put_progress(merger, found, call->reply);
    return GB_OK;
}

gb_status op_cancel_job(void *state, gb_call *call, gb_error *err)
{
    return stop(state, call, JOB_CANCELLED, "cancelled", err);
}

gb_status op_fail_job(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const char *reason = gb_need_str(&in, "reason");
    GB_TRY(in.status);
    gb_error printable;
    gb_error_set(&printable, GB_FAILED, "%s", reason);
    return stop(state, call, JOB_FAILED, printable.text, err);
}

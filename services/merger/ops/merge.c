#include "services/merger/ops/merge.h"

#include "services/merger/mechanisms/best.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/jobs.h"
#include "services/merger/mechanisms/rounds.h"
#include "services/merger/state/metadata.h"

static void announce(merger_state *merger, const char *kind, const catalog_entry *entry,
                     gb_node metrics)
{
    gb_msg *event = event_new(kind);
    gb_put_str(gb_root(event), "name", entry->name);
    gb_put_u64(gb_root(event), "object", entry->id);
    model_report(entry->model, gb_root(event));
    gb_put_copy(gb_root(event), "metrics", metrics);
    events_publish(merger, event);
}

/* The last weights may be the best, so a job that keeps those goes on until they are scored. */
static void end_job_if_converged(merger_state *merger, const catalog_entry *entry, bool scored)
{
    job *training = jobs_of_model(merger, entry->id);
    const char *reason = model_convergence(entry->model);
    if (training && reason && (scored || !entry->model->rules.keep_best))
        jobs_end(merger, training, JOB_DONE, reason);
}

/* Follows a change of a model that had not converged. */
static void conclude(merger_state *merger, const catalog_entry *entry, const char *kind,
                     gb_node metrics)
{
    announce(merger, kind, entry, metrics);
    if (model_convergence(entry->model))
        announce(merger, "converged", entry, metrics);
    end_job_if_converged(merger, entry, strcmp(kind, "validation") == 0);
}

/* An asynchronous model asks for no name, and takes anything in its place. The others check it. */
static const char *worker_of(const gb_call *call)
{
    gb_error ignored;
    gb_reader in = gb_read(call->request, &ignored);
    return gb_opt_str(&in, "worker", "");
}

typedef struct {
    catalog_entry *entry;
    double error;
    gb_node metrics;
} report;

static gb_status read_report(const merger_state *merger, gb_node request, report *sent,
                             gb_error *err)
{
    GB_TRY(catalog_need_kind(merger, "model", request, &sent->entry, err));
    gb_reader in = gb_read(request, err);
    sent->error = gb_need_f64(&in, "error");
    sent->metrics = gb_opt_map(&in, "metrics");
    GB_TRY(in.status);
    return metadata_check(sent->metrics, "metrics", err);
}

gb_status op_merge(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    report sent;
    weight_change change;
    GB_TRY(read_report(merger, call->request, &sent, err));
    catalog_entry *entry = sent.entry;
    merged_model *model = entry->model;
    GB_TRY(weights_read_change(model->values, call->request, &change, err));
    bool counts = !model_convergence(model);
    if (counts && model->rules.mode != MODE_ASYNC)
        GB_TRY(rounds_enter(merger, entry, call->request, &counts, err));

    const bool merges_now = counts && model->rules.mode != MODE_SYNC;
    if (merges_now) {
        const job *training = jobs_of_model(merger, entry->id);
        const uint64_t members = training ? schedule_members(&training->plan) : 0;
        weights_merge(model->values, change, members ? members : model->rules.workers,
                      model->rules.outer_momentum);
        model_count_merge(model, sent.error);
    } else if (counts) {
        barrier_collect(entry->barrier, change, sent.error);
    }
    const bool stepped = rounds_settle(merger, entry) || merges_now;
    rounds_answer(entry, worker_of(call), call);
    if (stepped)
        conclude(merger, entry, "progress", sent.metrics);
    return GB_OK;
}

void merge_error_alone(merger_state *merger, uint64_t model, double error)
{
    const catalog_entry *entry = catalog_find_id(merger, model);
    if (!entry || entry->model->rules.mode != MODE_ASYNC || model_convergence(entry->model))
        return;
    model_count_merge(entry->model, error);
    conclude(merger, entry, "progress", (gb_node){0});
}

gb_status op_join_model(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need_kind(state, "model", call->request, &entry, err));
    best_release_claim(entry->model, worker_of(call));
    if (entry->model->rules.mode != MODE_ASYNC && !model_convergence(entry->model))
        GB_TRY(rounds_join(state, entry, call->request, err));
    const bool stepped = rounds_settle(state, entry);
    rounds_answer(entry, worker_of(call), call);
    if (stepped)
        conclude(state, entry, "progress", (gb_node){0});
    /* A job may have been given a model that had converged before. */
    end_job_if_converged(state, entry, false);
    return GB_OK;
}

gb_status repeat_merge(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need_kind(state, "model", call->request, &entry, err));
    rounds_put_state(entry, worker_of(call), call);
    return GB_OK;
}

void merge_without(merger_state *merger, uint64_t model, const char *worker)
{
    const catalog_entry *entry = catalog_find_id(merger, model);
    if (!entry)
        return;
    rounds_leave(merger, entry, worker);
    if (rounds_settle(merger, entry))
        conclude(merger, entry, "progress", (gb_node){0});
}

gb_status op_leave_model(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need_kind(state, "model", call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_name(&in, "worker");
    GB_TRY(in.status);
    merge_without(state, entry->id, name);
    return GB_OK;
}

gb_status op_expire_member(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t model = gb_need_u64(&in, "object", 1, UINT64_MAX);
    const char *name = gb_opt_str(&in, "worker", NULL);
    GB_TRY(in.status);
    merge_without(state, model, name);
    return GB_OK;
}

gb_status op_report_validation(void *state, gb_call *call, gb_error *err)
{
    report sent;
    GB_TRY(read_report(state, call->request, &sent, err));
    gb_reader in = gb_read(call->request, err);
    const bool last = gb_opt_bool(&in, "last");
    GB_TRY(in.status);
    merged_model *model = sent.entry->model;
    const job *training = model->rules.keep_best ? jobs_of_model(state, sent.entry->id) : NULL;
    const bool converged = model_convergence(model);
    /* A model that outlasts its job may be trained on, but then nothing keeps the best. */
    const bool counts = training || (!converged && !gb_has(call->request, "last"));
    if (training)
        GB_TRY(best_consider(state, training, model, call->request, err));
    else if (counts)
        model_count_validation(model, sent.error, sent.metrics);
    if (counts && !converged) {
        rounds_settle(state, sent.entry);
        conclude(state, sent.entry, "validation", sent.metrics);
    } else if (counts) {
        announce(state, "validation", sent.entry, sent.metrics);
        end_job_if_converged(state, sent.entry, last);
    }
    model_report(model, call->reply);
    return GB_OK;
}

gb_status op_claim_copy(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need_kind(state, "model", call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const char *worker = gb_need_name(&in, "worker");
    GB_TRY(in.status);
    const job *training = jobs_of_model(state, entry->id);
    if (!training || !schedule_is_member(&training->plan, worker))
        return gb_fail(err, GB_NOT_MEMBER, "worker '%s' holds no task of a job on '%s'", worker,
                       entry->name);
    const uint64_t copy = best_claim_copy(training, entry->model, worker);
    if (copy)
        gb_put_u64(call->reply, "copy", copy);
    return GB_OK;
}

#include "services/merger/merge.h"

#include "services/merger/catalog.h"
#include "services/merger/events.h"
#include "services/merger/jobs.h"
#include "services/merger/notes.h"

static void announce(merger_state *merger, const char *kind, const catalog_entry *entry,
                     gb_node metrics)
{
    gb_msg *event = event_new(kind);
    gb_put_str(gb_root(event), "name", entry->name);
    model_report(entry->model, gb_root(event));
    gb_put_copy(gb_root(event), "metrics", metrics);
    events_publish(merger, event);
}

static void answer(const catalog_entry *entry, gb_node reply)
{
    model_report(entry->model, reply);
    model_put_values(entry->model, reply);
}

gb_status op_merge(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    catalog_entry *entry;
    GB_TRY(catalog_need_model(merger, call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const gb_node metrics = gb_opt_map(&in, "metrics");
    GB_TRY(in.status);
    GB_TRY(notes_check(metrics, "metrics", err));
    job *training = jobs_of_model(merger, entry->id);
    const bool had_converged = model_has_converged(entry->model);
    GB_TRY(model_merge(entry->model, call->request,
                       training ? schedule_members(&training->plan) : 0, err));
    answer(entry, call->reply);
    if (!had_converged)
        announce(merger, "progress", entry, metrics);
    if (!had_converged && model_has_converged(entry->model))
        announce(merger, "converged", entry, metrics);
    if (training && model_has_converged(entry->model))
        jobs_end(merger, training, JOB_DONE, gb_str(call->reply, "reason"));
    return GB_OK;
}

gb_status repeat_merge(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need_model(state, call->request, &entry, err));
    answer(entry, call->reply);
    return GB_OK;
}

#include "services/merger/mechanisms/jobs.h"

#include "common/system/log.h"
#include "services/merger/mechanisms/best.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/events.h"

#include <inttypes.h>

enum { KEPT_ENDED_JOBS = 100, KEPT_UNFETCHED_JOBS = 1000, MOST_JOBS = 1000 };

job *jobs_find(const merger_state *merger, uint64_t id)
{
    return gb_list_find(&merger->jobs, &id, gb_compare_id);
}

job *jobs_of_worker(const merger_state *merger, const char *name)
{
    for (size_t i = 0; i < merger->jobs.count; i++)
        if (schedule_is_member(&((job *)merger->jobs.items[i])->plan, name))
            return merger->jobs.items[i];
    return NULL;
}

size_t jobs_running(const merger_state *merger)
{
    size_t running = 0;
    for (size_t i = 0; i < merger->jobs.count; i++)
        running += ((const job *)merger->jobs.items[i])->state == JOB_RUNNING;
    return running;
}

job *jobs_of_model(const merger_state *merger, uint64_t model)
{
    for (size_t i = 0; i < merger->jobs.count; i++) {
        job *each = merger->jobs.items[i];
        if (each->state == JOB_RUNNING && each->model == model)
            return each;
    }
    return NULL;
}

static bool wants_worker(const merger_state *merger, const job *each)
{
    return each->state == JOB_RUNNING && !each->paused && schedule_has_work(&each->plan) &&
           schedule_members(&each->plan) <
               (best_awaits_start(merger, each) ? 1 : each->max_workers);
}

job *jobs_next(const merger_state *merger, const job *except)
{
    job *best = NULL;
    for (size_t i = 0; i < merger->jobs.count; i++) {
        job *each = merger->jobs.items[i];
        if (each != except && wants_worker(merger, each) &&
            (!best || schedule_members(&each->plan) < schedule_members(&best->plan)))
            best = each;
    }
    return best;
}

void jobs_put_progress(const merger_state *merger, const job *shown, gb_node map)
{
    const catalog_entry *entry = catalog_find_id(merger, shown->model);
    gb_put_u64(map, "job", shown->id);
    gb_put_str(map, "kind", shown->kind);
    gb_put_str(map, "state", job_state_name(shown));
    gb_put_u64(map, "tasks_done", schedule_done(&shown->plan));
    gb_put_u64(map, "tasks", shown->plan.tasks);
    gb_put_u64(map, "active_workers", schedule_members(&shown->plan));
    if (entry && entry->model)
        model_report(entry->model, map);
    if (shown->reason)
        gb_put_str(map, "reason", shown->reason);
}

void jobs_report(const merger_state *merger, const job *shown, gb_node map)
{
    jobs_put_progress(merger, shown, map);
    job_put_spec(shown, map);
}

void jobs_announce(merger_state *merger, const job *changed)
{
    gb_msg *event = event_new("job");
    jobs_put_progress(merger, changed, gb_root(event));
    events_publish(merger, event);
}

static void destroy_job(void *item)
{
    job_destroy(&(job *){item});
}

/* Whoever fetches a job's model drops what it owns, and needs the job's report to do either. */
static bool may_be_unfetched(const merger_state *merger, const job *ended)
{
    return ended->state == JOB_DONE && ended->owned_count && catalog_find_id(merger, ended->model);
}

static void forget_old_jobs(merger_state *merger)
{
    size_t ended = 0, unfetched = 0;
    for (size_t i = merger->jobs.count; i-- > 0;) {
        const job *each = merger->jobs.items[i];
        if (each->state != JOB_RUNNING && ++ended > KEPT_ENDED_JOBS &&
            (!may_be_unfetched(merger, each) || ++unfetched > KEPT_UNFETCHED_JOBS))
            destroy_job(gb_list_remove_at(&merger->jobs, i));
    }
}

static void cancel_barrier(merger_state *merger, const job *of, const gb_error *why)
{
    catalog_entry *entry = catalog_find_id(merger, of->model);
    if (entry)
        barrier_cancel(&entry->barrier, merger->out, why);
}

gb_status jobs_start(merger_state *merger, job **jobp, gb_error *err)
{
    const size_t running = jobs_running(merger);
    if (running + GB_MIN(merger->jobs.count - running, KEPT_ENDED_JOBS) >= MOST_JOBS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit of %d jobs is reached", MOST_JOBS);
    job *fresh = GB_MOVE(*jobp);
    fresh->id = ++merger->last_job;
    gb_list_append(&merger->jobs, fresh);
    cancel_barrier(merger, fresh, &(gb_error){GB_NOT_MEMBER, "a job has taken the model over"});
    jobs_announce(merger, fresh);
    forget_old_jobs(merger);
    return GB_OK;
}

/* The objects that the settings call `temporary`. */
static void drop_temporary(merger_state *merger, job *done)
{
    gb_array ids;
    if (gb_node_array(gb_field(gb_root(done->settings), "temporary"), GB_UINT64, &ids,
                      &(gb_error){0}) != GB_OK)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < done->owned_count; i++) {
        bool named = false;
        for (size_t k = 0; k < ids.count; k++)
            named |= ((const uint64_t *)ids.data)[k] == done->owned[i];
        catalog_entry *entry = catalog_find_id(merger, done->owned[i]);
        if (!named)
            done->owned[kept++] = done->owned[i];
        else if (entry)
            catalog_drop(merger, entry, NULL);
    }
    done->owned_count = kept;
}

static void stop_training(merger_state *merger, job *stopped, const char *reason)
{
    if (stopped->reason)
        return;
    stopped->reason = gb_strdup(reason);
    schedule_skip_to_final(&stopped->plan);
    cancel_barrier(merger, stopped, &(gb_error){GB_NOT_MEMBER, "the job's training has ended"});
}

void jobs_end(merger_state *merger, job *ended, job_state state, const char *reason)
{
    gb_outbox_require_sync(merger->out); /* nobody may see an end that a power loss could undo */
    if (state == JOB_DONE && ended->plan.final && schedule_done(&ended->plan) < ended->plan.tasks) {
        stop_training(merger, ended, reason);
        return;
    }
    ended->state = state;
    if (state != JOB_DONE || !ended->reason) {
        gb_free(&ended->reason);
        ended->reason = gb_strdup(reason);
    }
    schedule_close(&ended->plan);
    cancel_barrier(merger, ended, &(gb_error){GB_NOT_MEMBER, "the job has ended"});
    if (state == JOB_DONE) {
        best_keep(merger, ended);
        drop_temporary(merger, ended);
    }
    jobs_announce(merger, ended);
    if (gb_outbox_is_live(merger->out))
        gb_log(GB_LOG_INFO, "job %" PRIu64 " %s: %s", ended->id, job_state_name(ended),
               ended->reason);
    for (size_t i = 0; state != JOB_DONE && i < ended->owned_count; i++) {
        catalog_entry *entry = catalog_find_id(merger, ended->owned[i]);
        if (entry)
            catalog_drop(merger, entry, NULL);
    }
}

void jobs_save(const merger_state *merger, gb_sink *sink)
{
    for (size_t i = 0; i < merger->jobs.count; i++)
        save_and_destroy(sink, job_save(merger->jobs.items[i]));
    save_end(sink);
}

gb_status jobs_load_one(merger_state *merger, gb_node saved, gb_source *source, gb_error *err)
{
    (void)source;
    job *loaded;
    GB_TRY(job_load(saved, &loaded, err));
    gb_list_append(&merger->jobs, loaded);
    return GB_OK;
}

void jobs_release(merger_state *merger)
{
    gb_list_clear(&merger->jobs, destroy_job);
}

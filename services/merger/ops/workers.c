#include "services/merger/ops/workers.h"

#include "common/system/log.h"
#include "services/merger/mechanisms/best.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/jobs.h"
#include "services/merger/ops/files.h"
#include "services/merger/ops/merge.h"
#include "services/merger/ops/stages.h"
#include "services/merger/state/metadata.h"

#include <math.h>
#include <stdlib.h>

enum { LEASE_MS = 5000, LONGEST_WAIT_MS = 200, MOST_WORKERS = 10000, MOST_EARLIER_TASKS = 1000 };

static worker_record *note_alive(merger_state *merger, const char *name, int64_t now_ms)
{
    worker_record *known = gb_list_find(&merger->workers, name, gb_compare_name);
    if (!known) {
        known = gb_alloc(1, sizeof *known);
        known->name = gb_strdup(name);
        gb_list_insert_sorted(&merger->workers, name, gb_compare_name, known);
    }
    known->seen_ms = now_ms;
    return known;
}

static void destroy_worker(void *item)
{
    gb_msg_destroy(&((worker_record *)item)->waiting);
    free(((worker_record *)item)->name);
    free(item);
}

static bool holds_task(const merger_state *merger, const char *name)
{
    for (size_t i = 0; i < merger->jobs.count; i++)
        if (schedule_is_holder(&((job *)merger->jobs.items[i])->plan, name))
            return true;
    return false;
}

static void release_tasks(merger_state *merger, const char *name)
{
    for (size_t i = 0; i < merger->jobs.count; i++)
        schedule_release(&((job *)merger->jobs.items[i])->plan, name);
}

/* Nobody must wait for a worker that has no task of their job. */
static void update_rounds(merger_state *merger, const job *of, const char *name)
{
    if (of && !schedule_is_member(&of->plan, name))
        merge_without(merger, of->model, name);
}

gb_status admit_worker(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_name(&in, "worker");
    GB_TRY(in.status);
    if (merger->workers.count >= MOST_WORKERS &&
        !gb_list_find(&merger->workers, name, gb_compare_name))
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit of %d workers is reached", MOST_WORKERS);
    return GB_OK;
}

/* To a heartbeat that has been checked. Returns whether the worker has anything to do. */
static bool put_news(const merger_state *merger, const char *name, gb_node beat, int64_t now_ms,
                     gb_node reply)
{
    gb_reader in = gb_read(beat, &(gb_error){0});
    const uint64_t id = gb_opt_u64(&in, "job", 0, UINT64_MAX, 0);
    const uint64_t stage = gb_opt_u64(&in, "stage", 0, UINT64_MAX, 0);
    const job *current = jobs_find(merger, id);
    const bool running = current && current->state == JOB_RUNNING;
    /* A worker that says it is idle and has a lease lost it in a crash, and must ask again. */
    const bool work = jobs_next(merger, NULL) || holds_task(merger, name);
    const bool offered = gb_opt_bool(&in, "idle") && stages_offer(merger, name, now_ms, reply);
    if (reply.value) {
        gb_put_bool(reply, "work", work);
        gb_put_bool(reply, "running", running);
        if (stage)
            gb_put_bool(reply, "stage_running", stages_has(merger, stage));
        files_answer(merger, beat, reply, in.err);
    }
    return work || offered || (id && !running);
}

static void end_wait(merger_state *merger, worker_record *worker, int64_t now_ms)
{
    GB_AUTO_MSG *beat = GB_MOVE(worker->waiting);
    if (!beat)
        return;
    gb_msg *reply = gb_msg_new();
    gb_put_bool(gb_root(reply), "watched", merger->watched);
    put_news(merger, worker->name, gb_root(beat), now_ms, gb_root(reply));
    gb_outbox_reply(merger->out, worker->ticket, reply);
}

void workers_wake(merger_state *merger, int64_t now_ms)
{
    for (size_t i = 0; i < merger->workers.count; i++) {
        worker_record *each = merger->workers.items[i];
        if (each->waiting &&
            (now_ms - each->seen_ms >= LONGEST_WAIT_MS ||
             put_news(merger, each->name, gb_root(each->waiting), now_ms, (gb_node){0})))
            end_wait(merger, each, now_ms);
    }
}

gb_status op_worker_heartbeat(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_name(&in, "worker");
    gb_opt_u64(&in, "job", 0, UINT64_MAX, 0);
    const uint64_t stage = gb_opt_u64(&in, "stage", 0, UINT64_MAX, 0);
    const uint64_t threads = gb_opt_u64(&in, "threads", 1, UINT32_MAX, 1);
    const bool idle = gb_opt_bool(&in, "idle");
    GB_TRY(in.status);
    worker_record *known = note_alive(merger, name, call->now_ms);
    known->threads = threads;
    end_wait(merger, known, call->now_ms);
    if (!stage)
        stages_release_tasks(merger, name);
    if (merger->watched)
        load_hear(&known->load, call);
    call->deferred = idle && !put_news(merger, name, call->request, call->now_ms, (gb_node){0});
    if (call->deferred) {
        known->waiting = gb_msg_from(call->request);
        known->ticket = call->ticket;
    } else {
        put_news(merger, name, call->request, call->now_ms, call->reply);
    }
    return GB_OK;
}

/* What a worker says of a task that it has trained on. */
typedef struct {
    uint64_t job, task;
    bool unsynced;
    gb_node carry;
    double error; /* to merge, which saves the worker a request; or NaN */
} trained_task;

static gb_status read_trained(gb_node map, trained_task *trained, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    trained->job = gb_need_u64(&in, "job", 1, UINT64_MAX);
    trained->task = gb_need_u64(&in, "task", 0, UINT64_MAX);
    trained->unsynced = gb_opt_bool(&in, "unsynced");
    trained->carry = gb_opt_map(&in, "carry");
    trained->error = gb_opt_f64(&in, "error", NAN);
    GB_TRY(in.status);
    return metadata_check(trained->carry, "carry", err);
}

/* The `earlier` tasks of a `lease`, and then the one just `finished`. They live as long as it does.
 */
static gb_status read_all_trained(gb_node request, trained_task **tasks, size_t *count,
                                  gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_node finished = gb_opt_map(&in, "finished");
    const gb_node earlier =
        gb_has(request, "earlier") ? gb_need_list(&in, "earlier") : (gb_node){0};
    GB_TRY(in.status);
    *count = gb_length(earlier);
    if (*count > MOST_EARLIER_TASKS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit is %d 'earlier' tasks",
                       MOST_EARLIER_TASKS);
    *tasks = gb_msg_scratch(request.msg, (*count + 1) * sizeof **tasks);
    for (size_t i = 0; i < *count; i++)
        if (read_trained(gb_item(earlier, i), &(*tasks)[i], err) != GB_OK)
            return gb_explain(err, "earlier[%zu]", i);
    return finished.value ? read_trained(finished, &(*tasks)[(*count)++], err) : GB_OK;
}

static void take_trained(merger_state *merger, const char *name, const trained_task *trained)
{
    job *worked_on = jobs_find(merger, trained->job);
    if (worked_on && worked_on->state == JOB_RUNNING && !isnan(trained->error))
        merge_error_alone(merger, worked_on->model, trained->error);
    if (!worked_on || worked_on->state != JOB_RUNNING)
        return;
    if (trained->carry.value)
        job_keep_carry(worked_on, trained->carry);
    if (trained->unsynced) {
        schedule_await_sync(&worked_on->plan, trained->task, name);
        return;
    }
    schedule_finish(&worked_on->plan, trained->task, name);
    if (schedule_done(&worked_on->plan) == worked_on->plan.tasks)
        jobs_end(merger, worked_on, JOB_DONE, "all_tasks_done");
    else
        jobs_announce(merger, worked_on);
}

/* Idle workers are about to join, and trainers size their steps by how many take part. */
static uint64_t expected_workers(const merger_state *merger, const job *of)
{
    size_t workers = merger->workers.count;
    for (size_t i = 0; i < merger->jobs.count; i++)
        if (merger->jobs.items[i] != of)
            workers -= GB_MIN(workers, schedule_members(&((job *)merger->jobs.items[i])->plan));
    return GB_MIN(GB_MAX(workers, schedule_members(&of->plan)), of->max_workers);
}

static void grant_lease(const merger_state *merger, job *next, const char *name, gb_node reply)
{
    gb_put_u64(reply, "job", next->id);
    gb_put_u64(reply, "task", schedule_lease(&next->plan, name));
    gb_put_u64(reply, "tasks", next->plan.tasks);
    gb_put_u64(reply, "workers", expected_workers(merger, next));
    job_put_spec(next, reply);
    const catalog_entry *entry = catalog_find_id(merger, next->model);
    const model_rules rules = entry && entry->model ? entry->model->rules : (model_rules){0};
    gb_put_bool(reply, "merge_may_end", rules.window || rules.merge_limit);
    gb_put_bool(reply, "score_start", best_awaits_start(merger, next));
}

/* A slow worker would end its next task that many of the others' tasks after them. */
typedef struct {
    uint64_t job, tasks;
} worker_lag;

static const gb_member lag_schema[] = {
    GB_REQUIRED(worker_lag, job), GB_REQUIRED(worker_lag, tasks), {0}};

/* The job that the others would finish sooner without that worker, or NULL. */
static const job *job_too_near_its_end(const merger_state *merger, worker_lag behind)
{
    const job *of = jobs_find(merger, behind.job);
    const size_t others = of ? schedule_members(&of->plan) : 0;
    return others && (of->plan.tasks - of->plan.started) / others < behind.tasks ? of : NULL;
}

gb_status op_lease(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_name(&in, "worker");
    GB_TRY(in.status);
    trained_task *tasks;
    size_t count;
    GB_TRY(read_all_trained(call->request, &tasks, &count, err));
    worker_lag behind = {0};
    if (gb_has(call->request, "lag"))
        GB_TRY(gb_decode(gb_field(call->request, "lag"), lag_schema, &behind, err));
    if (gb_outbox_is_live(merger->out))
        note_alive(merger, name, call->now_ms);
    const job *previous = jobs_of_worker(merger, name);
    release_tasks(merger, name); /* so one that it no longer names is leased again */
    for (size_t i = 0; i < count; i++)
        take_trained(merger, name, &tasks[i]);
    job *next = jobs_next(merger, job_too_near_its_end(merger, behind));
    if (next)
        grant_lease(merger, next, name, call->reply);
    update_rounds(merger, previous, name);
    return GB_OK;
}

gb_status op_leave(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_name(&in, "worker");
    GB_TRY(in.status);
    const job *previous = jobs_of_worker(merger, name);
    release_tasks(merger, name);
    update_rounds(merger, previous, name);
    worker_record *known = gb_list_find(&merger->workers, name, gb_compare_name);
    if (known) {
        end_wait(merger, known, call->now_ms);
        gb_list_remove(&merger->workers, known);
        destroy_worker(known);
    }
    return GB_OK;
}

void workers_renew_leases(merger_state *merger, int64_t now_ms)
{
    for (size_t i = 0; i < merger->jobs.count; i++) {
        const schedule *plan = &((job *)merger->jobs.items[i])->plan;
        for (size_t k = 0; k < plan->open.count; k++)
            if (schedule_holder(plan, k))
                note_alive(merger, schedule_holder(plan, k), now_ms);
    }
}

void workers_expire(merger_state *merger, int64_t now_ms)
{
    for (size_t i = merger->workers.count; i-- > 0;) {
        worker_record *each = merger->workers.items[i];
        if (now_ms - each->seen_ms <= LEASE_MS)
            continue;
        end_wait(merger, each, now_ms);
        if (holds_task(merger, each->name)) {
            gb_log(GB_LOG_WARNING, "worker %s is silent; its task goes to another", each->name);
            gb_msg *request = gb_request_new("leave");
            gb_put_str(gb_root(request), "worker", each->name);
            gb_outbox_submit(merger->out, request);
        }
        destroy_worker(gb_list_remove_at(&merger->workers, i));
    }
}

void workers_release(merger_state *merger)
{
    gb_list_clear(&merger->workers, destroy_worker);
}

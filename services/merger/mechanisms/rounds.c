#include "services/merger/mechanisms/rounds.h"

#include "common/system/log.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/jobs.h"

#include <inttypes.h>

enum { MOST_MEMBERS = 10000 };

static void interrupt_wait(merger_state *merger, barrier_member *member, const char *why)
{
    gb_error err;
    gb_error_set(&err, GB_NOT_MEMBER, "worker '%s' %s", member->worker, why);
    if (member->waiting)
        gb_outbox_reply(merger->out, barrier_end_wait(member), gb_refusal_new(&err));
}

gb_status rounds_join(merger_state *merger, catalog_entry *entry, gb_node request, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const char *name = gb_need_name(&in, "worker");
    GB_TRY(in.status);
    const job *training = jobs_of_model(merger, entry->id);
    if (training && !schedule_is_member(&training->plan, name))
        return gb_fail(err, GB_NOT_MEMBER, "worker '%s' holds no task of job %" PRIu64, name,
                       training->id);
    if (!entry->barrier)
        entry->barrier = barrier_new(entry->model, training ? 0 : entry->model->rules.workers);
    barrier *workers = entry->barrier;
    if (workers->members.count >= MOST_MEMBERS && !barrier_find(workers, name))
        return gb_fail(err, GB_LIMIT_EXCEEDED, "'%s' has the limit of %d members", entry->name,
                       MOST_MEMBERS);
    interrupt_wait(merger, barrier_join(workers, name), "has sent a later request");
    return GB_OK;
}

gb_status rounds_enter(merger_state *merger, catalog_entry *entry, gb_node request, bool *counts,
                       gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const char *name = gb_need_name(&in, "worker");
    const uint64_t round = gb_need_u64(&in, "round", 0, INT64_MAX);
    if (in.status != GB_OK)
        return gb_explain(err, "'%s' is merged in rounds, by workers that join it", entry->name);
    const barrier *workers = entry->barrier;
    const uint64_t due = barrier_round_of(workers, name);
    if (round < due && !barrier_find(workers, name))
        return gb_fail(err, GB_NOT_MEMBER,
                       "worker '%s' has left or expired, and '%s' has gone on from round %" PRIu64
                       " to %" PRIu64 " without it; join again",
                       name, entry->name, round, due);
    if (round > due || (workers && !barrier_allows(workers, entry->model, round)))
        return gb_fail(err, GB_OUT_OF_RANGE,
                       "worker '%s' can't merge round %" PRIu64 " before a reply has named it",
                       name, round);
    GB_TRY(rounds_join(merger, entry, request, err));
    *counts = round == due;
    barrier_find(entry->barrier, name)->round += *counts;
    return GB_OK;
}

static void put_model(const catalog_entry *entry, gb_node reply)
{
    model_report(entry->model, reply);
    weights_put_for_worker(entry->model->values, reply);
}

void rounds_put_state(const catalog_entry *entry, const char *worker, gb_call *call)
{
    put_model(entry, call->reply);
    if (entry->model->rules.mode != MODE_ASYNC)
        gb_put_u64(call->reply, "round", barrier_round_of(entry->barrier, worker));
}

void rounds_answer(const catalog_entry *entry, const char *worker, gb_call *call)
{
    const barrier *workers = entry->barrier;
    barrier_member *member = barrier_find(workers, worker);
    if (!member || barrier_allows(workers, entry->model, member->round)) {
        rounds_put_state(entry, worker, call);
        return;
    }
    member->ticket = call->ticket;
    member->waiting = call->deferred = true;
}

bool rounds_settle(merger_state *merger, const catalog_entry *entry)
{
    barrier *workers = entry->barrier;
    if (!workers)
        return false;
    const bool stepped = barrier_advance(workers, entry->model);
    for (size_t i = 0; i < workers->members.count; i++) {
        barrier_member *member = workers->members.items[i];
        if (!member->waiting || !barrier_allows(workers, entry->model, member->round))
            continue;
        gb_msg *reply = gb_msg_new();
        put_model(entry, gb_root(reply));
        gb_put_u64(gb_root(reply), "round", member->round);
        gb_outbox_reply_unkept(merger->out, barrier_end_wait(member), reply);
    }
    return stepped;
}

void rounds_leave(merger_state *merger, const catalog_entry *entry, const char *worker)
{
    barrier *workers = entry->barrier;
    barrier_member *member = worker ? barrier_find(workers, worker) : NULL;
    if (member) {
        interrupt_wait(merger, member, "has left");
        member->gone = true;
    }
    if (workers && !worker)
        workers->awaited = 0;
}

/* Restarts the clock if so, which keeps a disk that is full from collecting requests. */
static bool is_overdue(int64_t *heard_ms, bool exempt, double expiry, int64_t now_ms)
{
    const bool overdue = !exempt && *heard_ms && (double)(now_ms - *heard_ms) > 1000 * expiry;
    if (overdue || exempt || !*heard_ms)
        *heard_ms = now_ms;
    return overdue;
}

static void submit_expiry(merger_state *merger, const catalog_entry *entry, const char *worker)
{
    gb_msg *request = gb_request_new("expire_member");
    gb_put_u64(gb_root(request), "object", entry->id);
    if (worker) {
        gb_put_str(gb_root(request), "worker", worker);
        gb_log(GB_LOG_WARNING, "worker %s is silent; '%s' goes on without it", worker, entry->name);
    } else {
        gb_log(GB_LOG_WARNING, "'%s' goes on without the workers that never joined", entry->name);
    }
    gb_outbox_submit(merger->out, request);
}

void rounds_expire(merger_state *merger, bool stalled, int64_t now_ms)
{
    for (size_t i = 0; i < merger->catalog.count; i++) {
        const catalog_entry *entry = merger->catalog.items[i];
        barrier *workers = entry->barrier;
        if (!workers || jobs_of_model(merger, entry->id))
            continue;
        const double expiry = entry->model->rules.expiry;
        if (workers->awaited && is_overdue(&workers->joined_ms, stalled, expiry, now_ms))
            submit_expiry(merger, entry, NULL);
        for (size_t k = 0; k < workers->members.count; k++) {
            barrier_member *member = workers->members.items[k];
            if (is_overdue(&member->heard_ms, stalled || member->waiting || member->gone, expiry,
                           now_ms))
                submit_expiry(merger, entry, member->worker);
        }
    }
}

void rounds_report(const catalog_entry *entry, gb_node map)
{
    const barrier *workers = entry->barrier;
    if (!workers)
        return;
    gb_put_u64(map, "round", workers->round);
    const gb_node list = gb_put_list(map, "members");
    for (size_t i = 0; i < workers->members.count; i++) {
        const barrier_member *member = workers->members.items[i];
        if (member->gone)
            continue;
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "worker", member->worker);
        gb_put_u64(item, "round", member->round);
        gb_put_bool(item, "waiting", member->waiting);
    }
}

void rounds_save(const merger_state *merger, gb_sink *sink)
{
    for (size_t i = 0; i < merger->catalog.count; i++) {
        const catalog_entry *entry = merger->catalog.items[i];
        if (!entry->barrier)
            continue;
        gb_msg *saved = gb_msg_new();
        gb_put_u64(gb_root(saved), "model", entry->id);
        barrier_save(entry->barrier, gb_root(saved));
        save_and_destroy(sink, saved);
    }
    save_end(sink);
}

gb_status rounds_load_one(merger_state *merger, gb_node saved, gb_source *source, gb_error *err)
{
    (void)source;
    gb_reader in = gb_read(saved, err);
    const uint64_t id = gb_need_u64(&in, "model", 1, UINT64_MAX);
    GB_TRY(in.status);
    catalog_entry *entry = catalog_find_id(merger, id);
    if (!entry || !entry->model || entry->barrier)
        return gb_fail(err, GB_MALFORMED, "the members of object %" PRIu64 " fit no model", id);
    return barrier_load(saved, entry->model, &entry->barrier, err);
}

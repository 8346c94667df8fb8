#include "services/merger/ops/status.h"

#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/jobs.h"
#include "services/merger/mechanisms/memory.h"
#include "services/merger/mechanisms/move_watch.h"
#include "services/merger/mechanisms/relay.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/ops/files.h"
#include "services/merger/ops/objects.h"
#include "services/merger/state/curves.h"

void status_hello(void *state, gb_node reply)
{
    const merger_state *merger = state;
    gb_put_u64(reply, "cluster", merger->cluster);
    gb_put_opt_str(reply, "publish", merger->publish);
}

gb_status op_shards(void *state, gb_call *call, gb_error *err)
{
    (void)err;
    const merger_state *merger = state;
    gb_put_u64(call->reply, "cluster", merger->cluster);
    bool ready = true;
    gb_put_list(call->reply, "shards");
    gb_put_list(call->reply, "spares");
    for (uint32_t shard = 0, known = shards_known(merger); shard < known; shard++) {
        const bool spare = shard >= merger->shard_count;
        if (spare && !shards_is_spare(merger, shard, call->now_ms))
            continue;
        const shard_record *record = &merger->shards[shard];
        const gb_node item = gb_put_map(gb_field(call->reply, spare ? "spares" : "shards"), NULL);
        ready &= shards_report_one(merger, shard, item, call->now_ms) || spare;
        if (record->registration.loopback_endpoint)
            gb_put_str(item, "loopback_endpoint", record->registration.loopback_endpoint);
        if (shards_is_joining(merger, shard))
            gb_put_bool(item, "joining", true);
        gb_put_copy(item, "readmitted", gb_root(record->readmission));
    }
    gb_put_bool(call->reply, "ready", ready);
    move_report_with_problem(merger, call->reply, call->now_ms);
    return GB_OK;
}

void status_put_worker(const merger_state *merger, const worker_record *worker, gb_node map)
{
    const job *held = jobs_of_worker(merger, worker->name);
    gb_put_str(map, "worker", worker->name);
    if (worker->threads)
        gb_put_u64(map, "threads", worker->threads);
    if (held)
        gb_put_u64(map, "job", held->id);
}

gb_status op_status(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    status_hello(state, call->reply);
    gb_outbox_report(merger->out, call->reply);
    gb_put_bool(call->reply, "owner_only", merger->owner_only);
    gb_put_u64(call->reply, "memory_bytes", memory_used(merger));
    gb_put_u64(call->reply, "max_memory_bytes", memory_limit(merger));
    GB_TRY(op_shards(state, call, err));
    GB_TRY(op_list(state, call, err));
    const gb_node workers = gb_put_list(call->reply, "workers");
    for (size_t i = 0; i < merger->workers.count; i++)
        status_put_worker(merger, merger->workers.items[i], gb_put_map(workers, NULL));
    const gb_node jobs = gb_put_list(call->reply, "jobs");
    for (size_t i = 0; i < merger->jobs.count; i++)
        jobs_report(merger, merger->jobs.items[i], gb_put_map(jobs, NULL));
    files_report(merger, call->reply);
    relays_report(merger, gb_put_list(call->reply, "pending"));
    return GB_OK;
}

gb_status op_events(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t since = gb_opt_u64(&in, "since", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    gb_outbox_require_sync(merger->out); /* or a power loss could give their numbers to others */
    gb_put_u64(call->reply, "last", merger->last_event);
    events_report(merger, since, gb_put_list(call->reply, "events"));
    return GB_OK;
}

gb_status op_curves(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    GB_TRY(in.status);
    const curve *model = gb_list_find(&merger->curves, &object, gb_compare_id);
    const gb_node list = gb_put_list(call->reply, "series");
    for (size_t i = 0; model && i < model->series.count; i++)
        series_put(model->series.items[i], gb_put_map(list, NULL));
    return GB_OK;
}

#include "services/merger/ops/readmit.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/lineage.h"
#include "services/merger/mechanisms/shards.h"

/* A shard that is running asks to register twice a second. */
enum { JOIN_TIMEOUT_MS = 5000 };

static void put_cost(const merger_state *merger, uint32_t shard, const shard_registration *sent,
                     gb_node map)
{
    size_t kept = 0;
    for (int keeping = 0; keeping <= 1; keeping++) {
        const gb_node names = gb_put_list(map, keeping ? "kept" : "dropped");
        for (size_t i = 0; sent && i < merger->catalog.count; i++) {
            const catalog_entry *entry = merger->catalog.items[i];
            if (catalog_is_on(entry, shard) &&
                registration_holds(sent, merger->cluster, entry->id) == keeping)
                gb_put_str(names, NULL, entry->name);
        }
        kept = gb_length(names);
    }
    gb_put_u64(map, "erased", sent ? sent->object_count - kept : 0);
}

void readmit_record(merger_state *merger, uint32_t shard, const shard_registration *sent)
{
    shard_record *record = &merger->shards[shard];
    const bool loses_nothing =
        sent && !record->readmitting && merger->last_object && !catalog_uses_shard(merger, shard);
    record->fresh_group = loses_nothing && record->copies ? record->copies->record.epoch.group : 0;
    record->replaced_command = record->last_command;
    gb_msg_destroy(&record->readmission);
    record->readmission = gb_msg_new();
    put_cost(merger, shard, sent, gb_root(record->readmission));
    /* Those that are kept count too, as their slices may be older than a checkpoint's. */
    for (size_t i = 0; sent && i < merger->catalog.count; i++)
        if (catalog_is_on(merger->catalog.items[i], shard))
            lineage_note_loss(merger, ((catalog_entry *)merger->catalog.items[i])->id);
}

bool readmit_changes(void *unused, gb_node request)
{
    (void)unused;
    gb_error ignored; /* admit_readmit reports it */
    gb_reader in = gb_read(request, &ignored);
    return !gb_opt_bool(&in, "dry_run");
}

gb_status admit_readmit(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    gb_reader in = gb_read(call->request, err);
    gb_opt_bool(&in, "dry_run");
    GB_TRY(in.status);
    if (merger->shards[shard].refusal.code == GB_OK)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "shard %u has not been refused, so there is nothing to readmit", shard);
    return GB_OK;
}

/* Takes the reply. */
static void answer(merger_state *merger, shard_record *record, gb_msg *reply)
{
    gb_outbox_reply(merger->out, record->readmitter, reply);
    record->readmitter = (gb_ticket){0};
}

static gb_msg *pending_reply(void)
{
    gb_msg *reply = gb_msg_new();
    gb_put_bool(gb_root(reply), "pending", true);
    return reply;
}

gb_status op_readmit(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    shard_record *record = &merger->shards[shard];
    if (!call->legacy && !readmit_changes(NULL, call->request)) {
        put_cost(merger, shard, &record->refused, call->reply);
        return GB_OK;
    }
    record->readmitting = true;
    record->restore_wanted = 0;
    gb_msg_destroy(&record->readmission);
    if (call->legacy)
        return GB_OK;
    if (record->readmitter.number)
        answer(merger, record, pending_reply());
    record->readmitter = call->ticket;
    record->readmit_ms = call->now_ms;
    call->deferred = true;
    return GB_OK;
}

gb_status op_readmitted(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    shard_record *record = &merger->shards[shard];
    if (record->readmitter.number)
        answer(merger, record,
               record->readmitting ? pending_reply() : gb_msg_from(gb_root(record->readmission)));
    return GB_OK;
}

void readmit_tick(merger_state *merger, int64_t now_ms)
{
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        shard_record *record = &merger->shards[shard];
        if (!record->readmitter.number)
            continue;
        if (!record->readmit_ms)
            record->readmit_ms = now_ms;
        if (shards_is_joining(merger, shard) && now_ms - record->readmit_ms < JOIN_TIMEOUT_MS)
            continue;
        gb_msg *request = gb_request_new("readmitted");
        gb_put_u64(gb_root(request), "shard", shard);
        gb_outbox_submit(merger->out, request);
    }
}

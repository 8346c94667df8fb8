#include "services/merger/ops/shard_restore.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/lineage.h"
#include "services/merger/mechanisms/shards.h"

gb_status admit_shard_restore(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    const shard_record *record = &merger->shards[shard];
    if (record->awaits_rebuild)
        return gb_fail(err, GB_UNAVAILABLE, "%s", record->refusal.text);
    if (record->refusal.code == GB_WRONG_CLUSTER)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "shard %u holds data of another cluster; start it with an empty --data-dir",
                       shard);
    if (record->refusal.code != GB_OK || record->restoring)
        return GB_OK;
    if (shard >= merger->shard_count)
        return gb_fail(err, GB_OUT_OF_RANGE, "there is no shard %u: the cluster's are 0..%u", shard,
                       merger->shard_count - 1);
    if (shards_check_present(merger, shard, call->now_ms, err) != GB_OK)
        return gb_explain(err, "start the shard first, with an empty --data-dir if need be");
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "shard %u has lost nothing, and a restore would overwrite its newer data",
                   shard);
}

gb_status op_plan_shard_restore(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    const gb_node objects = gb_put_list(call->reply, "objects");
    for (size_t i = 0; i < merger->catalog.count; i++) {
        const catalog_entry *entry = merger->catalog.items[i];
        if (!catalog_is_on(entry, shard))
            continue;
        const gb_node item = gb_put_map(objects, NULL);
        gb_put_u64(item, "object", entry->id);
        gb_put_str(item, "name", entry->name);
        gb_put_bool(item, "pending", entry->pending);
    }
    gb_put_u64(call->reply, "cluster", merger->cluster);
    lineage_save(merger, call->reply);
    return GB_OK;
}

gb_status op_begin_shard_restore(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t restore = gb_need_u64(&in, "restore", 1, UINT64_MAX);
    GB_TRY(in.status);
    merger->shards[shard].restore_wanted = restore;
    merger->shards[shard].readmitting = false;
    return GB_OK;
}

bool shard_restore_awaits(const merger_state *merger, uint32_t shard,
                          const shard_registration *sent)
{
    return merger->shards[shard].restore_wanted &&
           !(registration_is_foreign(sent, merger->cluster) && sent->object_count);
}

void shard_restore_take(shard_record *record, bool has_lost_data)
{
    if (record->restore_wanted && (has_lost_data || record->restoring))
        record->restoring = record->restore_wanted;
    else if (has_lost_data) /* it was readmitted instead */
        record->restoring = 0;
    record->restore_wanted = 0;
    record->joining |= record->restoring != 0;
}

gb_status op_end_shard_restore(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t restore = gb_need_u64(&in, "restore", 1, UINT64_MAX);
    const gb_array restored = gb_need_array(&in, "restored", GB_UINT64);
    const gb_array origins = gb_need_array(&in, "origins", GB_UINT64);
    const gb_array dropped = gb_need_array(&in, "drop", GB_UINT64);
    GB_TRY(in.status);
    if (origins.count != restored.count * GB_ORIGIN_WORDS)
        return gb_fail(err, GB_SHAPE_MISMATCH,
                       "field 'origins' must have %d numbers for each object", GB_ORIGIN_WORDS);
    shard_record *record = &merger->shards[shard];
    if (record->restoring != restore || record->restore_wanted)
        return gb_fail(err, GB_INVALID_ARGUMENT, "this restore of shard %u is not under way",
                       shard);
    for (size_t i = 0; i < restored.count; i++)
        lineage_note_restore(merger, ((const uint64_t *)restored.data)[i],
                             ((const gb_origin *)origins.data)[i]);
    for (size_t i = 0; i < dropped.count; i++) {
        catalog_entry *entry = catalog_find_id(merger, ((const uint64_t *)dropped.data)[i]);
        if (entry)
            catalog_drop(merger, entry, NULL);
    }
    record->restoring = 0;
    record->joining = true;
    return GB_OK;
}

#include "services/merger/ops/restore.h"

#include "common/storage/checkpoint_format.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/key_shares.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/mechanisms/lineage.h"
#include "services/merger/mechanisms/memory.h"

gb_status admit_row_names(void *state, gb_call *call, gb_error *err)
{
    return memory_check(state, memory_of_row_names(call->request), err);
}

gb_status op_load_row_names(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    gb_array names;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    if (!gb_name_is_staged(entry->name, 0))
        return gb_fail(err, GB_UNSUPPORTED, "'%s' is not being restored", entry->name);
    if (gb_node_raw_array(gb_field(call->request, "row_names"), &names, err) != GB_OK)
        return gb_explain(err, "field 'row_names'");
    gb_put_copy(gb_root(entry->metadata), "row_names", gb_field(call->request, "row_names"));
    if (!call->legacy)
        labels_send(state, entry);
    return GB_OK;
}

gb_status restore_read_slot_keys(const gb_call *call, const uint64_t **slot_keys, gb_error *err)
{
    *slot_keys = NULL;
    if (call->legacy || !gb_has(call->request, "slot_keys"))
        return GB_OK;
    gb_reader in = gb_read(call->request, err);
    const gb_array counts = gb_need_array(&in, "slot_keys", GB_UINT64);
    GB_TRY(in.status);
    if (counts.count && counts.count != GB_SLOTS)
        return gb_fail(err, GB_SHAPE_MISMATCH, "field 'slot_keys' must have %d counts, not %zu",
                       GB_SLOTS, counts.count);
    for (size_t slot = 0; slot < counts.count; slot++)
        if (((const uint64_t *)counts.data)[slot] > UINT64_MAX / GB_SLOTS)
            return gb_fail(err, GB_OUT_OF_RANGE, "no slot holds as many keys as 'slot_keys' says");
    *slot_keys = counts.count ? counts.data : NULL;
    return GB_OK;
}

void restore_share_keys(const uint64_t *slot_keys, const gb_layout *layout, uint64_t max_keys,
                        uint64_t *shares)
{
    uint64_t keys[GB_MAX_SHARDS] = {0};
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        keys[layout->slots[slot]] += slot_keys[slot];
    key_shares_fit(keys, layout->part_count, max_keys, shares);
}

typedef struct {
    const char *to;
    catalog_entry *entry;
} renaming;

static gb_status plan_renaming(const merger_state *merger, uint64_t restore, gb_node names,
                               size_t index, renaming *step, gb_error *err)
{
    GB_AUTO(gb_free) char *staged = gb_staged_name(restore, index);
    GB_TRY(catalog_read_name(names, index, &step->to, err));
    if (gb_name_is_staged(step->to, restore))
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is a name of this restore's own", step->to);
    return catalog_need_complete(merger, staged, &step->entry, err);
}

static void release_list(gb_list *list)
{
    gb_list_clear(list, NULL);
}

gb_status op_commit_restore(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t restore = gb_need_u64(&in, "restore", 1, UINT64_MAX);
    const bool replace = gb_opt_bool(&in, "replace");
    const gb_node names = gb_need_list(&in, "names");
    const size_t count = gb_length(names);
    const gb_array origins = gb_has(call->request, "origins") && !call->legacy
                                 ? gb_need_array(&in, "origins", GB_UINT64)
                                 : (gb_array){0};
    const gb_lineage lineage = origins.count ? gb_opt_lineage(&in) : (gb_lineage){0};
    GB_TRY(in.status);
    if (origins.count && origins.count != count * GB_ORIGIN_WORDS)
        return gb_fail(err, GB_SHAPE_MISMATCH, "field 'origins' must have %d numbers for each name",
                       GB_ORIGIN_WORDS);
    GB_AUTO(gb_free) renaming *steps = gb_alloc(count + 1, sizeof *steps);
    GB_AUTO(release_list) gb_list planned = {0};
    for (size_t i = 0; i < count; i++) {
        GB_TRY(plan_renaming(state, restore, names, i, &steps[i], err));
        if (!replace)
            GB_TRY(catalog_check_unused(state, steps[i].to, err));
        if (gb_list_find(&planned, steps[i].to, gb_compare_name))
            return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is listed twice", steps[i].to);
        gb_list_insert_sorted(&planned, steps[i].to, gb_compare_name, &steps[i]);
    }
    lineage_import(state, lineage);
    GB_AUTO(release_list) gb_list renamed = {0};
    for (size_t i = 0; i < count; i++) {
        const catalog_entry *old = catalog_find(state, steps[i].to);
        if (old)
            lineage_note_replaced(state, old->id);
        if (origins.count)
            lineage_note_restore(state, steps[i].entry->id, ((const gb_origin *)origins.data)[i]);
        catalog_rename(state, steps[i].entry, steps[i].to);
        gb_list_append(&renamed, steps[i].entry);
    }
    labels_rename(state, &renamed, call);
    return GB_OK;
}

/* Unlike `drop` it waits for no shard, as one that is away is the likeliest reason to give up. */
gb_status op_abort_restore(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t restore = gb_need_u64(&in, "restore", 1, UINT64_MAX);
    GB_TRY(in.status);
    for (size_t i = merger->catalog.count; i-- > 0;) {
        catalog_entry *entry = merger->catalog.items[i];
        if (gb_name_is_staged(entry->name, restore))
            catalog_drop(merger, entry, NULL);
    }
    return GB_OK;
}

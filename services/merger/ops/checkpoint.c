#include "services/merger/ops/checkpoint.h"

#include "common/storage/checkpoint_format.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/lineage.h"
#include "services/merger/mechanisms/move_watch.h"
#include "services/merger/mechanisms/relays.h"

typedef struct {
    const merger_state *merger;
    uint64_t view;
    gb_list entries; /* by name */
    /* Of no matrix. It has a part on each shard that holds some of the entries. */
    gb_layout spread;
} selection;

static void release_selection(selection *chosen)
{
    gb_list_clear(&chosen->entries, NULL);
}

static void find_shards(selection *chosen)
{
    bool used[GB_MAX_SHARDS] = {0};
    for (size_t i = 0; i < chosen->entries.count; i++) {
        const gb_layout *layout = ((catalog_entry *)chosen->entries.items[i])->layout;
        for (uint32_t part = 0; layout && part < layout->part_count; part++)
            used[layout->shards[part]] = true;
    }
    gb_layout *spread = &chosen->spread;
    *spread = (gb_layout){{.sparse = true, .rows = 1}, .object = chosen->view, .version = 1};
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++)
        if (used[shard])
            spread->shards[spread->part_count++] = shard;
}

static gb_status select_entries(const merger_state *merger, gb_node request, selection *chosen,
                                gb_error *err)
{
    gb_reader in = gb_read(request, err);
    chosen->merger = merger;
    chosen->view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    const gb_node only = gb_has(request, "only") ? gb_need_list(&in, "only") : (gb_node){0};
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(only); i++) {
        const char *name;
        catalog_entry *entry;
        GB_TRY(catalog_read_name(only, i, &name, err));
        GB_TRY(catalog_need_complete(merger, name, &entry, err));
        if (!gb_list_find(&chosen->entries, name, gb_compare_name))
            gb_list_insert_sorted(&chosen->entries, name, gb_compare_name, entry);
    }
    for (size_t i = 0; !only.value && i < merger->catalog.count; i++) {
        catalog_entry *entry = merger->catalog.items[i];
        if (!entry->pending && !gb_name_is_staged(entry->name, 0))
            gb_list_append(&chosen->entries, entry);
    }
    find_shards(chosen);
    return GB_OK;
}

gb_status admit_checkpoint(void *state, gb_call *call, gb_error *err)
{
    GB_AUTO(release_selection) selection chosen = {0};
    GB_TRY(select_entries(state, call->request, &chosen, err));
    GB_TRY(move_admit_view(state, call->now_ms, err));
    return relays_admit(state, &chosen.spread, call->now_ms, err);
}

static void put_shards(const gb_layout *spread, gb_node map)
{
    gb_put_plain_array(map, "shards", (gb_array){GB_UINT32, spread->part_count, spread->shards});
}

static void write_view(const void *context, gb_sink *sink)
{
    const selection *chosen = context;
    gb_msg *head = gb_checkpoint_head(chosen->view);
    put_shards(&chosen->spread, gb_root(head));
    gb_put_u64(gb_root(head), "cluster", chosen->merger->cluster);
    lineage_save(chosen->merger, gb_root(head));
    save_and_destroy(sink, head);
    catalog_save(&chosen->entries, sink);
}

static gb_status finish_views(const relay *done, gb_node reply, gb_error *err)
{
    GB_TRY(relay_status(done, err));
    for (size_t i = 0; i < done->leg_count; i++) {
        gb_reader in = gb_read(gb_root(done->legs[i].reply), err);
        if (gb_opt_bool(&in, "disturbed"))
            gb_put_bool(reply, "disturbed", true);
        GB_TRY(in.status);
    }
    return GB_OK;
}

static gb_status finish_checkpoint(const relay *done, gb_node reply, gb_error *err)
{
    put_shards(&done->layout, reply);
    return finish_views(done, reply, err);
}

const relay_kind relay_checkpoint = {"checkpoint", finish_checkpoint, .precedes_all = true};

gb_status op_checkpoint(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    GB_AUTO(release_selection) selection chosen = {0};
    GB_TRY(select_entries(merger, call->request, &chosen, err));
    GB_TRY(gb_outbox_open_view(merger->out, chosen.view, write_view, &chosen, err));
    lineage_note_checkpoint(merger, chosen.view);
    relay *pending = relay_new(merger, &relay_checkpoint, &chosen.spread, call, true);
    for (uint32_t part = 0; part < chosen.spread.part_count; part++) {
        const gb_node request = relay_add_leg(pending, part, "open_view");
        gb_put_u64(request, "view", chosen.view);
        const gb_node objects = gb_put_list(request, "objects");
        for (size_t i = 0; i < chosen.entries.count; i++) {
            const catalog_entry *entry = chosen.entries.items[i];
            if (catalog_is_on(entry, chosen.spread.shards[part]))
                gb_put_u64(objects, NULL, entry->id);
        }
    }
    relays_start(pending);
    return GB_OK;
}

static gb_status finish_export(const relay *done, gb_node reply, gb_error *err)
{
    gb_put_copy(reply, "description", gb_root(done->context));
    return finish_views(done, reply, err);
}

static const relay_kind relay_export = {"export", finish_export};

/* A read, so that a read-only key can do it. It has its place in the merger's order all the same.
 */
gb_status op_export(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    catalog_entry *entry;
    gb_reader in = gb_read(call->request, err);
    const uint64_t view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    GB_TRY(in.status);
    GB_TRY(catalog_need(merger, call->request, &entry, err));
    GB_TRY(catalog_check_complete(entry, err));
    GB_TRY(move_admit_view(merger, call->now_ms, err));
    if (!entry->layout)
        return gb_fail(err, GB_UNSUPPORTED, "'%s' is a model, which 'lookup' gives whole",
                       entry->name);
    relay *pending = relay_new(merger, &relay_export, entry->layout, call, false);
    catalog_describe(entry, gb_root(pending->context));
    for (uint32_t part = 0; part < entry->layout->part_count; part++) {
        const gb_node request = relay_add_leg(pending, part, "open_export");
        gb_put_u64(request, "view", view);
        gb_put_u64(gb_put_list(request, "objects"), NULL, entry->id);
        relay_copy_fields(request, call->request, FIELDS("changes", "since"));
    }
    relays_start(pending);
    return GB_OK;
}

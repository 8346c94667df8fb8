#include "services/merger/checkpoint.h"

#include "common/checkpoint_format.h"
#include "protocol/text.h"
#include "services/merger/catalog.h"
#include "services/merger/room.h"
#include "services/merger/shards.h"

typedef struct {
    uint64_t view;
    gb_list entries; /* by name */
    /* Of no matrix. It has a part on each shard that holds some of the entries. */
    gb_layout spread;
} selection;

static void release_list(gb_list *list)
{
    gb_list_clear(list, NULL);
}

static void release_selection(selection *chosen)
{
    release_list(&chosen->entries);
}

static gb_status name_at(gb_node names, size_t index, const char **name, gb_error *err)
{
    if (gb_node_str(gb_item(names, index), name, err) != GB_OK ||
        gb_name_check(*name, err) != GB_OK)
        return gb_explain(err, "name %zu of the list", index);
    return GB_OK;
}

static gb_status need_complete(const merger_state *merger, const char *name, catalog_entry **entry,
                               gb_error *err)
{
    *entry = catalog_find(merger, name);
    return *entry ? catalog_check_complete(*entry, err)
                  : gb_fail(err, GB_NOT_FOUND, "nothing is named '%s'", name);
}

/* False if the list, which is sorted by name, has that name already. */
static bool add_once(gb_list *list, const char *name, void *item)
{
    if (gb_list_find(list, name, gb_compare_name))
        return false;
    gb_list_insert(list, gb_list_position(list, name, gb_compare_name), item);
    return true;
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
    chosen->view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    const gb_node only = gb_has(request, "only") ? gb_need_list(&in, "only") : (gb_node){0};
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(only); i++) {
        const char *name;
        catalog_entry *entry;
        GB_TRY(name_at(only, i, &name, err));
        GB_TRY(need_complete(merger, name, &entry, err));
        add_once(&chosen->entries, name, entry);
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
    return shards_check_ready(state, &chosen.spread, call->now_ms, err);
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
    save_and_destroy(sink, head);
    catalog_save(&chosen->entries, sink);
}

static gb_status finish_checkpoint(merger_state *merger, const relay *done, gb_node reply,
                                   gb_error *err)
{
    (void)merger;
    put_shards(&done->layout, reply);
    return relay_status(done, err);
}

const relay_kind relay_checkpoint = {"checkpoint", finish_checkpoint};

gb_status op_checkpoint(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    GB_AUTO(release_selection) selection chosen = {0};
    GB_TRY(select_entries(merger, call->request, &chosen, err));
    GB_TRY(gb_outbox_open_view(merger->out, chosen.view, write_view, &chosen, err));
    relay *pending = relay_new(&relay_checkpoint, &chosen.spread, call, true);
    for (uint32_t part = 0; part < chosen.spread.part_count; part++) {
        const gb_node request = relay_add_leg(merger, pending, part, "open_view");
        gb_put_u64(request, "view", chosen.view);
        const gb_node objects = gb_put_list(request, "objects");
        for (size_t i = 0; i < chosen.entries.count; i++) {
            const catalog_entry *entry = chosen.entries.items[i];
            if (entry->layout && gb_layout_part_on(entry->layout, chosen.spread.shards[part]) >= 0)
                gb_put_u64(objects, NULL, entry->id);
        }
    }
    relay_start(merger, pending);
    return GB_OK;
}

gb_status admit_row_names(void *state, gb_call *call, gb_error *err)
{
    return room_check(state, room_for_row_names(call->request), err);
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
    gb_put_copy(gb_root(entry->notes), "row_names", gb_field(call->request, "row_names"));
    return GB_OK;
}

typedef struct {
    const char *to;
    catalog_entry *entry;
} renaming;

static gb_status plan_renaming(const merger_state *merger, gb_node request, size_t index,
                               renaming *step, gb_error *err)
{
    GB_AUTO(gb_free) char *staged = gb_staged_name(gb_u64(request, "restore"), index);
    GB_TRY(name_at(gb_field(request, "names"), index, &step->to, err));
    if (gb_name_is_staged(step->to, gb_u64(request, "restore")))
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is a name of this restore's own", step->to);
    GB_TRY(need_complete(merger, staged, &step->entry, err));
    return gb_bool(request, "replace") ? GB_OK : catalog_check_unused(merger, step->to, err);
}

gb_status op_commit_restore(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    gb_need_u64(&in, "restore", 1, UINT64_MAX);
    gb_opt_bool(&in, "replace");
    const size_t count = gb_length(gb_need_list(&in, "names"));
    GB_TRY(in.status);
    GB_AUTO(gb_free) renaming *steps = gb_alloc(count + 1, sizeof *steps);
    GB_AUTO(release_list) gb_list planned = {0};
    for (size_t i = 0; i < count; i++) {
        GB_TRY(plan_renaming(state, call->request, i, &steps[i], err));
        if (!add_once(&planned, steps[i].to, &steps[i]))
            return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is listed twice", steps[i].to);
    }
    for (size_t i = 0; i < count; i++)
        catalog_rename(state, steps[i].entry, steps[i].to);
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

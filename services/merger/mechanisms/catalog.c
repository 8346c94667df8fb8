#include "services/merger/mechanisms/catalog.h"

#include "common/base/text.h"
#include "common/system/log.h"
#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/relays.h"

#include <inttypes.h>
#include <stdlib.h>

catalog_entry *catalog_find(const merger_state *merger, const char *name)
{
    return gb_list_find(&merger->catalog, name, gb_compare_name);
}

catalog_entry *catalog_find_id(const merger_state *merger, uint64_t id)
{
    for (size_t i = 0; i < merger->catalog.count; i++)
        if (((catalog_entry *)merger->catalog.items[i])->id == id)
            return merger->catalog.items[i];
    return NULL;
}

gb_status catalog_need(const merger_state *merger, gb_node request, catalog_entry **entry,
                       gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t id = gb_opt_u64(&in, "object", 1, UINT64_MAX, 0);
    const char *name = id ? gb_opt_str(&in, "name", "") : gb_need_name(&in, "name");
    GB_TRY(in.status);
    *entry = catalog_find(merger, name);
    if (id && (!*entry || (*entry)->id != id))
        *entry = catalog_find_id(merger, id);
    if (*entry)
        return GB_OK;
    return id ? gb_fail(err, GB_NOT_FOUND, "object %" PRIu64 " ('%s') was dropped", id, name)
              : gb_fail(err, GB_NOT_FOUND, "nothing is named '%s'", name);
}

const char *catalog_kind_of(const catalog_entry *entry)
{
    return entry->table ? "table" : entry->layout ? "matrix" : "model";
}

gb_status catalog_need_kind(const merger_state *merger, const char *kind, gb_node request,
                            catalog_entry **entry, gb_error *err)
{
    GB_TRY(catalog_need(merger, request, entry, err));
    if (strcmp(catalog_kind_of(*entry), kind) != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is a %s, not a %s", (*entry)->name,
                       catalog_kind_of(*entry), kind);
    return GB_OK;
}

void catalog_describe(const catalog_entry *entry, gb_node map)
{
    gb_put_str(map, "name", entry->name);
    gb_put_str(map, "kind", catalog_kind_of(entry));
    gb_put_u64(map, "object", entry->id);
    if (entry->table) {
        gb_table_description_write(entry->table, entry->layout, map);
    } else if (entry->layout) {
        gb_layout_write(entry->layout, map);
    } else {
        model_describe(entry->model, map);
        model_report(entry->model, map);
    }
    if (entry->pending)
        gb_put_bool(map, "pending", true);
    gb_put_copy(map, "settings", gb_field(gb_root(entry->metadata), "settings"));
}

void catalog_announce(merger_state *merger, const catalog_entry *entry, const char *change)
{
    gb_msg *event = event_new("catalog");
    gb_put_str(gb_root(event), "change", change);
    gb_put_str(gb_root(event), "name", entry->name);
    gb_put_u64(gb_root(event), "object", entry->id);
    events_publish(merger, event);
}

catalog_entry *catalog_add(merger_state *merger, uint64_t id, const char *name, gb_node request)
{
    catalog_entry *entry = gb_alloc(1, sizeof *entry);
    *entry = (catalog_entry){gb_strdup(name), id, .metadata = gb_msg_new()};
    gb_put_copy(gb_root(entry->metadata), "settings", gb_field(request, "settings"));
    gb_put_copy(gb_root(entry->metadata), "row_names", gb_field(request, "row_names"));
    gb_put_copy(gb_root(entry->metadata), "notes", gb_field(request, "notes"));
    gb_list_insert_sorted(&merger->catalog, entry->name, gb_compare_name, entry);
    return entry;
}

static void destroy_entry(void *item)
{
    catalog_entry *entry = item;
    gb_msg_destroy(&entry->metadata);
    model_destroy(&entry->model);
    barrier_destroy(&entry->barrier);
    free(entry->layout);
    free(entry->table);
    free(entry->name);
    free(entry);
}

gb_status catalog_check_complete(const catalog_entry *entry, gb_error *err)
{
    return entry->pending ? gb_fail(err, GB_UNAVAILABLE, "'%s' is still being created", entry->name)
                          : GB_OK;
}

gb_status catalog_read_name(gb_node names, size_t index, const char **name, gb_error *err)
{
    if (gb_node_str(gb_item(names, index), name, err) != GB_OK ||
        gb_name_check(*name, err) != GB_OK)
        return gb_explain(err, "name %zu of the list", index);
    return GB_OK;
}

gb_status catalog_need_complete(const merger_state *merger, const char *name, catalog_entry **entry,
                                gb_error *err)
{
    *entry = catalog_find(merger, name);
    return *entry ? catalog_check_complete(*entry, err)
                  : gb_fail(err, GB_NOT_FOUND, "nothing is named '%s'", name);
}

static void drop_slices(merger_state *merger, const gb_layout *layout, gb_call *call)
{
    relays_start(relay_to_all(merger, &relay_plain, layout, call, true, "drop_slice"));
}

void catalog_drop(merger_state *merger, catalog_entry *entry, gb_call *call)
{
    gb_list_remove(&merger->catalog, entry);
    if (!entry->pending)
        catalog_announce(merger, entry, "dropped");
    if (entry->layout) {
        drop_slices(merger, entry->layout, call);
        move_note_dropped(merger, entry->layout);
    }
    barrier_cancel(&entry->barrier, merger->out,
                   &(gb_error){GB_NOT_FOUND, "the model was dropped"});
    destroy_entry(entry);
}

gb_status catalog_check_unused(const merger_state *merger, const char *name, gb_error *err)
{
    const catalog_entry *old = catalog_find(merger, name);
    return old ? gb_fail(err, GB_ALREADY_EXISTS, "there is already a %s named '%s'",
                         catalog_kind_of(old), name)
               : GB_OK;
}

void catalog_rename(merger_state *merger, catalog_entry *entry, const char *name)
{
    catalog_entry *old = catalog_find(merger, name);
    if (old == entry)
        return;
    if (old)
        catalog_drop(merger, old, NULL);
    gb_list_remove(&merger->catalog, entry);
    free(entry->name);
    entry->name = gb_strdup(name);
    gb_list_insert_sorted(&merger->catalog, entry->name, gb_compare_name, entry);
    catalog_announce(merger, entry, "renamed");
}

void catalog_plan(const merger_state *merger, const gb_shape *shape, uint64_t block,
                  gb_layout *layout)
{
    gb_layout_plan(layout, shape, merger->last_object + 1, merger->shard_count, GB_MAX(block, 1));
    for (size_t i = 0; shape->sparse && i < merger->catalog.count; i++) {
        const gb_layout *other = ((catalog_entry *)merger->catalog.items[i])->layout;
        if (other && other->shape.sparse && other->part_count == layout->part_count) {
            memcpy(layout->slots, other->slots, sizeof layout->slots);
            return;
        }
    }
}

bool catalog_is_on(const catalog_entry *entry, uint32_t shard)
{
    return entry->layout && gb_layout_part_on(entry->layout, shard) >= 0;
}

bool catalog_uses_shard(const merger_state *merger, uint32_t shard)
{
    for (size_t i = 0; i < merger->catalog.count; i++)
        if (catalog_is_on(merger->catalog.items[i], shard))
            return true;
    return false;
}

void catalog_forget_slices(merger_state *merger)
{
    for (size_t i = merger->catalog.count; i-- > 0;)
        if (((catalog_entry *)merger->catalog.items[i])->layout)
            destroy_entry(gb_list_remove_at(&merger->catalog, i));
}

void catalog_reconcile(merger_state *merger, uint32_t shard, const shard_registration *sent)
{
    for (size_t i = merger->catalog.count; !merger->shards[shard].restore_wanted && i-- > 0;) {
        catalog_entry *entry = merger->catalog.items[i];
        if (!catalog_is_on(entry, shard) || registration_holds(sent, merger->cluster, entry->id))
            continue;
        if (gb_outbox_is_live(merger->out))
            gb_log(GB_LOG_WARNING, "dropped '%s', whose slice on shard %u is lost", entry->name,
                   shard);
        catalog_drop(merger, entry, NULL);
    }
    for (size_t i = 0; i < sent->object_count; i++) {
        const uint64_t id = sent->objects[i];
        const catalog_entry *entry = catalog_find_id(merger, id);
        merger->last_object = GB_MAX(merger->last_object, id);
        if (!entry || !catalog_is_on(entry, shard))
            drop_slices(merger,
                        &(gb_layout){{.rows = 1, .cols = 1}, id, 1, 1, {shard}, .bounds = {0, 1}},
                        NULL);
    }
}

void catalog_save(const gb_list *entries, gb_sink *sink)
{
    for (size_t i = 0; i < entries->count; i++) {
        const catalog_entry *entry = entries->items[i];
        gb_msg *saved = entry->model ? model_save(entry->model) : gb_msg_new();
        catalog_describe(entry, gb_root(saved));
        gb_put_fields(gb_root(saved), gb_root(entry->metadata));
        if (entry->block)
            gb_put_u64(gb_root(saved), "block", entry->block);
        save_and_destroy(sink, saved);
    }
    save_end(sink);
}

gb_status catalog_load_entry(merger_state *merger, gb_node saved, gb_source *source, gb_error *err)
{
    (void)source;
    gb_reader in = gb_read(saved, err);
    const uint64_t id = gb_need_u64(&in, "object", 1, UINT64_MAX);
    const char *kind = gb_need_str(&in, "kind");
    catalog_entry *entry = catalog_add(merger, id, gb_need_name(&in, "name"), saved);
    entry->pending = gb_opt_bool(&in, "pending");
    entry->block = gb_opt_u64(&in, "block", 1, UINT64_MAX, 0);
    GB_TRY(in.status);
    if (strcmp(kind, "model") == 0)
        return model_load(saved, &entry->model, err);
    entry->layout = gb_alloc(1, sizeof *entry->layout);
    if (strcmp(kind, "table") != 0)
        return gb_layout_read(saved, entry->layout, err);
    entry->table = gb_alloc(1, sizeof *entry->table);
    return gb_table_description_read(saved, entry->table, entry->layout, err);
}

void catalog_release(merger_state *merger)
{
    gb_list_clear(&merger->catalog, destroy_entry);
}

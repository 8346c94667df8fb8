#include "services/merger/mechanisms/survey.h"

#include "common/system/log.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/state/metadata.h"

#include <inttypes.h>
#include <stdlib.h>

static gb_status read_slice(gb_node slice, gb_layout *layout, gb_error *err)
{
    gb_table_settings settings;
    if (gb_field_is_str(slice, "kind", "table"))
        return gb_table_description_read(slice, &settings, layout, err);
    if (!gb_field_is_str(slice, "kind", "matrix"))
        return gb_fail(err, GB_MALFORMED, "a slice is of no matrix or table");
    return gb_layout_read(slice, layout, err);
}

static gb_status add_label(found_object *object, gb_node label, gb_error *err)
{
    gb_reader in = gb_read(label, err);
    gb_need_name(&in, "name");
    gb_opt_u64(&in, "block", 1, UINT64_MAX, 0);
    const uint64_t revision = gb_need_u64(&in, "revision", 0, INT64_MAX);
    GB_TRY(in.status);
    GB_TRY(metadata_check(gb_field(label, "settings"), "settings", err));
    GB_AUTO_MSG *known = object->label;
    const bool is_newer = revision >= object->revision;
    object->label = gb_msg_from(is_newer ? gb_root(known) : label);
    gb_put_fields(gb_root(object->label), is_newer ? label : gb_root(known));
    object->revision = GB_MAX(object->revision, revision);
    return GB_OK;
}

static gb_status add_item(gb_list *found, uint32_t shard, gb_node item, gb_error *err)
{
    gb_layout layout;
    GB_TRY(read_slice(gb_field(item, "slice"), &layout, err));
    found_object *object = gb_list_find(found, &layout.object, gb_compare_id);
    if (!object) {
        if (found->count >= 2 * (size_t)GB_MAX_OBJECTS || layout.object >> 52)
            return gb_fail(err, GB_LIMIT_EXCEEDED, "no cluster has object %" PRIu64, layout.object);
        object = gb_alloc(1, sizeof *object);
        *object = (found_object){layout.object, .label = gb_msg_new()};
        gb_list_insert_sorted(found, object, gb_compare_id, object);
    }
    /* As in a move, shard 0 has the say where the parts of a table differ. */
    if (layout.version + (shard == 0) > object->layout.version) {
        gb_msg_destroy(&object->slice);
        object->slice = gb_msg_from(gb_field(item, "slice"));
        object->layout = layout;
    }
    object->held[shard] = true;
    return gb_has(item, "label") ? add_label(object, gb_field(item, "label"), err) : GB_OK;
}

gb_status survey_add(gb_list *found, uint32_t shard, gb_node page, gb_error *err)
{
    gb_reader in = gb_read(page, err);
    const gb_node items = gb_need_list(&in, "objects");
    for (size_t i = 0; i < gb_length(items); i++)
        GB_TRY(add_item(found, shard, gb_item(items, i), err));
    return in.status;
}

static void destroy_object(void *item)
{
    gb_msg_destroy(&((found_object *)item)->slice);
    gb_msg_destroy(&((found_object *)item)->label);
    free(item);
}

void survey_release(gb_list *found)
{
    gb_list_clear(found, destroy_object);
}

static bool is_unfinished(const found_object *object, const bool *trusted)
{
    for (uint32_t part = 0; part < object->layout.part_count; part++)
        if (trusted[object->layout.shards[part]] && !object->held[object->layout.shards[part]])
            return true;
    return false;
}

static int newest_first(const void *left, const void *right)
{
    const found_object *a = *(found_object *const *)left, *b = *(found_object *const *)right;
    return a->revision != b->revision ? gb_compare_id(&b->revision, &a->revision)
                                      : gb_compare_id(&b->id, &a->id);
}

static int compare_text(const void *key, const void *item)
{
    return strcmp(key, item);
}

/* `taken` is a sorted list of names. */
static bool is_free(const merger_state *merger, const gb_list *taken, const char *name)
{
    const catalog_entry *holder = catalog_find(merger, name);
    return !gb_list_find(taken, name, compare_text) && (!holder || holder->layout);
}

static char *choose_name(const merger_state *merger, const gb_list *taken, uint64_t id,
                         const char *wanted, bool unfinished)
{
    if (wanted && !unfinished && is_free(merger, taken, wanted))
        return gb_strdup(wanted);
    char *name = unfinished ? gb_format(".unfinished-%" PRIu64, id) : labels_fallback_name(id);
    for (size_t n = 2; !is_free(merger, taken, name); n++) {
        free(name);
        name = gb_format("unnamed-%" PRIu64 "-%zu", id, n);
    }
    if (unfinished)
        gb_log(GB_LOG_WARNING,
               "'%s' was being created or dropped; 'gradbus drop %s' frees the rest",
               wanted ? wanted : name, name);
    else if (wanted)
        gb_log(GB_LOG_WARNING, "another object has taken the name '%s'; the older is '%s'", wanted,
               name);
    else
        gb_log(GB_LOG_WARNING, "no shard has the name of object %" PRIu64 "; it is '%s'", id, name);
    return name;
}

/* The shards hear of notes only with a new head, so until then the catalog's are the newer. */
static gb_node newest_notes(const catalog_entry *known, gb_node label)
{
    const gb_node own = gb_field(gb_root(known ? known->metadata : NULL), "notes");
    const gb_node labeled = gb_field(label, "notes"), head = gb_field(labeled, "head");
    return !own.value || (head.value && !gb_node_equal(head, gb_field(own, "head"))) ? labeled
                                                                                     : own;
}

static gb_msg *conclude(const merger_state *merger, const found_object *object, bool unfinished,
                        gb_list *taken)
{
    GB_AUTO_MSG *label = gb_msg_new();
    const catalog_entry *known = catalog_find_id(merger, object->id);
    if (known)
        labels_put(merger, known, gb_root(label));
    gb_put_fields(gb_root(label), gb_root(object->label));
    gb_error checked;
    gb_reader in = gb_read(gb_root(label), &checked);
    char *name = choose_name(merger, taken, object->id, gb_opt_str(&in, "name", NULL), unfinished);
    gb_list_insert_sorted(taken, name, compare_text, name);
    gb_msg *entry = gb_msg_from(gb_root(object->slice));
    relay_copy_fields(gb_root(entry), gb_root(label), FIELDS("settings", "row_names", "block"));
    gb_put_copy(gb_root(entry), "notes", newest_notes(known, gb_root(label)));
    gb_put_str(gb_root(entry), "name", name);
    gb_put_bool(gb_root(entry), "pending", unfinished);
    return entry;
}

gb_list survey_conclude(const merger_state *merger, const gb_list *found, const bool *trusted)
{
    GB_AUTO(gb_free) void **order = gb_alloc(found->count + 1, sizeof *order);
    for (size_t i = 0; i < found->count; i++)
        order[i] = found->items[i];
    qsort(order, found->count, sizeof *order, newest_first);
    gb_list entries = {0}, taken = {0};
    for (size_t i = 0; i < found->count; i++)
        gb_list_append(&entries,
                       conclude(merger, order[i], is_unfinished(order[i], trusted), &taken));
    gb_list_clear(&taken, free);
    return entries;
}

/* What a shard keeps so that a merger which has lost its catalog can rebuild it. A slice knows its
 * own map and settings, and its label has the rest: name, user's settings and row names. */
#include "services/shard/shard.h"

#include "protocol/reader.h"
#include "protocol/wire.h"

enum { PAGE_OBJECTS = 256, PAGE_BYTES = 16 << 20 };

void shard_label(shard_holding *holding, gb_node label)
{
    if (!holding || !gb_is_map(label))
        return;
    GB_AUTO_MSG *merged = holding->label ? GB_MOVE(holding->label) : gb_msg_new();
    gb_put_fields(gb_root(merged), label);
    holding->label = gb_msg_from(gb_root(merged)); /* without the values that were replaced */
}

static shard_holding *holding_of(shard_state *shard, gb_node label, gb_error *err)
{
    gb_reader in = gb_read(label, err);
    return shard_find_holding(shard, gb_need_u64(&in, "object", 0, UINT64_MAX));
}

gb_status shard_label_slices(void *state, gb_call *call, gb_error *err)
{
    GB_TRY(shard_check_from_merger(call, "rename", err));
    gb_reader in = gb_read(call->request, err);
    const gb_node labels = gb_need_list(&in, "labels");
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(labels); i++)
        shard_label(holding_of(state, gb_item(labels, i), err), gb_item(labels, i));
    return GB_OK;
}

void shard_ask_for_labels(const shard_state *shard, gb_node heartbeat)
{
    gb_node ids = {0};
    for (size_t i = 0; i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        if (gb_field_is_true(gb_root(holding->label), "whole"))
            continue;
        if (!ids.value)
            ids = gb_put_list(heartbeat, "unlabeled");
        gb_put_u64(ids, NULL, holding->object);
    }
}

static void describe(const shard_holding *holding, gb_node slice)
{
    gb_put_str(slice, "kind", holding->table ? "table" : "matrix");
    if (!holding->table) {
        gb_layout_write(gb_slice_layout(holding->slice), slice);
        return;
    }
    gb_table_description_write(gb_table_part_settings(holding->table),
                               gb_table_part_layout(holding->table), slice);
    gb_put_u64(slice, "step", gb_table_part_step(holding->table));
}

/* With a `part`, as it will be after the switch. Either may be NULL. */
static gb_msg *item_for(const shard_holding *holding, const moving_part *part)
{
    gb_msg *item = gb_msg_new();
    const gb_node order = gb_root(part ? part->order : NULL);
    const gb_node slice = gb_put_map(gb_root(item), "slice");
    if (holding)
        describe(holding, slice);
    else
        gb_put_fields(slice, order);
    gb_put_fields(slice, gb_field(order, "to"));
    gb_put_copy(gb_root(item), "label",
                holding && holding->label ? gb_root(holding->label) : gb_field(order, "label"));
    return item;
}

/* The first id from this one on, in a list by id, or UINT64_MAX. */
static uint64_t next_id(const gb_list *list, uint64_t from)
{
    const size_t index = gb_list_position(list, &from, gb_compare_id);
    return index < list->count ? *(const uint64_t *)list->items[index] : UINT64_MAX;
}

/* `switched` names a move that other shards have finished, and that this one will have to. */
gb_status shard_inventory(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    uint64_t id = gb_opt_u64(&in, "from", 0, UINT64_MAX, 0);
    const uint64_t switched = gb_opt_u64(&in, "switched", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    const gb_list none = {0}, *parts = switched == shard->move.id ? &shard->move.parts : &none;
    shard_introduce(shard, gb_put_map(call->reply, "registration"));
    const gb_node items = gb_put_list(call->reply, "objects");
    for (size_t bytes = 0;
         (id = GB_MIN(next_id(&shard->holdings, id), next_id(parts, id))) < UINT64_MAX; id++) {
        GB_AUTO_MSG *item =
            item_for(shard_find_holding(shard, id), gb_list_find(parts, &id, gb_compare_id));
        bytes += gb_msg_extent(item).bytes;
        if (gb_length(items) && (gb_length(items) == PAGE_OBJECTS || bytes > PAGE_BYTES)) {
            gb_put_u64(call->reply, "next", id);
            break;
        }
        gb_put_copy(items, NULL, gb_root(item));
    }
    return GB_OK;
}

size_t shard_count_labels(const shard_state *shard)
{
    size_t count = 0;
    for (size_t i = 0; i < shard->holdings.count; i++)
        count += ((shard_holding *)shard->holdings.items[i])->label != NULL;
    return count;
}

void shard_save_labels(const shard_state *shard, gb_sink *sink)
{
    for (size_t i = 0; i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        if (!holding->label)
            continue;
        GB_AUTO_MSG *saved = gb_msg_from(gb_root(holding->label));
        gb_put_u64(gb_root(saved), "object", holding->object);
        sink->message(sink, saved);
    }
}

gb_status shard_load_labels(shard_state *shard, uint64_t count, gb_source *source, gb_error *err)
{
    for (uint64_t i = 0; i < count; i++) {
        GB_AUTO_MSG *saved = NULL;
        GB_TRY(source->message(source, &saved, err));
        shard_holding *holding = holding_of(shard, gb_root(saved), err);
        if (!holding)
            return gb_fail(err, GB_MALFORMED, "a saved label belongs to no slice");
        shard_label(holding, gb_root(saved));
    }
    return GB_OK;
}

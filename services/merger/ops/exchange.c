#include "services/merger/ops/exchange.h"

#include "protocol/exchange.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/relays.h"

static size_t count_on(const gb_layout *layout, uint32_t part, gb_array keys)
{
    size_t count = 0;
    for (size_t i = 0; i < keys.count; i++)
        count += gb_layout_part_of(layout, ((const uint64_t *)keys.data)[i]) == part;
    return count;
}

/* Adds those of the rows whose keys the part holds. There is a row of `width` for each key. */
static void put_share(const gb_layout *layout, uint32_t part, gb_array keys, gb_array rows,
                      size_t width, gb_node item, const char *field)
{
    const size_t bytes = width * gb_dtype_size(rows.dtype);
    char *to = gb_put_new_array(item, field, rows.dtype, count_on(layout, part, keys) * width);
    for (size_t i = 0; i < keys.count; i++)
        if (gb_layout_part_of(layout, ((const uint64_t *)keys.data)[i]) == part)
            to = mempcpy(to, (const char *)rows.data + i * bytes, bytes);
}

/* `asked` is an item of the relay's context. */
static gb_status gather(const relay *done, size_t index, gb_node asked, gb_node reply,
                        gb_error *err)
{
    gb_reader in = gb_read(asked, err);
    const gb_array wanted = gb_need_array(&in, "wanted", GB_UINT64);
    const gb_dtype wire = gb_opt_dtype(&in, "wire", GB_FLOAT32);
    const size_t width = gb_need_u64(&in, "width", 1, UINT32_MAX);
    GB_TRY(in.status);
    const char *next[GB_MAX_SHARDS] = {0};
    for (const relay_leg *leg = done->legs; leg < done->legs + done->leg_count; leg++) {
        in.map = gb_table_item(gb_root(leg->reply), index);
        const gb_array values = gb_need_array(&in, "values", wire);
        GB_TRY(in.status);
        if (values.count != count_on(&done->layout, leg->part, wanted) * width)
            return gb_fail(err, GB_MALFORMED, "shard %u sent too few or too many rows", leg->shard);
        next[leg->part] = values.data;
        gb_put_copy(reply, "round", gb_field(in.map, "round"));
    }
    const size_t bytes = width * gb_dtype_size(wire);
    char *to = gb_put_new_array(reply, "values", wire, wanted.count * width);
    for (size_t i = 0; i < wanted.count; i++) {
        const uint32_t part = gb_layout_part_of(&done->layout, ((const uint64_t *)wanted.data)[i]);
        to = mempcpy(to, next[part], bytes);
        next[part] += bytes;
    }
    return GB_OK;
}

static gb_status finish_exchange(const relay *done, gb_node reply, gb_error *err)
{
    const gb_node context = gb_root(done->context);
    size_t count;
    GB_TRY(relay_write_status(done, err));
    GB_TRY(gb_table_items_count(context, &count, err));
    for (size_t i = 0; i < count; i++) {
        const gb_node item = gb_table_item_add(reply, true);
        if (gb_has(gb_table_item(context, i), "wanted"))
            GB_TRY(gather(done, i, gb_table_item(context, i), item, err));
    }
    return GB_OK;
}

const relay_kind relay_exchange = {"exchange", finish_exchange};

/* Adds one table's share to each leg. `bytes` tallies the rows that are wanted. */
static gb_status scatter(relay *pending, const catalog_entry *entry, gb_node item, uint64_t *bytes,
                         gb_error *err)
{
    gb_exchange exchange;
    GB_TRY(gb_exchange_read(item, entry->table, &exchange, err));
    GB_TRY(gb_table_access_tally(&(gb_table_access){GB_PULL, .count = exchange.wanted.count},
                                 gb_runs_columns(&exchange.runs), bytes, err));
    const size_t width = gb_wire_elements(exchange.wire, &exchange.runs, 1);
    const gb_layout *layout = &pending->layout;
    for (uint32_t part = 0; part < pending->leg_count; part++) {
        const gb_node share = gb_table_item_add(gb_root(pending->legs[part].request), true);
        gb_put_u64(share, "object", entry->id);
        gb_put_u64(share, "map_version", entry->layout->version);
        relay_copy_fields(share, item, FIELDS("wire", "runs", "round", "more"));
        if (exchange.pulls)
            put_share(layout, part, exchange.wanted, exchange.wanted, 1, share, "wanted");
        if (!exchange.pushes)
            continue;
        put_share(layout, part, exchange.keys, exchange.keys, 1, share, "keys");
        put_share(layout, part, exchange.keys, exchange.changes, width, share, "changes");
    }
    const gb_node asked = gb_table_item_add(gb_root(pending->context), true);
    relay_copy_fields(asked, item, FIELDS("wanted", "wire"));
    gb_put_u64(asked, "width", width);
    return GB_OK;
}

gb_status op_exchange(void *state, gb_call *call, gb_error *err)
{
    GB_AUTO(relay_destroy) relay *pending = NULL;
    size_t count;
    uint64_t bytes = 0;
    GB_TRY(gb_table_items_count(call->request, &count, err));
    for (size_t i = 0; i == 0 || i < count; i++) {
        const gb_node item = gb_table_item(call->request, i);
        catalog_entry *entry;
        GB_TRY(catalog_need_kind(state, "table", item, &entry, err));
        if (!pending)
            pending = relay_to_all(state, &relay_exchange, entry->layout, call,
                                   gb_exchange_pushes(NULL, call->request), call->op);
        GB_TRY(scatter(pending, entry, item, &bytes, err));
    }
    pending->bytes = bytes;
    return relays_start_checked(GB_MOVE(pending), err);
}

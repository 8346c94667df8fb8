#include "services/merger/ops/matrices.h"

#include "protocol/cells.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/relays.h"

static gb_status finish_get(const relay *done, gb_node reply, gb_error *err)
{
    gb_cells cells;
    GB_TRY(relay_status(done, err));
    GB_TRY(gb_cells_read(gb_root(done->context), &done->layout.shape, &cells, NULL, err));
    GB_AUTO(gb_split_destroy) gb_split *split = gb_split_new(&cells, &done->layout);
    void *values = gb_put_new_array(reply, "values", done->layout.shape.dtype,
                                    cells.row_count * cells.col_count);
    for (size_t i = 0; i < done->leg_count; i++)
        GB_TRY(
            gb_split_gather(split, done->legs[i].part, gb_root(done->legs[i].reply), values, err));
    return GB_OK;
}

static const relay_kind relay_get = {"get", finish_get};

gb_status op_access_cells(void *state, gb_call *call, gb_error *err)
{
    const bool writes = strcmp(call->op, "get") != 0;
    catalog_entry *entry;
    gb_cells cells;
    gb_array values = {0};
    GB_TRY(catalog_need_kind(state, "matrix", call->request, &entry, err));
    const gb_layout *layout = entry->layout;
    GB_TRY(gb_cells_read(call->request, &layout->shape, &cells, writes ? &values : NULL, err));
    GB_AUTO(gb_split_destroy) gb_split *split = gb_split_new(&cells, layout);
    GB_AUTO(relay_destroy)
    relay *pending = relay_new(state, writes ? &relay_plain : &relay_get, layout, call, writes);
    if (!writes)
        relay_copy_fields(gb_root(pending->context), call->request,
                          FIELDS("rows", "cols", "start", "count"));
    for (uint32_t part = 0; part < layout->part_count; part++)
        if (gb_split_touches(split, part))
            gb_split_scatter(split, part, values.data, relay_add_leg(pending, part, call->op));
    if (!writes)
        pending->bytes = cells.row_count * cells.col_count * gb_dtype_size(layout->shape.dtype);
    GB_TRY(relay_pass_abandoned(pending, call->request, err));
    return relays_start_checked(GB_MOVE(pending), err);
}

/* A script pages through one part after another, so its cursor is a part and that shard's cursor.
 */
static gb_status finish_page(const relay *done, gb_node reply, gb_error *err)
{
    GB_TRY(relay_status(done, err));
    const gb_node page = gb_root(done->legs[0].reply);
    relay_copy_fields(reply, page, FIELDS("cols", "keys", "values", "default", "state", "ages"));
    const uint32_t part = done->legs[0].part + !gb_has(page, "cursor");
    if (part < done->layout.part_count) {
        const gb_node cursor = gb_put_map(reply, "cursor");
        gb_put_u64(cursor, "part", part);
        if (done->layout.version > 1)
            gb_put_u64(cursor, "version", done->layout.version);
        gb_put_copy(cursor, "at", gb_field(page, "cursor"));
    }
    return GB_OK;
}

static const relay_kind relay_page = {"page", finish_page};

gb_status op_page(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    const char *kind = strcmp(call->op, "scan") == 0 ? "table" : "matrix";
    GB_TRY(catalog_need_kind(state, kind, call->request, &entry, err));
    const gb_layout *layout = entry->layout;
    gb_reader in = gb_read(call->request, err);
    in.map = gb_opt_map(&in, "cursor");
    if (in.map.value && gb_opt_u64(&in, "version", 1, UINT64_MAX, 1) != layout->version) {
        /* A scan may give a key again, so it can start over. An entry must come only once. */
        if (!entry->table)
            return gb_fail(err, GB_OUT_OF_RANGE,
                           "the cluster was resharded since that cursor; read the row again");
        in.map = (gb_node){0};
    }
    const uint32_t part = (uint32_t)gb_opt_u64(&in, "part", 0, layout->part_count - 1, 0);
    GB_TRY(in.status);
    relay *pending = relay_new(state, &relay_page, layout, call, false);
    const gb_node request = relay_add_leg(pending, part, call->op);
    relay_copy_fields(request, call->request, FIELDS("row", "limit", "state"));
    gb_put_copy(request, "cursor", gb_field(in.map, "at"));
    return relays_start_checked(pending, err);
}

gb_status op_await_changes(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    if (entry->layout)
        relays_start(relay_to_all(state, &relay_plain, entry->layout, call, false, "hello"));
    return GB_OK;
}

/* The parts of matrices and tables that a shard holds: making, finding and dropping them. */
#include "services/shard/shard.h"

#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

gb_status shard_check_from_merger(const gb_call *call, const char *what, gb_error *err)
{
    /* A restore has the shard to itself, which shard_check_addressee has made sure of. */
    if (call->ticket.session != GB_MERGER_SESSION && !gb_has(call->request, "restore"))
        return gb_fail(err, GB_UNSUPPORTED, "send '%s' to the merger, not to a shard", what);
    return GB_OK;
}

bool shard_is_blank(void *state)
{
    return ((shard_state *)state)->holdings.count == 0;
}

shard_holding *shard_find_holding(shard_state *shard, uint64_t object)
{
    return gb_list_find(&shard->holdings, &object, gb_compare_id);
}

static const gb_layout *layout_of(const shard_holding *holding)
{
    return holding->table ? gb_table_part_layout(holding->table) : gb_slice_layout(holding->slice);
}

static bool is_costly(const gb_table_settings *table)
{
    enum { WIDE = 512 };
    return table->dim > WIDE || table->max_age || table->max_keys;
}

void shard_hold(shard_state *shard, shard_holding made)
{
    shard_holding *holding = gb_alloc(1, sizeof *holding);
    *holding = made;
    holding->object = layout_of(holding)->object;
    if (holding->table)
        shard->has_costly_table |= is_costly(gb_table_part_settings(holding->table));
    gb_list_insert_sorted(&shard->holdings, holding, gb_compare_id, holding);
}

void shard_holding_destroy(void *holding)
{
    gb_slice_destroy(&((shard_holding *)holding)->slice);
    gb_table_part_destroy(&((shard_holding *)holding)->table);
    gb_msg_destroy(&((shard_holding *)holding)->label);
    free(holding);
}

static gb_status need_holding(shard_state *shard, gb_node request, bool table,
                              const shard_holding **found, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    const uint64_t version = gb_opt_u64(&in, "map_version", 1, UINT64_MAX, 0);
    GB_TRY(in.status);
    const shard_holding *holding = *found = shard_find_holding(shard, object);
    /* Only the merger knows whether it was dropped. Its commands always go by the right map. */
    const gb_node root = gb_root(request.msg);
    const bool is_command = gb_field_is_true(root, "relayed") && gb_has(root, "seq");
    if (!holding && version && (shard->move.shards || shard->move.spare) && !is_command)
        return gb_fail(err, GB_MOVED,
                       "object %" PRIu64 " has left shard %u, or was dropped; look it up again",
                       object, shard->id);
    if (!holding)
        return gb_fail(err, GB_NOT_FOUND, "shard %u has no object %" PRIu64 "; was it dropped?",
                       shard->id, object);
    if (table != (holding->table != NULL))
        return gb_fail(err, GB_INVALID_ARGUMENT, "object %" PRIu64 " is not a %s", object,
                       table ? "table" : "matrix");
    if (version && version < layout_of(holding)->version)
        return gb_fail(err, GB_MOVED,
                       "the cluster was resharded, and object %" PRIu64 " has map version %" PRIu64
                       "; look it up again",
                       object, layout_of(holding)->version);
    if (version && version != layout_of(holding)->version)
        return gb_fail(err, GB_STALE_MAP, "object %" PRIu64 " has map version %" PRIu64, object,
                       layout_of(holding)->version);
    return GB_OK;
}

gb_status shard_find_slice(shard_state *shard, gb_node request, gb_slice **slice, gb_error *err)
{
    const shard_holding *holding;
    GB_TRY(need_holding(shard, request, false, &holding, err));
    *slice = holding->slice;
    return GB_OK;
}

gb_status shard_find_table(shard_state *shard, gb_node request, gb_table_part **table,
                           gb_error *err)
{
    const shard_holding *holding;
    GB_TRY(need_holding(shard, request, true, &holding, err));
    *table = holding->table;
    return GB_OK;
}

gb_status shard_answer_repeat(gb_status status, gb_call *call)
{
    if (status != GB_MOVED)
        return status;
    gb_put_bool(call->reply, "moved", true);
    return GB_OK;
}

gb_status shard_create_slice(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_layout layout;
    const bool table = gb_field_is_str(call->request, "kind", "table");
    GB_TRY(shard_check_from_merger(call, table ? "create_table" : "create_matrix", err));
    GB_TRY(table ? gb_layout_read_map(call->request, &GB_TABLE_SHAPE, &layout, err)
                 : gb_layout_read(call->request, &layout, err));
    const int part = gb_layout_part_on(&layout, shard->id);
    if (part < 0 || shard_find_holding(shard, layout.object))
        return gb_fail(err, GB_INVALID_ARGUMENT, "object %" PRIu64 " has no new part for shard %u",
                       layout.object, shard->id);
    shard_holding made = {0};
    GB_TRY(table ? gb_table_part_new(call->request, shard->id, &made.table, err)
                 : gb_slice_new(&layout, (uint32_t)part, &made.slice, err));
    shard_label(&made, gb_field(call->request, "label"));
    if (table && call->legacy)
        gb_table_part_make_legacy(made.table);
    shard_hold(shard, made);
    return GB_OK;
}

gb_status shard_drop_slice(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    GB_TRY(shard_check_from_merger(call, "drop", err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t object = gb_need_u64(&in, "object", 0, UINT64_MAX);
    GB_TRY(in.status);
    shard_forget_move_of(shard, object);
    shard_holding *holding = shard_find_holding(shard, object);
    if (holding) {
        gb_list_remove(&shard->holdings, holding);
        shard_holding_destroy(holding);
    }
    return GB_OK;
}

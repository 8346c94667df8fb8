/* Refusing a change for lack of memory before it is journaled, or applied on any shard. */
#include "services/shard/shard.h"

#include "matrix/export.h"
#include "matrix/pages.h"
#include "protocol/reader.h"
#include "protocol/wire.h"

/* Any other fault is left for the change itself to find. */
static gb_status only_memory(const shard_state *shard, gb_status status, gb_error *err)
{
    return status == GB_OUT_OF_MEMORY ? gb_explain(err, "shard %u", shard->id) : GB_OK;
}

static gb_status estimate(shard_state *shard, gb_slice *slice, const char *op, gb_node request,
                          gb_error *err)
{
    if (strcmp(op, "load_rows") == 0)
        return gb_slice_import_rows(slice, request, err);
    GB_AUTO_MSG *unused = gb_msg_new();
    if (strcmp(op, "psf_write") == 0)
        return gb_psf_run(shard->functions, slice, request, gb_root(unused), err);
    gb_cells cells;
    gb_array values;
    GB_TRY(gb_cells_read(request, &gb_slice_layout(slice)->shape, &cells, &values, err));
    return gb_slice_write(slice, GB_WRITE_SET, &cells, values.data, err);
}

/* An estimate looks up every key, which is wasted while memory is plenty. A write adds no more than
 * a multiple of its own size, and a function of a few rows no more than a multiple of all rows. */
static bool is_surely_room(const char *op, gb_node request)
{
    enum { MOST_GROWTH = 64 };
    const bool is_psf = strcmp(op, "psf_write") == 0;
    if (is_psf && gb_length(gb_item(gb_field(request, "args"), 0)) > 0)
        return false;
    const uint64_t grown_from = is_psf ? gb_pages_used() : gb_msg_extent(request.msg).bytes;
    return gb_pages_spare() > gb_pages_used() + MOST_GROWTH * grown_from;
}

static gb_status check_slice(shard_state *shard, gb_slice *slice, const char *op, gb_node request,
                             gb_error *err)
{
    if (!gb_slice_layout(slice)->shape.sparse || is_surely_room(op, request))
        return GB_OK;
    size_t needed = 0;
    gb_slice_rehearse(slice, &needed);
    const gb_status status = estimate(shard, slice, op, request, err);
    gb_slice_rehearse(slice, NULL);
    return status == GB_OK ? gb_pages_check(needed, err) : status;
}

static gb_status add_table_growth(shard_state *shard, gb_node request, bool pulls, bool exactly,
                                  size_t *needed, gb_error *err)
{
    size_t count;
    GB_TRY(gb_table_items_count(request, &count, err));
    for (size_t i = 0; i < count; i++) {
        gb_reader in = gb_read(gb_table_item(request, i), err);
        if (pulls && !gb_bool(in.map, "create"))
            continue;
        gb_table_part *table;
        GB_TRY(shard_find_table(shard, in.map, &table, err));
        const gb_array keys = gb_need_array(&in, "keys", GB_UINT64);
        GB_TRY(in.status);
        *needed += gb_table_part_growth(table, exactly ? keys.data : NULL, keys.count);
    }
    return GB_OK;
}

static gb_status check_tables(shard_state *shard, bool pulls, gb_node request, gb_error *err)
{
    size_t most = 0;
    size_t needed = 0;
    GB_TRY(add_table_growth(shard, request, pulls, false, &most, err));
    if (most > gb_pages_spare())
        GB_TRY(add_table_growth(shard, request, pulls, true, &needed, err));
    return gb_pages_check(needed, err);
}

static gb_status check_growth(shard_state *shard, const char *op, gb_node request, gb_error *err)
{
    const bool pulls = strcmp(op, "pull") == 0;
    if (pulls || strcmp(op, "push") == 0 || strcmp(op, "set_keys") == 0)
        return check_tables(shard, pulls, request, err);
    gb_slice *slice;
    GB_TRY(shard_find_slice(shard, request, &slice, err));
    return check_slice(shard, slice, op, request, err);
}

gb_status shard_rehearse(void *state, gb_call *call, gb_error *err)
{
    const char *op = gb_str(call->request, "change");
    return only_memory(state, check_growth(state, op, call->request, err), err);
}

static bool was_promised(const gb_call *call)
{
    return call->ticket.session == GB_MERGER_SESSION && gb_bool(call->request, "rehearsed");
}

bool shard_begin_overdraft(const gb_call *call)
{
    const bool enforced = gb_pages_enforce_limit(false);
    gb_pages_enforce_limit(enforced && !was_promised(call));
    return enforced;
}

void shard_end_overdraft(const bool *enforced)
{
    gb_pages_enforce_limit(*enforced);
}

gb_status shard_admit_growth(void *state, gb_call *call, gb_error *err)
{
    const char *op = gb_str(call->request, "op");
    if (was_promised(call))
        return GB_OK;
    return only_memory(state, check_growth(state, op, call->request, err), err);
}

gb_status shard_admit_slice(void *state, gb_call *call, gb_error *err)
{
    const shard_state *shard = state;
    gb_layout layout;
    if (gb_layout_read(call->request, &layout, err) != GB_OK)
        return GB_OK;
    const int part = gb_layout_part_on(&layout, shard->id);
    if (part < 0)
        return GB_OK;
    return only_memory(shard, gb_pages_check(gb_slice_footprint(&layout, (uint32_t)part), err),
                       err);
}

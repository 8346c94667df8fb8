/* A shard's operations on matrices. */
#include "services/shard/shard.h"

#include "engine/export.h"
#include "protocol/reader.h"

static gb_status find_cells(shard_state *shard, gb_node request, gb_slice **slice, gb_cells *cells,
                            gb_array *values, gb_error *err)
{
    GB_TRY(shard_find_slice(shard, request, slice, err));
    const gb_layout *layout = gb_slice_layout(*slice);
    GB_TRY(gb_cells_read(request, &layout->shape, cells, values, err));
    return gb_cells_check_part(cells, layout, gb_slice_part(*slice), err);
}

gb_status shard_get_cells(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    gb_cells cells;
    GB_TRY(find_cells(state, call->request, &slice, &cells, NULL, err));
    const size_t count = cells.row_count * cells.col_count;
    void *values =
        gb_put_new_array(call->reply, "values", gb_slice_layout(slice)->shape.dtype, count);
    if (count)
        gb_slice_get(slice, &cells, values);
    return GB_OK;
}

gb_status shard_get_entries(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    GB_TRY(shard_find_slice(state, call->request, &slice, err));
    return gb_slice_entries(slice, call->request, call->reply, err);
}

gb_status shard_get_defaults(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    GB_TRY(shard_find_slice(state, call->request, &slice, err));
    return gb_slice_export_defaults(slice, call->request, call->reply, err);
}

static gb_status write_cells(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    gb_cells cells;
    gb_array values;
    GB_TRY(find_cells(state, call->request, &slice, &cells, &values, err));
    const gb_write how = gb_write_from_name(call->op);
    return values.count ? gb_slice_write(slice, how, &cells, values.data, err) : GB_OK;
}

gb_status shard_write_cells(void *state, gb_call *call, gb_error *err)
{
    return shard_run_change(state, write_cells, call, err);
}

static gb_status run_psf(shard_state *shard, gb_call *call, bool may_write, gb_error *err)
{
    gb_slice *slice;
    GB_TRY(shard_find_slice(shard, call->request, &slice, err));
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_str(&in, "function");
    GB_TRY(in.status);
    const gb_signature *signature = gb_psf_table_find(shard->functions, name);
    if (signature && (bool)(signature->flags & GB_PSF_WRITES) != may_write)
        return gb_fail(err, GB_INVALID_ARGUMENT, "on a shard, '%s' is run by the operation '%s'",
                       name, may_write ? "psf_read" : "psf_write");
    if (signature && may_write && !(signature->flags & GB_PSF_DIRECT))
        GB_TRY(shard_check_from_merger(call, name, err));
    GB_TRY(gb_psf_run(shard->functions, slice, call->request, call->legacy, call->reply, err));
    if (may_write)
        shard_check_function(shard, call, slice);
    return GB_OK;
}

gb_status shard_psf_read(void *state, gb_call *call, gb_error *err)
{
    return run_psf(state, call, false, err);
}

/* Keeps a name that was never known out of the journal, where it would pass for a lost plugin. */
gb_status shard_admit_function(void *state, gb_call *call, gb_error *err)
{
    const shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_str(&in, "function");
    GB_TRY(in.status);
    if (!gb_psf_table_find(shard->functions, name))
        return gb_fail(err, GB_UNKNOWN_FUNCTION, "shard %u has no function '%.200s'", shard->id,
                       name);
    return shard_admit_growth(state, call, err);
}

static gb_status psf_write(void *state, gb_call *call, gb_error *err)
{
    return run_psf(state, call, true, err);
}

gb_status shard_psf_write(void *state, gb_call *call, gb_error *err)
{
    return shard_run_change(state, psf_write, call, err);
}

gb_status shard_load_rows(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    GB_TRY(shard_find_slice(state, call->request, &slice, err));
    return gb_slice_import_rows(slice, call->request, err);
}

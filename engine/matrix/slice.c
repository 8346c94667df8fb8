#include "engine/matrix/slice.h"

#include "engine/matrix/slice_private.h"
#include "protocol/reader.h"

#include <inttypes.h>

enum { SAVED_FORMAT = 1 };

gb_status gb_slice_new(const gb_layout *layout, uint32_t part, gb_slice **slice, gb_error *err)
{
    GB_AUTO(gb_slice_destroy) gb_slice *made = gb_alloc(1, sizeof *made);
    made->layout = *layout;
    made->part = part;
    made->isa = gb_cpu_isa();
    made->kernels = gb_kernels_for(made->isa, layout->shape.dtype);
    if (layout->shape.sparse)
        gb_sparse_init(&made->sparse, &made->layout, part);
    else
        GB_TRY(gb_dense_init(&made->dense, layout, part, err));
    *slice = GB_MOVE(made);
    return GB_OK;
}

void gb_slice_destroy(gb_slice **slicep)
{
    if (*slicep && gb_slice_is_sparse(*slicep))
        gb_sparse_release(&(*slicep)->sparse);
    else if (*slicep)
        gb_dense_release(&(*slicep)->dense);
    gb_free(slicep);
}

bool gb_slice_discard_some(gb_slice *slice, size_t *done)
{
    enum { BYTES_AT_ONCE = 128 << 20, ROWS_AT_ONCE = 1 << 16 };
    if (!gb_slice_is_sparse(slice)) {
        if (gb_dense_size(&slice->dense).bytes - *done <= BYTES_AT_ONCE)
            return true;
        gb_pages_discard(slice->dense.base + *done, BYTES_AT_ONCE);
        *done += BYTES_AT_ONCE;
        return false;
    }
    const gb_index *rows = &slice->sparse.rows;
    for (size_t bytes = 0; *done < rows->count && bytes < BYTES_AT_ONCE; ++*done) {
        gb_index *entries = &((gb_sparse_row *)gb_index_value(rows, *done))->entries;
        bytes += gb_index_bytes(entries) + BYTES_AT_ONCE / ROWS_AT_ONCE;
        gb_index_clear(entries);
    }
    return *done == rows->count;
}

size_t gb_slice_footprint(const gb_layout *layout, uint32_t part)
{
    return layout->shape.sparse ? 0 : gb_dense_footprint(layout, part);
}

void gb_slice_dry_run(gb_slice *slice, size_t *needed)
{
    slice->sparse.dry_run_bytes = needed;
}

size_t gb_slice_growth(const gb_slice *slice, const gb_cells *cells, size_t *missing)
{
    *missing = 0;
    for (size_t i = 0; i < cells->row_count; i++)
        *missing += gb_index_missing(&gb_sparse_peek(&slice->sparse, cells->rows[i])->entries,
                                     cells->cols, cells->col_count);
    return *missing ? gb_sparse_growth(&slice->sparse, cells) : 0;
}

const gb_layout *gb_slice_layout(const gb_slice *slice)
{
    return &slice->layout;
}

uint32_t gb_slice_part(const gb_slice *slice)
{
    return slice->part;
}

void gb_slice_get(const gb_slice *slice, const gb_cells *cells, void *values)
{
    if (gb_slice_is_sparse(slice))
        gb_sparse_get(&slice->sparse, cells, values);
    else
        gb_dense_get(&slice->dense, cells, values);
}

gb_status gb_slice_write(gb_slice *slice, gb_write how, const gb_cells *cells, const void *values,
                         gb_error *err)
{
    static const gb_map_op ops[] = {[GB_WRITE_SET] = GB_MAP_COPY,
                                    [GB_WRITE_INCREMENT] = GB_MAP_ADD,
                                    [GB_WRITE_MAX] = GB_MAP_MAX,
                                    [GB_WRITE_MIN] = GB_MAP_MIN};
    if (gb_slice_is_sparse(slice))
        GB_TRY(gb_sparse_write(&slice->sparse, ops[how], cells, values, err));
    else
        gb_dense_write(&slice->dense, ops[how], cells, values);
    if (gb_slice_is_watched(slice))
        slice->watcher->cells(slice->watcher->context, cells);
    return GB_OK;
}

gb_status gb_slice_entries(const gb_slice *slice, gb_node request, gb_node reply, gb_error *err)
{
    if (!gb_slice_is_sparse(slice))
        return gb_fail(err, GB_UNSUPPORTED, "a dense matrix has no entries; read it with get");
    return gb_sparse_entries(&slice->sparse, request, reply, err);
}

gb_part_size gb_slice_size(const gb_slice *slice)
{
    return gb_slice_is_sparse(slice) ? gb_sparse_size(&slice->sparse)
                                     : gb_dense_size(&slice->dense);
}

void gb_slice_report(const gb_slice *slice, gb_node map)
{
    const gb_part_size size = gb_slice_size(slice);
    gb_put_u64(map, "bytes", size.bytes);
    if (gb_slice_is_sparse(slice))
        gb_put_u64(map, "entries", size.entries);
    else
        gb_dense_report(&slice->dense, map);
}

void gb_slice_save(const gb_slice *slice, gb_sink *sink)
{
    GB_AUTO_MSG *header = gb_msg_new();
    gb_put_u64(gb_root(header), "format", SAVED_FORMAT);
    gb_put_u64(gb_root(header), "part", slice->part);
    gb_layout_write(&slice->layout, gb_root(header));
    sink->message(sink, header);
    if (gb_slice_is_sparse(slice))
        gb_sparse_save(&slice->sparse, sink);
    else
        gb_dense_save(&slice->dense, sink);
}

gb_status gb_slice_load(gb_source *source, gb_slice **slice, gb_error *err)
{
    GB_AUTO_MSG *header = NULL;
    GB_TRY(source->message(source, &header, err));
    gb_reader in = gb_read(gb_root(header), err);
    const uint64_t format = gb_need_u64(&in, "format", 0, UINT64_MAX);
    GB_TRY(in.status);
    if (format != SAVED_FORMAT)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "a matrix was saved in format %" PRIu64 ", and this version reads %d",
                       format, SAVED_FORMAT);
    gb_layout layout;
    GB_TRY(gb_layout_read(gb_root(header), &layout, err));
    const uint32_t part = (uint32_t)gb_need_u64(&in, "part", 0, layout.part_count - 1);
    GB_TRY(in.status);
    GB_AUTO(gb_slice_destroy) gb_slice *made = NULL;
    GB_TRY(gb_slice_new(&layout, part, &made, err));
    GB_TRY(layout.shape.sparse ? gb_sparse_load(&made->sparse, source, err)
                               : gb_dense_load(&made->dense, source, err));
    *slice = GB_MOVE(made);
    return GB_OK;
}

#include "engine/matrix/row_batch.h"

#include "protocol/cells.h"
#include "protocol/reader.h"

gb_status gb_row_batch_read(gb_node map, const gb_shape *shape, gb_row_batch *batch, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_array fallback = gb_need_array(&in, "default", shape->dtype);
    const gb_array rows = gb_need_array(&in, "rows", GB_UINT64);
    const gb_array defaults = gb_need_array(&in, "defaults", shape->dtype);
    const gb_array counts = gb_need_array(&in, "counts", GB_UINT64);
    const gb_array cols = gb_need_array(&in, "cols", GB_UINT64);
    const gb_array values = gb_need_array(&in, "values", shape->dtype);
    GB_TRY(in.status);
    if (rows.count > GB_ROW_BATCH_MOST || cols.count > GB_ROW_BATCH_MOST)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "a batch is over the limit of %d rows or entries",
                       GB_ROW_BATCH_MOST);
    *batch = (gb_row_batch){fallback.data, rows.count, cols.count,    rows.data,
                            counts.data,   cols.data,  defaults.data, values.data};
    gb_wide listed = 0;
    for (size_t i = 0; i < counts.count; i++)
        listed += batch->counts[i];
    if (fallback.count != 1 || defaults.count != rows.count || counts.count != rows.count ||
        listed != cols.count || values.count != cols.count)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the arrays of a batch of rows disagree in size");
    return gb_cells_check(&(gb_cells){batch->rows, rows.count, batch->cols, 0, cols.count}, shape,
                          err);
}

struct gb_row_batcher {
    gb_dtype dtype;
    const void *fallback;
    size_t row_count, entry_count;
    uint64_t rows[GB_ROW_BATCH_MOST], counts[GB_ROW_BATCH_MOST], cols[GB_ROW_BATCH_MOST];
    char defaults[GB_ROW_BATCH_MOST * sizeof(uint64_t)];
    char values[GB_ROW_BATCH_MOST * sizeof(uint64_t)];
};

gb_row_batcher *gb_row_batcher_new(gb_dtype dtype, const void *fallback)
{
    gb_row_batcher *batcher = gb_resize(NULL, 1, sizeof *batcher);
    batcher->dtype = dtype;
    batcher->fallback = fallback;
    batcher->row_count = batcher->entry_count = 0;
    return batcher;
}

size_t gb_row_batcher_room(const gb_row_batcher *batcher)
{
    return batcher->row_count < GB_ROW_BATCH_MOST ? GB_ROW_BATCH_MOST - batcher->entry_count : 0;
}

void gb_row_batcher_add(gb_row_batcher *batcher, uint64_t row, const void *row_default,
                        const uint64_t *cols, const void *values, size_t count)
{
    const size_t size = gb_dtype_size(batcher->dtype);
    if (count == 0 && memcmp(row_default, batcher->fallback, size) == 0)
        return;
    if (batcher->row_count == 0 || batcher->rows[batcher->row_count - 1] != row) {
        memcpy(batcher->defaults + batcher->row_count * size, row_default, size);
        batcher->rows[batcher->row_count] = row;
        batcher->counts[batcher->row_count++] = 0;
    }
    if (count == 0)
        return;
    memcpy(batcher->cols + batcher->entry_count, cols, count * sizeof *cols);
    memcpy(batcher->values + batcher->entry_count * size, values, count * size);
    batcher->counts[batcher->row_count - 1] += count;
    batcher->entry_count += count;
}

void gb_row_batcher_flush(gb_row_batcher *batcher, gb_node map)
{
    const gb_dtype dtype = batcher->dtype;
    gb_put_array(map, "default", (gb_array){dtype, 1, batcher->fallback});
    gb_put_array(map, "rows", (gb_array){GB_UINT64, batcher->row_count, batcher->rows});
    gb_put_array(map, "defaults", (gb_array){dtype, batcher->row_count, batcher->defaults});
    gb_put_array(map, "counts", (gb_array){GB_UINT64, batcher->row_count, batcher->counts});
    gb_put_array(map, "cols", (gb_array){GB_UINT64, batcher->entry_count, batcher->cols});
    gb_put_array(map, "values", (gb_array){dtype, batcher->entry_count, batcher->values});
    batcher->row_count = batcher->entry_count = 0;
}

void gb_row_batch_put_share(const gb_row_batch *batch, const gb_layout *layout, uint32_t part,
                            gb_node map)
{
    const size_t size = gb_dtype_size(layout->shape.dtype);
    GB_AUTO(gb_free)
    gb_row_batcher *batcher = gb_row_batcher_new(layout->shape.dtype, batch->fallback);
    for (size_t i = 0, at = 0; i < batch->row_count; i++) {
        const char *row_default = batch->defaults + i * size;
        gb_row_batcher_add(batcher, batch->rows[i], row_default, NULL, NULL, 0);
        for (const size_t end = at + batch->counts[i]; at < end; at++)
            if (layout->slots[gb_slot_of(batch->cols[at])] == part)
                gb_row_batcher_add(batcher, batch->rows[i], row_default, batch->cols + at,
                                   batch->values + at * size, 1);
    }
    gb_row_batcher_flush(batcher, map);
}

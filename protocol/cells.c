#include "protocol/cells.h"

#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *const write_names[] = {"set", "increment", "max_a", "min_a"};

const char *gb_write_name(gb_write how)
{
    return write_names[how];
}

gb_write gb_write_from_name(const char *op)
{
    gb_write how = GB_WRITE_MIN;
    while (how > GB_WRITE_SET && strcmp(op, write_names[how]) != 0)
        how--;
    return how;
}

gb_status gb_cells_check(const gb_cells *cells, const gb_shape *shape, gb_error *err)
{
    for (size_t i = 0; i < cells->row_count; i++)
        if (cells->rows[i] >= shape->rows)
            return gb_shape_check_row(shape, cells->rows[i], err);
    if (cells->cols) {
        for (size_t i = 0; shape->cols && i < cells->col_count; i++)
            if (cells->cols[i] >= shape->cols)
                return gb_shape_check_col(shape, cells->cols[i], err);
        return GB_OK;
    }
    if (shape->sparse)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a sparse matrix needs a list of 'cols'");
    if (cells->start > shape->cols || cells->col_count > shape->cols - cells->start)
        return gb_shape_check_col(shape, GB_MAX(cells->start, shape->cols), err);
    return GB_OK;
}

gb_status gb_cells_read(gb_node request, const gb_shape *shape, gb_cells *cells, gb_array *values,
                        gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_array rows = gb_need_array(&in, "rows", GB_UINT64);
    *cells = (gb_cells){.rows = rows.data, .row_count = rows.count};
    if (gb_has(request, "cols")) {
        if (gb_has(request, "start") || gb_has(request, "count"))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "give 'cols' or 'start' and 'count', not both");
        const gb_array cols = gb_need_array(&in, "cols", GB_UINT64);
        cells->cols = cols.data;
        cells->col_count = cols.count;
    } else {
        cells->start = gb_opt_u64(&in, "start", 0, shape->cols, 0);
        cells->col_count = gb_opt_u64(&in, "count", 0, UINT64_MAX, shape->cols - cells->start);
    }
    if (values)
        *values = gb_need_array(&in, "values", shape->dtype);
    GB_TRY(in.status);
    GB_TRY(gb_cells_check(cells, shape, err));
    const gb_wide count = (gb_wide)cells->row_count * cells->col_count;
    if (values && values->count != count)
        return gb_fail(err, GB_SHAPE_MISMATCH, "got %zu values for %zu rows of %zu columns",
                       values->count, cells->row_count, cells->col_count);
    if (count > GB_MAX_VALUE_BYTES / gb_dtype_size(shape->dtype))
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "%zu rows of %zu columns are over the limit of %" PRIu64
                       " bytes of values a message",
                       cells->row_count, cells->col_count, GB_MAX_VALUE_BYTES);
    return GB_OK;
}

gb_status gb_cells_check_part(const gb_cells *cells, const gb_layout *layout, uint32_t part,
                              gb_error *err)
{
    /* A range lies in the part if its two ends do. */
    const uint64_t ends[] = {cells->start, cells->start + cells->col_count - 1};
    const uint64_t *cols = cells->cols ? cells->cols : ends;
    const size_t count = cells->cols ? cells->col_count : GB_MIN(cells->col_count, 2);
    for (size_t i = 0; i < count; i++) {
        const uint32_t owner = gb_layout_part_of(layout, cols[i]);
        if (owner != part)
            return gb_fail(err, GB_OUT_OF_RANGE, "column %" PRIu64 " is on shard %u, not shard %u",
                           cols[i], layout->shards[owner], layout->shards[part]);
    }
    return GB_OK;
}

struct gb_split {
    gb_cells cells;
    const gb_layout *layout;
    /* Positions among the cells' columns, grouped by part. NULL if they are grouped as they are. */
    size_t *order;
    size_t first[]; /* where each part's positions start, and where the last one's end */
};

static void group_by_part(gb_split *split)
{
    const gb_cells *cells = &split->cells;
    GB_AUTO(gb_free) uint8_t *parts = gb_resize(NULL, cells->col_count, 1);
    for (size_t i = 0; i < cells->col_count; i++) {
        parts[i] = (uint8_t)gb_layout_part_of(split->layout, cells->cols[i]);
        split->first[parts[i] + 1]++;
    }
    size_t next[GB_MAX_SHARDS] = {0};
    for (uint32_t part = 0; part < split->layout->part_count; part++) {
        next[part] = split->first[part];
        split->first[part + 1] += split->first[part];
    }
    split->order = gb_resize(NULL, cells->col_count, sizeof *split->order);
    for (size_t i = 0; i < cells->col_count; i++)
        split->order[next[parts[i]]++] = i;
}

gb_split *gb_split_new(const gb_cells *cells, const gb_layout *layout)
{
    gb_split *split = gb_alloc(1, sizeof *split + (layout->part_count + 1) * sizeof(size_t));
    split->cells = *cells;
    split->layout = layout;
    if (!cells->cols) {
        for (uint32_t part = 1; part <= layout->part_count; part++)
            if (layout->bounds[part] > cells->start)
                split->first[part] = GB_MIN(layout->bounds[part] - cells->start, cells->col_count);
    } else if (layout->part_count == 1) {
        split->first[1] = cells->col_count;
    } else {
        group_by_part(split);
    }
    return split;
}

void gb_split_destroy(gb_split **splitp)
{
    if (*splitp)
        free((*splitp)->order);
    gb_free(splitp);
}

static size_t width_of(const gb_split *split, uint32_t part)
{
    return split->first[part + 1] - split->first[part];
}

bool gb_split_touches(const gb_split *split, uint32_t part)
{
    return split->cells.row_count > 0 && width_of(split, part) > 0;
}

/* With a constant size, memcpy is a single move. */
static inline void copy_element(void *to, const void *from, size_t size)
{
    if (size == sizeof(uint32_t))
        memcpy(to, from, sizeof(uint32_t));
    else
        memcpy(to, from, sizeof(uint64_t));
}

/* Packs a part's share of one row. */
static void pick(const gb_split *split, uint32_t part, size_t size, const char *row, char *share)
{
    const size_t first = split->first[part];
    if (!split->order)
        memcpy(share, row + first * size, width_of(split, part) * size);
    for (size_t i = 0; split->order && i < width_of(split, part); i++)
        copy_element(share + i * size, row + split->order[first + i] * size, size);
}

static void place(const gb_split *split, uint32_t part, size_t size, const char *share, char *row)
{
    const size_t first = split->first[part];
    if (!split->order)
        memcpy(row + first * size, share, width_of(split, part) * size);
    for (size_t i = 0; split->order && i < width_of(split, part); i++)
        copy_element(row + split->order[first + i] * size, share + i * size, size);
}

void gb_split_scatter(const gb_split *split, uint32_t part, const void *values, gb_node request)
{
    const gb_cells *cells = &split->cells;
    const size_t width = width_of(split, part);
    gb_put_array(request, "rows", (gb_array){GB_UINT64, cells->row_count, cells->rows});
    if (cells->cols) {
        pick(split, part, sizeof *cells->cols, (const char *)cells->cols,
             gb_put_new_array(request, "cols", GB_UINT64, width));
    } else {
        gb_put_u64(request, "start", cells->start + split->first[part]);
        gb_put_u64(request, "count", width);
    }
    if (!values)
        return;
    const gb_dtype dtype = split->layout->shape.dtype;
    const size_t size = gb_dtype_size(dtype);
    char *share = gb_put_new_array(request, "values", dtype, cells->row_count * width);
    for (size_t row = 0; row < cells->row_count; row++)
        pick(split, part, size, (const char *)values + row * cells->col_count * size,
             share + row * width * size);
}

gb_array gb_split_run(const gb_split *split, uint32_t part, const void *values)
{
    const gb_cells *cells = &split->cells;
    const gb_dtype dtype = split->layout->shape.dtype;
    const size_t width = width_of(split, part);
    const bool together = !split->order && (cells->row_count == 1 || width == cells->col_count);
    return (gb_array){dtype, together ? cells->row_count * width : 0,
                      (const char *)values + split->first[part] * gb_dtype_size(dtype)};
}

gb_status gb_split_gather(const gb_split *split, uint32_t part, gb_node reply, void *values,
                          gb_error *err)
{
    const gb_cells *cells = &split->cells;
    const size_t width = width_of(split, part);
    gb_reader in = gb_read(reply, err);
    const gb_array share = gb_need_array(&in, "values", split->layout->shape.dtype);
    GB_TRY(in.status);
    if (share.count != cells->row_count * width)
        return gb_fail(err, GB_MALFORMED, "shard %u sent %zu values for %zu cells",
                       split->layout->shards[part], share.count, cells->row_count * width);
    const size_t size = gb_dtype_size(share.dtype);
    for (size_t row = 0; row < cells->row_count; row++)
        place(split, part, size, (const char *)share.data + row * width * size,
              (char *)values + row * cells->col_count * size);
    return GB_OK;
}

#include "engine/matrix/dense.h"

#include "common/base/pace.h"
#include "engine/memory/packer.h"
#include "engine/memory/prefault.h"
#include "protocol/reader.h"

static size_t padded(size_t bytes)
{
    if (bytes >= GB_CACHE_LINE)
        return (bytes + GB_CACHE_LINE - 1) / GB_CACHE_LINE * GB_CACHE_LINE;
    size_t power = 1;
    while (power < bytes)
        power *= 2;
    return 4 * bytes >= 3 * power ? power : bytes;
}

static size_t value_bytes(const gb_dense *dense)
{
    return dense->rows * dense->stride * dense->size;
}

static size_t mark_words(const gb_dense *dense)
{
    return (dense->rows + 63) / 64;
}

static size_t mark_bytes(const gb_dense *dense)
{
    return GB_ROW_MARKS * mark_words(dense) * sizeof(uint64_t);
}

size_t gb_dense_footprint(const gb_layout *layout, uint32_t part)
{
    const size_t width = layout->bounds[part + 1] - layout->bounds[part];
    return gb_pages_footprint(layout->shape.rows *
                              padded(width * gb_dtype_size(layout->shape.dtype)));
}

gb_status gb_dense_init(gb_dense *dense, const gb_layout *layout, uint32_t part, gb_error *err)
{
    *dense = (gb_dense){.dtype = layout->shape.dtype,
                        .kernels = gb_kernels_for(gb_cpu_isa(), layout->shape.dtype),
                        .size = gb_dtype_size(layout->shape.dtype),
                        .rows = layout->shape.rows,
                        .first = layout->bounds[part],
                        .width = layout->bounds[part + 1] - layout->bounds[part]};
    /* A shape has under 2^63 bytes and padding less than doubles them, so nothing overflows. */
    dense->stride = padded(dense->width * dense->size) / dense->size;
    dense->base = gb_pages_alloc(value_bytes(dense), err);
    return dense->base ? GB_OK : GB_OUT_OF_MEMORY;
}

void gb_dense_release(gb_dense *dense)
{
    gb_pages_free(dense->base, value_bytes(dense));
    gb_pages_free(dense->marks[0], mark_bytes(dense));
}

static void prefault(const gb_dense *dense, const char *start, size_t bytes)
{
    gb_prefault(dense->base, value_bytes(dense), (size_t)(start - dense->base), bytes);
}

void gb_dense_prefault(const gb_dense *dense, uint64_t row, size_t rows)
{
    prefault(dense, gb_dense_row(dense, row), rows * dense->stride * dense->size);
}

gb_status gb_dense_use_marks(gb_dense *dense, gb_error *err)
{
    if (dense->marks[0])
        return GB_OK;
    uint64_t *words = gb_pages_alloc(mark_bytes(dense), err);
    if (!words)
        return GB_OUT_OF_MEMORY;
    for (size_t mark = 0; mark < GB_ROW_MARKS; mark++)
        dense->marks[mark] = words + mark * mark_words(dense);
    return GB_OK;
}

static void *range_start(const gb_dense *dense, const gb_cells *cells, size_t i)
{
    return (char *)gb_dense_row(dense, cells->rows[i]) +
           (cells->start - dense->first) * dense->size;
}

void gb_dense_get(const gb_dense *dense, const gb_cells *cells, void *values)
{
    const size_t bytes = cells->col_count * dense->size;
    for (size_t i = 0; bytes && i < cells->row_count; i++) {
        void *to = (char *)values + i * bytes;
        if (!cells->cols)
            gb_copy_paced(to, range_start(dense, cells, i), bytes);
        for (size_t at = 0; cells->cols && at < cells->col_count; at += GB_PACE_WORK) {
            const size_t count = GB_MIN(GB_PACE_WORK, cells->col_count - at);
            gb_pace(count + GB_PACE_LOOKUP);
            dense->kernels->gather((char *)to + at * dense->size,
                                   gb_dense_row(dense, cells->rows[i]), cells->cols + at,
                                   dense->first, count, (gb_element){0});
        }
    }
}

void gb_dense_write(gb_dense *dense, gb_map_op op, const gb_cells *cells, const void *values)
{
    gb_block block = {0};
    for (size_t i = 0; i < cells->row_count; i++) {
        if (!cells->cols && cells->col_count)
            prefault(dense, range_start(dense, cells, i), cells->col_count * dense->size);
        for (size_t at = 0; at < cells->col_count; at += block.count) {
            block.count = GB_MIN(GB_PACE_WORK, cells->col_count - at);
            block.in[0] = (const char *)values + (i * cells->col_count + at) * dense->size;
            gb_pace(block.count + GB_PACE_LOOKUP);
            if (cells->cols) {
                dense->kernels->scatter(op, gb_dense_row(dense, cells->rows[i]), block.in[0],
                                        cells->cols + at, dense->first, block.count);
            } else {
                block.in[1] = block.out[0] =
                    (char *)range_start(dense, cells, i) + at * dense->size;
                dense->kernels->map[op](&block);
            }
        }
    }
}

gb_part_size gb_dense_size(const gb_dense *dense)
{
    return (gb_part_size){value_bytes(dense)};
}

void gb_dense_report(const gb_dense *dense, gb_node map)
{
    static const char *const keys[] = {"input_rows", "output_rows"};
    gb_put_u64(map, "cols", dense->width);
    for (size_t mark = 0; dense->marks[0] && mark < GB_ROW_MARKS; mark++) {
        uint64_t count = 0;
        for (size_t i = 0; i < mark_words(dense); i++)
            count += (uint64_t)__builtin_popcountll(dense->marks[mark][i]);
        gb_put_u64(map, keys[mark], count);
    }
}

/* How many rows lie in memory with no padding between them. */
static size_t rows_per_run(const gb_dense *dense)
{
    return dense->stride == dense->width ? dense->rows : 1;
}

typedef struct {
    bool marks;
} saved_dense;

static const gb_member dense_schema[] = {GB_REQUIRED(saved_dense, marks), {0}};

void gb_dense_save(const gb_dense *dense, gb_sink *sink)
{
    gb_sink_record(sink, dense_schema, &(saved_dense){dense->marks[0] != NULL});
    if (dense->marks[0])
        sink->block(sink, dense->marks[0], mark_bytes(dense));
    gb_packer packer = {sink};
    const size_t run = rows_per_run(dense);
    for (size_t row = 0; row < dense->rows; row += run)
        gb_pack(&packer, gb_dense_row(dense, row), run * dense->width * dense->size);
    gb_packer_finish(&packer);
}

gb_status gb_dense_load(gb_dense *dense, gb_source *source, gb_error *err)
{
    saved_dense saved;
    GB_TRY(gb_source_record(source, dense_schema, &saved, err));
    if (saved.marks) {
        GB_TRY(gb_dense_use_marks(dense, err));
        GB_TRY(source->block(source, dense->marks[0], mark_bytes(dense), err));
    }
    const size_t row_bytes = dense->width * dense->size;
    GB_AUTO(gb_unpacker_release)
    gb_unpacker unpacker = {source, dense->rows * row_bytes, .onto_zeros = true};
    const size_t run = rows_per_run(dense);
    for (size_t row = 0; row < dense->rows; row += run)
        GB_TRY(gb_unpack(&unpacker, gb_dense_row(dense, row), run * row_bytes, err));
    return GB_OK;
}

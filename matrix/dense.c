#include "matrix/dense.h"

#include "matrix/pages.h"
#include "protocol/reader.h"

#include <math.h>

/* Saved values come in blocks of this size, without padding. */
enum { SAVED_BLOCK_BYTES = 1 << 20 };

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

gb_status gb_dense_init(gb_dense *dense, const gb_layout *layout, uint32_t part, gb_error *err)
{
    *dense = (gb_dense){.dtype = layout->shape.dtype,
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

static size_t offset_of(const gb_dense *dense, const gb_cells *cells, size_t i)
{
    return (cells->cols ? cells->cols[i] : cells->start + i) - dense->first;
}

void gb_dense_get(const gb_dense *dense, const gb_cells *cells, void *values)
{
    char *out = values;
    for (size_t r = 0; r < cells->row_count; r++)
        for (size_t i = 0; i < cells->col_count; i++, out += dense->size)
            memcpy(out,
                   (char *)gb_dense_row(dense, cells->rows[r]) +
                       offset_of(dense, cells, i) * dense->size,
                   dense->size);
}

#define WRITE(T, U)                                                                                \
    for (size_t i = 0; i < cells->col_count; i++) {                                                \
        T *t = (T *)row + offset_of(dense, cells, i);                                              \
        const T v = ((const T *)values)[r * cells->col_count + i];                                 \
        if (how == GB_WRITE_INCREMENT)                                                             \
            *t = (T)((U)*t + (U)v);                                                                \
        else if (how == GB_WRITE_SET || isnan((double)v) ||                                        \
                 (how == GB_WRITE_MAX ? v > *t : v < *t))                                          \
            *t = v;                                                                                \
    }

void gb_dense_write(gb_dense *dense, gb_write how, const gb_cells *cells, const void *values)
{
    for (size_t r = 0; r < cells->row_count; r++) {
        void *row = gb_dense_row(dense, cells->rows[r]);
        if (dense->dtype == GB_FLOAT32)
            WRITE(float, float)
        else if (dense->dtype == GB_FLOAT64)
            WRITE(double, double)
        else if (dense->dtype == GB_INT32)
            WRITE(int32_t, uint32_t)
        else
            WRITE(int64_t, uint64_t)
    }
}

void gb_dense_report(const gb_dense *dense, gb_node map)
{
    static const char *const keys[] = {"input_rows", "output_rows"};
    gb_put_u64(map, "bytes", value_bytes(dense));
    gb_put_u64(map, "cols", dense->width);
    for (size_t mark = 0; dense->marks[0] && mark < GB_ROW_MARKS; mark++) {
        uint64_t count = 0;
        for (size_t i = 0; i < mark_words(dense); i++)
            count += (uint64_t)__builtin_popcountll(dense->marks[mark][i]);
        gb_put_u64(map, keys[mark], count);
    }
}

/* Copies between a saved block and its place, `at` bytes into the values without their padding. */
static void exchange(const gb_dense *dense, size_t at, char *block, size_t bytes, bool loading)
{
    const size_t row_bytes = dense->width * dense->size;
    size_t skip = at % row_bytes;
    for (size_t row = at / row_bytes; bytes; row++, skip = 0) {
        char *place = (char *)gb_dense_row(dense, row) + skip;
        const size_t run = GB_MIN(bytes, row_bytes - skip);
        memcpy(loading ? place : block, loading ? block : place, run);
        block += run;
        bytes -= run;
    }
}

void gb_dense_save(const gb_dense *dense, gb_sink *sink)
{
    GB_AUTO_MSG *header = gb_msg_new();
    gb_put_bool(gb_root(header), "marks", dense->marks[0] != NULL);
    sink->message(sink, header);
    if (dense->marks[0])
        sink->block(sink, dense->marks[0], mark_bytes(dense));
    const size_t total = dense->rows * dense->width * dense->size;
    GB_AUTO(gb_free) char *block = gb_resize(NULL, GB_MIN(total, SAVED_BLOCK_BYTES), 1);
    for (size_t at = 0; at < total; at += SAVED_BLOCK_BYTES) {
        const size_t bytes = GB_MIN(total - at, SAVED_BLOCK_BYTES);
        exchange(dense, at, block, bytes, false);
        sink->block(sink, block, bytes);
    }
}

static bool is_zero(const char *block, size_t bytes)
{
    return block[0] == 0 && memcmp(block, block + 1, bytes - 1) == 0;
}

gb_status gb_dense_load(gb_dense *dense, gb_source *source, gb_error *err)
{
    GB_AUTO_MSG *header = NULL;
    GB_TRY(source->message(source, &header, err));
    if (gb_bool(gb_root(header), "marks")) {
        GB_TRY(gb_dense_use_marks(dense, err));
        GB_TRY(source->block(source, dense->marks[0], mark_bytes(dense), err));
    }
    const size_t total = dense->rows * dense->width * dense->size;
    GB_AUTO(gb_free) char *block = gb_resize(NULL, GB_MIN(total, SAVED_BLOCK_BYTES), 1);
    for (size_t at = 0; at < total; at += SAVED_BLOCK_BYTES) {
        const size_t bytes = GB_MIN(total - at, SAVED_BLOCK_BYTES);
        GB_TRY(source->block(source, block, bytes, err));
        /* Pages that were never written stay untouched. */
        if (!is_zero(block, bytes))
            exchange(dense, at, block, bytes, true);
    }
    return GB_OK;
}

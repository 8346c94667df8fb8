#include "engine/digest.h"

#include "common/base/pace.h"
#include "engine/matrix/slice_private.h"
#include "engine/table/table_private.h"

#include <math.h>
#include <xxhash.h>

enum { PIECE_BYTES = 1 << 20, RUN = 1024 };

static uint64_t add_bytes(uint64_t digest, const void *data, size_t size)
{
    enum { BYTES_AT_ONCE = 4 << 20 };
    for (; size > BYTES_AT_ONCE; size -= BYTES_AT_ONCE, data = (const char *)data + BYTES_AT_ONCE) {
        digest = XXH3_64bits_withSeed(data, BYTES_AT_ONCE, digest);
        gb_pace(GB_PACE_WORK);
    }
    return XXH3_64bits_withSeed(size ? data : "", size, digest);
}

static uint64_t add_number(uint64_t digest, uint64_t number)
{
    return add_bytes(digest, &number, sizeof number);
}

static uint64_t add_values(uint64_t digest, gb_dtype dtype, const void *values, size_t count)
{
    const size_t size = gb_dtype_size(dtype);
    if (gb_dtype_is_integer(dtype))
        return add_bytes(digest, values, count * size);
    union {
        float narrow[RUN];
        double wide[RUN];
    } run;
    for (size_t at = 0; at < count; at += RUN) {
        const size_t some = GB_MIN(RUN, count - at);
        gb_pace(some);
        memcpy(&run, (const char *)values + at * size, some * size);
        if (dtype == GB_FLOAT32)
            for (size_t i = 0; i < some; i++)
                run.narrow[i] = isnan(run.narrow[i]) ? NAN : run.narrow[i];
        else
            for (size_t i = 0; i < some; i++)
                run.wide[i] = isnan(run.wide[i]) ? NAN : run.wide[i];
        digest = add_bytes(digest, &run, some * size);
    }
    return digest;
}

static uint64_t add_entries(uint64_t digest, const gb_index *index, gb_dtype dtype, size_t first,
                            size_t count)
{
    digest = add_number(digest, index->count);
    if (!count)
        return digest;
    digest = add_bytes(digest, index->keys + first, count * sizeof *index->keys);
    return add_values(digest, dtype, gb_index_value(index, first),
                      count * index->value_size / gb_dtype_size(dtype));
}

/* The rows are one array, whose padding is always zero. */
static uint64_t digest_dense(const gb_dense *dense, gb_digest_cursor *cursor)
{
    const size_t total = dense->rows * dense->stride;
    const size_t first = GB_MIN(cursor->at, total);
    const size_t count = GB_MIN(total - first, PIECE_BYTES / dense->size);
    *cursor = (gb_digest_cursor){0, first + count < total ? first + count : 0};
    return add_values(0, dense->dtype, dense->base + first * dense->size, count);
}

static uint64_t digest_sparse(const gb_sparse *sparse, gb_digest_cursor *cursor)
{
    enum { ENTRY_BYTES = 2 * sizeof(uint64_t), ROW_COST = 16 /* in entries */ };
    const gb_dtype dtype = sparse->layout->shape.dtype;
    uint64_t digest = add_values(sparse->rows.count, dtype, &sparse->blank.fallback, 1);
    for (size_t left = PIECE_BYTES / ENTRY_BYTES; cursor->row < sparse->rows.count;) {
        if (!left)
            return digest;
        const gb_sparse_row *row = gb_index_value(&sparse->rows, cursor->row);
        const size_t first = GB_MIN(cursor->at, row->entries.count);
        const size_t count = GB_MIN(row->entries.count - first, left);
        digest = add_number(digest, sparse->rows.keys[cursor->row]);
        digest = add_values(digest, dtype, &row->fallback, 1);
        digest = add_entries(digest, &row->entries, dtype, first, count);
        left -= GB_MIN(left, count + ROW_COST);
        *cursor = first + count < row->entries.count
                      ? (gb_digest_cursor){cursor->row, first + count}
                      : (gb_digest_cursor){cursor->row + 1};
    }
    *cursor = (gb_digest_cursor){0};
    return digest;
}

uint64_t gb_slice_digest(const gb_slice *slice, gb_digest_cursor *cursor)
{
    return gb_slice_is_sparse(slice) ? digest_sparse(&slice->sparse, cursor)
                                     : digest_dense(&slice->dense, cursor);
}

uint64_t gb_slice_digest_row(const gb_slice *slice, uint64_t row, uint64_t digest)
{
    const gb_dtype dtype = slice->layout.shape.dtype;
    if (!gb_slice_is_sparse(slice))
        return add_values(digest, dtype, gb_dense_row(&slice->dense, row), slice->dense.width);
    const gb_sparse_row *found = gb_sparse_peek(&slice->sparse, row);
    return add_entries(add_values(digest, dtype, &found->fallback, 1), &found->entries, dtype, 0,
                       found->entries.count);
}

/* The cursor's `row` goes through the keys, and its `at` through the counters of candidates. */
uint64_t gb_table_part_digest(const gb_table_part *table, gb_digest_cursor *cursor)
{
    const gb_index *rows = &table->rows;
    const size_t first = GB_MIN(cursor->row, rows->count);
    const size_t count = GB_MIN(rows->count - first, PIECE_BYTES / (rows->value_size + 8) + 1);
    uint64_t digest = add_number(add_number(0, table->step), table->ages.clock);
    digest = add_entries(digest, rows, GB_FLOAT32, first, count);
    if (count && gb_table_evicts(table))
        digest = add_bytes(digest, table->ages.stamps + first, count * sizeof *table->ages.stamps);
    const size_t at = GB_MIN(cursor->at, table->sightings.bytes);
    const size_t bytes = GB_MIN(table->sightings.bytes - at, PIECE_BYTES);
    if (bytes)
        digest = add_bytes(digest, (const char *)table->sightings.counters + at, bytes);
    const bool is_last = first + count == rows->count && at + bytes == table->sightings.bytes;
    *cursor = is_last ? (gb_digest_cursor){0} : (gb_digest_cursor){first + count, at + bytes};
    return digest;
}

#include "engine/matrix/sparse.h"

#include "common/base/pace.h"
#include "engine/memory/packer.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <malloc.h>

enum { ROWS_A_TRIM = 1 << 16 };

static gb_wide count_cols(const gb_sparse *sparse)
{
    const uint64_t width = sparse->layout->shape.cols;
    const uint64_t runs = width ? width / GB_SLOTS : UINT64_MAX / GB_SLOTS + 1;
    gb_wide cols = 0;
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        cols += sparse->layout->slots[slot] == sparse->part ? runs : 0;
    for (uint64_t col = width - width % GB_SLOTS; col < width; col++)
        cols += gb_sparse_owns(sparse, col);
    return cols;
}

void gb_sparse_init(gb_sparse *sparse, const gb_layout *layout, uint32_t part)
{
    const gb_dtype dtype = layout->shape.dtype;
    *sparse = (gb_sparse){.layout = layout,
                          .part = part,
                          .kernels = gb_kernels_for(gb_cpu_isa(), dtype),
                          .rows.value_size = sizeof(gb_sparse_row),
                          .blank.entries.value_size = (uint32_t)gb_dtype_size(dtype)};
    sparse->cols = count_cols(sparse);
}

static gb_sparse_row *row_at(const gb_sparse *sparse, uint64_t position)
{
    return gb_index_value(&sparse->rows, position);
}

void gb_sparse_release(gb_sparse *sparse)
{
    gb_index old = sparse->rows; /* freeing them may pause */
    sparse->rows = (gb_index){.value_size = old.value_size};
    const size_t rows = old.count;
    for (size_t i = 0; i < rows; i++) {
        gb_pace(GB_PACE_WORK / GB_BATCH);
        gb_index_clear(&((gb_sparse_row *)gb_index_value(&old, i))->entries);
        /* Small rows come from the heap, which would keep their pages. A trim can't pause, and
         * takes time for each row that was freed since the last. */
        if (rows > GB_BATCH && (rows - i) % ROWS_A_TRIM == 1) {
            malloc_trim(0);
            gb_pace(GB_PACE_WORK);
        }
    }
    gb_index_clear(&old);
}

bool gb_sparse_owns(const gb_sparse *sparse, uint64_t col)
{
    return col <= sparse->layout->shape.cols - 1 &&
           sparse->layout->slots[gb_slot_of(col)] == sparse->part;
}

static gb_sparse_row *find_row(const gb_sparse *sparse, uint64_t row)
{
    uint64_t position;
    gb_index_find(&sparse->rows, &row, 1, &position);
    return position == GB_ABSENT ? NULL : row_at(sparse, position);
}

const gb_sparse_row *gb_sparse_peek(const gb_sparse *sparse, uint64_t row)
{
    const gb_sparse_row *found = find_row(sparse, row);
    return found ? found : &sparse->blank;
}

gb_sparse_row *gb_sparse_opened(gb_sparse *sparse, uint64_t row)
{
    return find_row(sparse, row);
}

gb_status gb_sparse_open(gb_sparse *sparse, const uint64_t *rows, size_t count, gb_error *err)
{
    GB_TRY(gb_index_reserve_keys(&sparse->rows, rows, count, err));
    gb_index_add(&sparse->rows, rows, count, &sparse->blank, NULL);
    return GB_OK;
}

size_t gb_sparse_growth(const gb_sparse *sparse, const gb_cells *cells)
{
    size_t bytes = gb_index_growth_by_keys(&sparse->rows, cells->rows, cells->row_count);
    for (size_t i = 0; i < cells->row_count; i++)
        bytes += gb_index_growth_by_keys(&gb_sparse_peek(sparse, cells->rows[i])->entries,
                                         cells->cols, cells->col_count);
    return bytes;
}

static gb_status count_growth(const gb_sparse *sparse, const gb_cells *cells)
{
    *sparse->dry_run_bytes += gb_sparse_growth(sparse, cells);
    return GB_OK;
}

gb_status gb_sparse_fill(gb_sparse *sparse, const uint64_t *rows, size_t count, gb_element value,
                         gb_error *err)
{
    const bool opens = value.bits != sparse->blank.fallback.bits;
    if (sparse->dry_run_bytes)
        return count_growth(sparse, &(gb_cells){rows, opens ? count : 0});
    if (opens)
        GB_TRY(gb_sparse_open(sparse, rows, count, err));
    for (size_t i = 0; i < count; i++) {
        gb_sparse_row *row = find_row(sparse, rows[i]);
        if (row) {
            gb_index_clear(&row->entries);
            row->fallback = value;
        }
    }
    return GB_OK;
}

void gb_sparse_fill_all(gb_sparse *sparse, gb_element value)
{
    if (sparse->dry_run_bytes)
        return;
    sparse->blank.fallback = value;
    gb_pace_whole(true);
    gb_sparse_release(sparse);
}

void gb_sparse_row_get(const gb_sparse *sparse, const gb_sparse_row *row, const uint64_t *cols,
                       size_t count, void *values)
{
    uint64_t positions[GB_BATCH];
    gb_index_find(&row->entries, cols, count, positions);
    sparse->kernels->gather(values, row->entries.values, positions, 0, count, row->fallback);
}

void gb_sparse_get(const gb_sparse *sparse, const gb_cells *cells, void *values)
{
    const size_t size = sparse->blank.entries.value_size;
    for (size_t i = 0; i < cells->row_count; i++) {
        const gb_sparse_row *row = gb_sparse_peek(sparse, cells->rows[i]);
        for (size_t at = 0; at < cells->col_count; at += GB_BATCH)
            gb_sparse_row_get(sparse, row, cells->cols + at,
                              GB_MIN(GB_BATCH, cells->col_count - at),
                              (char *)values + (i * cells->col_count + at) * size);
    }
}

static bool keep_older(void *row, uint64_t position, void *count)
{
    if (position >= *(size_t *)count)
        gb_index_clear(&((gb_sparse_row *)row)->entries);
    return position < *(size_t *)count;
}

static gb_status reserve_cells(gb_sparse *sparse, const gb_cells *cells, gb_error *err)
{
    size_t older = sparse->rows.count;
    gb_status status = gb_sparse_open(sparse, cells->rows, cells->row_count, err);
    for (size_t i = 0; status == GB_OK && i < cells->row_count; i++)
        status = gb_index_reserve_keys(&find_row(sparse, cells->rows[i])->entries, cells->cols,
                                       cells->col_count, err);
    if (status != GB_OK && sparse->rows.count > older) {
        gb_pacer *pacer = gb_pace_with(NULL); /* no row can be found meanwhile */
        gb_index_filter(&sparse->rows, keep_older, &older);
        gb_pace_with(pacer);
    }
    return status;
}

gb_status gb_sparse_write(gb_sparse *sparse, gb_map_op op, const gb_cells *cells,
                          const void *values, gb_error *err)
{
    if (cells->col_count == 0)
        return GB_OK;
    if (sparse->dry_run_bytes)
        return count_growth(sparse, cells);
    GB_TRY(reserve_cells(sparse, cells, err));
    const size_t size = sparse->blank.entries.value_size;
    for (size_t i = 0; i < cells->row_count; i++) {
        gb_sparse_row *row = find_row(sparse, cells->rows[i]);
        for (size_t at = 0; at < cells->col_count; at += GB_BATCH) {
            uint64_t positions[GB_BATCH];
            const size_t count = GB_MIN(GB_BATCH, cells->col_count - at);
            gb_index_add(&row->entries, cells->cols + at, count, &row->fallback, positions);
            sparse->kernels->scatter(op, row->entries.values,
                                     (const char *)values + (i * cells->col_count + at) * size,
                                     positions, 0, count);
        }
    }
    return GB_OK;
}

gb_status gb_sparse_store(gb_sparse *sparse, const gb_cells *cells, gb_error *err)
{
    if (sparse->dry_run_bytes)
        return count_growth(sparse, cells);
    GB_TRY(reserve_cells(sparse, cells, err));
    for (size_t i = 0; i < cells->row_count; i++) {
        gb_sparse_row *row = find_row(sparse, cells->rows[i]);
        gb_index_add(&row->entries, cells->cols, cells->col_count, &row->fallback, NULL);
    }
    return GB_OK;
}

/* A position, and above it a hash of the key before, which changes if entries move down. It stays
 * below 2^53, so that it survives JSON. */
static uint64_t cursor_at(const gb_index *entries, size_t position)
{
    return position ? gb_mix(entries->keys[position - 1]) >> 43 << 32 | position : 0;
}

gb_status gb_sparse_entries(const gb_sparse *sparse, gb_node request, gb_node reply, gb_error *err)
{
    const gb_dtype dtype = sparse->layout->shape.dtype;
    const uint64_t most = GB_MAX_VALUE_BYTES / (sizeof(uint64_t) + gb_dtype_size(dtype));
    gb_reader in = gb_read(request, err);
    const uint64_t id = gb_need_u64(&in, "row", 0, sparse->layout->shape.rows - 1);
    const uint64_t cursor = gb_opt_u64(&in, "cursor", 0, UINT64_MAX, 0);
    const uint64_t limit = gb_opt_u64(&in, "limit", 1, UINT64_MAX, most);
    GB_TRY(in.status);
    const gb_sparse_row *row = gb_sparse_peek(sparse, id);
    const gb_index *entries = &row->entries;
    const size_t start = (uint32_t)cursor;
    if (start > entries->count || cursor != cursor_at(entries, start))
        return gb_fail(err, GB_OUT_OF_RANGE,
                       "the cursor is not one of row %" PRIu64
                       ", or the row has lost entries since; read it again from cursor 0",
                       id);
    const size_t count = GB_MIN(entries->count - start, GB_MIN(limit, most));
    const void *cols = count ? entries->keys + start : (const void *)"";
    const void *values = count ? gb_index_value(entries, start) : "";
    gb_copy_paced(gb_put_new_array(reply, "cols", GB_UINT64, count), cols,
                  count * sizeof(uint64_t));
    gb_copy_paced(gb_put_new_array(reply, "values", dtype, count), values,
                  count * entries->value_size);
    gb_put_number(reply, "default", gb_element_number(row->fallback, dtype));
    if (start + count < entries->count)
        gb_put_u64(reply, "cursor", cursor_at(entries, start + count));
    return GB_OK;
}

gb_part_size gb_sparse_size(const gb_sparse *sparse)
{
    uint64_t bytes = gb_index_bytes(&sparse->rows);
    uint64_t entries = 0;
    for (size_t i = 0; i < sparse->rows.count; i++) {
        bytes += gb_index_bytes(&row_at(sparse, i)->entries);
        entries += row_at(sparse, i)->entries.count;
    }
    return (gb_part_size){bytes, entries};
}

/* Each saved row is this, then its keys, then its values. */
typedef struct {
    uint64_t row;
    uint64_t fallback;
    uint64_t count;
} saved_row;

void gb_sparse_save(const gb_sparse *sparse, gb_sink *sink)
{
    const size_t size = sparse->blank.entries.value_size;
    uint64_t bytes = 0;
    for (size_t i = 0; i < sparse->rows.count; i++)
        bytes += sizeof(saved_row) + row_at(sparse, i)->entries.count * (sizeof(uint64_t) + size);
    GB_AUTO_MSG *header = gb_msg_new();
    gb_put_u64(gb_root(header), "bytes", bytes);
    gb_put_u64(gb_root(header), "default_bits", sparse->blank.fallback.bits);
    sink->message(sink, header);
    gb_packer packer = {sink};
    for (size_t i = 0; i < sparse->rows.count; i++) {
        const gb_sparse_row *row = row_at(sparse, i);
        const saved_row saved = {sparse->rows.keys[i], row->fallback.bits, row->entries.count};
        gb_pack(&packer, &saved, sizeof saved);
        gb_pack(&packer, row->entries.keys, saved.count * sizeof(uint64_t));
        gb_pack(&packer, row->entries.values, saved.count * size);
    }
    gb_packer_finish(&packer);
}

static gb_status load_row(gb_sparse *sparse, gb_unpacker *unpacker, gb_error *err)
{
    saved_row saved;
    GB_TRY(gb_unpack(unpacker, &saved, sizeof saved, err));
    if (saved.row >= sparse->layout->shape.rows || find_row(sparse, saved.row) ||
        saved.count > gb_unpacker_left(unpacker) / sizeof(uint64_t))
        return gb_fail(err, GB_MALFORMED, "saved row %" PRIu64 " is damaged", saved.row);
    GB_TRY(gb_sparse_open(sparse, &saved.row, 1, err));
    gb_sparse_row *row = row_at(sparse, sparse->rows.count - 1);
    row->fallback.bits = saved.fallback;
    GB_TRY(gb_index_reserve(&row->entries, saved.count, err));
    bool owned = true;
    for (size_t at = 0; at < saved.count; at += GB_BATCH) {
        uint64_t keys[GB_BATCH];
        const size_t count = GB_MIN(GB_BATCH, saved.count - at);
        GB_TRY(gb_unpack(unpacker, keys, count * sizeof *keys, err));
        gb_index_add(&row->entries, keys, count, &row->fallback, NULL);
        for (size_t i = 0; i < count; i++)
            owned &= gb_sparse_owns(sparse, keys[i]);
    }
    if (!owned || row->entries.count != saved.count)
        return gb_fail(err, GB_MALFORMED, "saved row %" PRIu64 " has repeated or foreign columns",
                       saved.row);
    return gb_unpack(unpacker, row->entries.values, saved.count * row->entries.value_size, err);
}

gb_status gb_sparse_load(gb_sparse *sparse, gb_source *source, gb_error *err)
{
    GB_AUTO_MSG *header = NULL;
    GB_TRY(source->message(source, &header, err));
    gb_reader in = gb_read(gb_root(header), err);
    GB_AUTO(gb_unpacker_release)
    gb_unpacker unpacker = {source, gb_need_u64(&in, "bytes", 0, UINT64_MAX)};
    sparse->blank.fallback.bits = gb_need_u64(&in, "default_bits", 0, UINT64_MAX);
    GB_TRY(in.status);
    while (gb_unpacker_left(&unpacker))
        GB_TRY(load_row(sparse, &unpacker, err));
    return GB_OK;
}

#include "engine/export.h"

#include "engine/matrix/row_batch.h"
#include "engine/matrix/slice_private.h"
#include "protocol/reader.h"

static gb_msg *piece_of(const gb_slice *slice)
{
    gb_msg *piece = gb_msg_new();
    gb_put_u64(gb_root(piece), "object", slice->layout.object);
    return piece;
}

static void export_dense(const gb_slice *slice, gb_sink *sink)
{
    const gb_dense *dense = &slice->dense;
    const size_t col_step = GB_MIN(dense->width, GB_EXPORT_BYTES / dense->size);
    const size_t row_step = GB_EXPORT_BYTES / dense->size / col_step;
    GB_AUTO(gb_free) char *values = gb_resize(NULL, GB_EXPORT_BYTES, 1);
    for (size_t row = 0; row < dense->rows; row += row_step) {
        for (size_t col = 0; col < dense->width; col += col_step) {
            const size_t rows = GB_MIN(row_step, dense->rows - row);
            const size_t count = GB_MIN(col_step, dense->width - col);
            const size_t row_bytes = count * dense->size;
            for (size_t i = 0; i < rows; i++)
                memcpy(values + i * row_bytes,
                       (const char *)gb_dense_row(dense, row + i) + col * dense->size, row_bytes);
            GB_AUTO_MSG *piece = piece_of(slice);
            gb_put_u64(gb_root(piece), "row", row);
            gb_put_u64(gb_root(piece), "rows", rows);
            gb_put_u64(gb_root(piece), "start", dense->first + col);
            gb_put_u64(gb_root(piece), "count", count);
            sink->message(sink, piece);
            sink->block(sink, values, rows * row_bytes);
        }
    }
}

static void export_batch(const gb_slice *slice, gb_row_batcher *batcher, gb_sink *sink)
{
    GB_AUTO_MSG *piece = piece_of(slice);
    gb_row_batcher_flush(batcher, gb_root(piece));
    sink->message(sink, piece);
}

static void export_sparse(const gb_slice *slice, gb_sink *sink)
{
    const gb_sparse *sparse = &slice->sparse;
    GB_AUTO(gb_free)
    gb_row_batcher *batcher =
        gb_row_batcher_new(slice->layout.shape.dtype, &sparse->blank.fallback);
    for (size_t i = 0; i < sparse->rows.count; i++) {
        const gb_sparse_row *row = gb_index_value(&sparse->rows, i);
        const gb_index *entries = &row->entries;
        size_t done = 0;
        do {
            if (gb_row_batcher_room(batcher) == 0)
                export_batch(slice, batcher, sink);
            const size_t count = GB_MIN(entries->count - done, gb_row_batcher_room(batcher));
            gb_row_batcher_add(batcher, sparse->rows.keys[i], &row->fallback,
                               count ? entries->keys + done : NULL,
                               count ? gb_index_value(entries, done) : NULL, count);
            done += count;
        } while (done < entries->count);
    }
    export_batch(slice, batcher, sink);
}

gb_status gb_slice_export_defaults(const gb_slice *slice, gb_node request, gb_node reply,
                                   gb_error *err)
{
    if (!gb_slice_is_sparse(slice))
        return gb_fail(err, GB_UNSUPPORTED, "the rows of a dense matrix have no defaults");
    const gb_sparse *sparse = &slice->sparse;
    gb_reader in = gb_read(request, err);
    uint64_t at = gb_opt_u64(&in, "cursor", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    GB_AUTO(gb_free)
    gb_row_batcher *batcher =
        gb_row_batcher_new(slice->layout.shape.dtype, &sparse->blank.fallback);
    for (; at < sparse->rows.count && gb_row_batcher_room(batcher); at++) {
        const gb_sparse_row *row = gb_index_value(&sparse->rows, at);
        gb_row_batcher_add(batcher, sparse->rows.keys[at], &row->fallback, NULL, NULL, 0);
    }
    gb_row_batcher_flush(batcher, reply);
    if (at < sparse->rows.count)
        gb_put_u64(reply, "cursor", at);
    return GB_OK;
}

void gb_slice_export(const gb_slice *slice, gb_sink *sink)
{
    if (gb_slice_is_sparse(slice))
        export_sparse(slice, sink);
    else
        export_dense(slice, sink);
}

void gb_table_part_export(const gb_table_part *table, gb_sink *sink)
{
    const gb_table_settings *settings = gb_table_part_settings(table);
    const size_t key_bytes =
        sizeof(uint64_t) + (settings->dim + gb_table_state_floats(settings)) * sizeof(float);
    const size_t total = gb_table_part_extent(table);
    size_t done = 0;
    do {
        const size_t count = GB_MIN(total - done, GB_EXPORT_BYTES / key_bytes);
        GB_AUTO_MSG *piece = gb_msg_new();
        gb_put_u64(gb_root(piece), "object", gb_table_part_layout(table)->object);
        gb_put_u64(gb_root(piece), "step", gb_table_part_step(table));
        gb_table_part_put_rows(table, done, count, true, gb_root(piece));
        sink->message(sink, piece);
        done += count;
    } while (done < total);
}

void gb_table_part_export_changes(const gb_table_part *table, gb_changes_query *query,
                                  gb_sink *sink)
{
    for (bool more = true; more;) {
        GB_AUTO_MSG *page = gb_msg_new();
        more = gb_table_part_put_changes(table, query, SIZE_MAX, gb_root(page));
        sink->message(sink, page);
    }
}

/* Room is made for each row's entries alone, which would not be enough for a row listed twice. */
static gb_status check_rows_differ(const gb_row_batch *batch, gb_error *err)
{
    GB_AUTO(gb_index_clear) gb_index seen = {.value_size = sizeof(uint32_t)};
    GB_TRY(gb_index_reserve(&seen, batch->row_count, err));
    gb_index_add(&seen, batch->rows, batch->row_count, &(uint32_t){0}, NULL);
    return seen.count == batch->row_count
               ? GB_OK
               : gb_fail(err, GB_INVALID_ARGUMENT, "a batch lists a row twice");
}

static gb_status make_room(gb_sparse *sparse, const gb_row_batch *batch, gb_error *err)
{
    GB_TRY(gb_sparse_open(sparse, batch->rows, batch->row_count, err));
    for (size_t i = 0, at = 0; i < batch->row_count; at += batch->counts[i++])
        GB_TRY(gb_index_reserve_keys(&gb_sparse_opened(sparse, batch->rows[i])->entries,
                                     batch->cols + at, batch->counts[i], err));
    return GB_OK;
}

static size_t growth_by(const gb_sparse *sparse, const gb_row_batch *batch)
{
    size_t bytes = gb_sparse_growth(sparse, &(gb_cells){batch->rows, batch->row_count});
    for (size_t i = 0, at = 0; i < batch->row_count; at += batch->counts[i++])
        bytes += gb_index_growth_by_keys(&gb_sparse_peek(sparse, batch->rows[i])->entries,
                                         batch->cols + at, batch->counts[i]);
    return bytes;
}

gb_status gb_slice_import_rows(gb_slice *slice, gb_node request, gb_error *err)
{
    if (!gb_slice_is_sparse(slice))
        return gb_fail(err, GB_UNSUPPORTED, "a dense matrix has no entries; write it with set");
    gb_sparse *sparse = &slice->sparse;
    gb_row_batch batch;
    GB_TRY(gb_row_batch_read(request, &slice->layout.shape, &batch, err));
    GB_TRY(gb_cells_check_part(&(gb_cells){.cols = batch.cols, .col_count = batch.entry_count},
                               &slice->layout, slice->part, err));
    if (sparse->dry_run_bytes) {
        *sparse->dry_run_bytes += growth_by(sparse, &batch);
        return GB_OK;
    }
    GB_TRY(check_rows_differ(&batch, err));
    GB_TRY(make_room(sparse, &batch, err));
    const size_t size = gb_dtype_size(slice->layout.shape.dtype);
    const bool new_default = memcmp(&sparse->blank.fallback, batch.fallback, size) != 0;
    memcpy(&sparse->blank.fallback, batch.fallback, size);
    const bool resets = gb_field_is_true(request, "resets_defaults");
    for (size_t i = 0; resets && i < sparse->rows.count; i++)
        ((gb_sparse_row *)gb_index_value(&sparse->rows, i))->fallback = sparse->blank.fallback;
    if ((new_default || resets) && gb_slice_is_watched(slice))
        slice->watcher->rows(slice->watcher->context, NULL, 0, (gb_node){0});
    for (size_t i = 0, at = 0; i < batch.row_count; at += batch.counts[i++]) {
        memcpy(&gb_sparse_opened(sparse, batch.rows[i])->fallback, batch.defaults + i * size, size);
        const gb_cells cells = {batch.rows + i, 1, batch.cols + at, 0, batch.counts[i]};
        GB_TRY(gb_sparse_write(sparse, GB_MAP_COPY, &cells, batch.values + at * size, err));
        if (gb_slice_is_watched(slice))
            slice->watcher->cells(slice->watcher->context, &cells);
    }
    return GB_OK;
}

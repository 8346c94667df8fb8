#include "backup/export.h"

#include "backup/description.h"
#include "backup/export/table.h"
#include "backup/views/retry.h"
#include "client/changes.h"
#include "common/base/list.h"
#include "engine/matrix/row_batch.h"
#include "formats/tensors/npy.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const char *name, *path;
    export_delta *delta; /* or NULL */
    gb_output *output;
    /* Of the present attempt. */
    gb_node object; /* as `lookup` describes it, with its contents */
    gb_layout layout;
    export_reader *reader;
} export;

static void write_header(const export *job, const gb_tensor *tensors, size_t count)
{
    export_write_header(
        job->output,
        (export_metadata){job->layout.part_count ? MATRIX_FILE_FORMAT : "gradbus.weights"},
        job->object, (gb_node){0}, tensors, count);
}

/* Each row is its parts' columns, one after another. */
static gb_status write_rows(const export *job, gb_error *err)
{
    const gb_layout *layout = &job->layout;
    const size_t size = gb_dtype_size(layout->shape.dtype);
    GB_AUTO(gb_free) char *values = gb_resize(NULL, BLOCK_ELEMENTS, size);
    size_t filled = 0;
    for (uint64_t row = 0; row < layout->shape.rows; row++) {
        for (uint32_t part = 0; part < layout->part_count; part++) {
            for (uint64_t left = layout->bounds[part + 1] - layout->bounds[part]; left > 0;) {
                const size_t count = GB_MIN(left, BLOCK_ELEMENTS - filled);
                GB_TRY(export_reader_values(job->reader, part, values + filled * size, count * size,
                                            err));
                left -= count;
                filled = (filled + count) % BLOCK_ELEMENTS;
                if (filled == 0)
                    gb_output_write(job->output, values, BLOCK_ELEMENTS * size);
            }
        }
    }
    gb_output_write(job->output, values, filled * size);
    return GB_OK;
}

static gb_status write_dense(const export *job, bool npy, gb_error *err)
{
    const gb_shape *shape = &job->layout.shape;
    gb_array names = {0};
    if (!npy && gb_has(job->object, "row_names"))
        GB_TRY(gb_node_array(gb_field(job->object, "row_names"), GB_UINT8, &names, err));
    const gb_tensor tensors[] = {{"values", shape->dtype, 2, {shape->rows, shape->cols}},
                                 {"row_names", GB_UINT8, 1, {names.count}}};
    if (npy)
        gb_npy_write_header(job->output, tensors);
    else
        write_header(job, tensors, names.count ? 2 : 1);
    GB_TRY(write_rows(job, err));
    if (names.count)
        gb_output_write(job->output, names.data, names.count);
    return GB_OK;
}

typedef struct {
    uint64_t row, col;
    uint64_t value; /* in its low bytes, if narrower */
} entry;

/* The header comes first and needs their number, so a sparse matrix's entries are collected. */
typedef struct {
    entry *entries;
    size_t count, room;
    uint64_t *offsets; /* where each row's entries start, and where the last one's end */
    char *defaults;
} sparse_rows;

static void release_rows(sparse_rows *all)
{
    free(all->entries);
    free(all->offsets);
    free(all->defaults);
}

static gb_status take_batch(sparse_rows *all, const gb_row_batch *batch, size_t size, gb_error *err)
{
    const size_t total = all->count + batch->entry_count;
    if (!gb_try_grow(&all->entries, &all->room, total, sizeof *all->entries))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu entries", total);
    for (size_t i = 0, at = 0; i < batch->row_count; i++) {
        const uint64_t row = batch->rows[i];
        memcpy(all->defaults + row * size, batch->defaults + i * size, size);
        all->offsets[row + 1] += batch->counts[i];
        for (const size_t end = at + batch->counts[i]; at < end; at++) {
            entry *next = &all->entries[all->count++];
            *next = (entry){row, batch->cols[at]};
            memcpy(&next->value, batch->values + at * size, size);
        }
    }
    return GB_OK;
}

static int by_row_and_column(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    return a->row != b->row ? gb_compare_id(&a->row, &b->row) : gb_compare_id(&a->col, &b->col);
}

static gb_status collect_rows(const export *job, sparse_rows *all, gb_error *err)
{
    const gb_shape *shape = &job->layout.shape;
    const size_t size = gb_dtype_size(shape->dtype);
    GB_AUTO_MSG *message = NULL;
    GB_TRY(export_reader_next(job->reader, &message, err));
    for (bool first = true; message; first = false) {
        gb_row_batch batch;
        GB_TRY(gb_row_batch_read(gb_root(message), shape, &batch, err));
        for (uint64_t row = 0; first && row < shape->rows; row++)
            memcpy(all->defaults + row * size, batch.fallback, size);
        GB_TRY(take_batch(all, &batch, size, err));
        GB_TRY(export_reader_next(job->reader, &message, err));
    }
    if (all->count)
        qsort(all->entries, all->count, sizeof(entry), by_row_and_column);
    for (uint64_t row = 0; row < shape->rows; row++)
        all->offsets[row + 1] += all->offsets[row];
    return GB_OK;
}

static gb_status write_sparse(const export *job, gb_error *err)
{
    const gb_shape *shape = &job->layout.shape;
    const size_t size = gb_dtype_size(shape->dtype);
    GB_AUTO(release_rows)
    sparse_rows all = {.offsets = gb_try_alloc(shape->rows + 1, sizeof(uint64_t)),
                       .defaults = gb_try_alloc(shape->rows, size)};
    if (!all.offsets || !all.defaults)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %" PRIu64 " rows", shape->rows);
    GB_TRY(collect_rows(job, &all, err));
    const gb_tensor tensors[] = {{"offsets", GB_INT64, 1, {shape->rows + 1}},
                                 {"cols", GB_UINT64, 1, {all.count}},
                                 {"values", shape->dtype, 1, {all.count}},
                                 {"defaults", shape->dtype, 1, {shape->rows}}};
    write_header(job, tensors, GB_COUNT(tensors));
    gb_output_write(job->output, all.offsets, (shape->rows + 1) * sizeof(uint64_t));
    for (size_t i = 0; i < all.count; i++)
        gb_output_write(job->output, &all.entries[i].col, sizeof(uint64_t));
    for (size_t i = 0; i < all.count; i++)
        gb_output_write(job->output, &all.entries[i].value, size);
    gb_output_write(job->output, all.defaults, shape->rows * size);
    return GB_OK;
}

static gb_status write_weights(const export *job, gb_error *err)
{
    enum { NAME_BYTES = 32 };
    const gb_node weights = gb_field(job->object, "weights");
    const size_t count = gb_length(weights);
    GB_AUTO(gb_free) gb_tensor *tensors = gb_alloc(count, sizeof *tensors);
    GB_AUTO(gb_free) gb_array *arrays = gb_alloc(count, sizeof *arrays);
    for (size_t i = 0; i < count; i++) {
        GB_TRY(gb_node_raw_array(gb_item(weights, i), &arrays[i], err));
        char *name = gb_msg_scratch(weights.msg, NAME_BYTES);
        snprintf(name, NAME_BYTES, "weights.%zu", i);
        tensors[i] = (gb_tensor){name, arrays[i].dtype, 1, {arrays[i].count}};
    }
    write_header(job, tensors, count);
    for (size_t i = 0; i < count; i++)
        gb_output_write(job->output, arrays[i].data, gb_tensor_bytes(&tensors[i]));
    return GB_OK;
}

/* Also brings the description up to the view's moment. */
static gb_status open_view(const export *job, cluster_view *view, gb_error *err)
{
    GB_TRY(view_include(view, job->object, err));
    gb_msg *request = view_request(view, "export", GB_TO_MERGER);
    gb_put_u64(gb_root(request), "object", job->layout.object);
    gb_put_str(gb_root(request), "name", job->name);
    if (job->delta) {
        gb_put_bool(gb_root(request), "changes", true);
        gb_cursor_put(&job->delta->since, gb_root(request));
    }
    GB_AUTO_MSG *reply = NULL;
    if (hold_and_open_view(view, request, &reply, err) != GB_OK) {
        view->lost |= err->code == GB_NOT_FOUND; /* the name may be another object's now */
        return err->code;
    }
    const gb_node description = gb_field(gb_root(reply), "description");
    if (!gb_field_is_u64(gb_field(description, "map"), "version", job->layout.version)) {
        GB_TRY(view_include(view, description, err));
        return gb_fail(err, GB_MOVED, "the cluster was resharded just then");
    }
    gb_put_fields(job->object, description);
    return GB_OK;
}

static gb_status start_tracking(const export *job, gb_client *client, gb_error *err)
{
    export_delta *delta = job->delta;
    GB_AUTO(gb_table_destroy) gb_table *table = NULL;
    GB_TRY(gb_table_adopt(client, job->object, &table, err));
    delta->reached.table = gb_cursor_table(gb_client_cluster(client), job->layout.object);
    return gb_table_track(table, &delta->since, delta->keep_seconds, err);
}

static gb_status write_object(void *context, cluster_view *view, gb_error *err)
{
    export *job = context;
    gb_output_destroy(&job->output);
    GB_TRY(gb_output_open(job->path, &job->output, err));
    gb_msg *request = gb_request_named("lookup", job->name);
    gb_put_bool(gb_root(request), "contents", true);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(view->client, request, &reply, err));
    GB_AUTO_MSG *description = gb_msg_from(gb_root(reply));
    job->object = gb_root(description);
    object_description object;
    GB_TRY(description_read(job->object, &object, err));
    job->layout.part_count = 0;
    const bool npy = gb_has_extension(job->path, ".npy");
    if (npy && (object.kind != OBJECT_MATRIX || object.shape.sparse))
        return gb_fail(err, GB_UNSUPPORTED,
                       ".npy holds one dense array; export '%s' as .safetensors", job->name);
    if (job->delta && object.kind != OBJECT_TABLE)
        return gb_fail(err, GB_UNSUPPORTED, "'%s' is not a table, and only tables have deltas",
                       job->name);
    if (object.kind == OBJECT_MODEL)
        return write_weights(job, err);
    GB_TRY(gb_layout_read_map(job->object,
                              object.kind == OBJECT_TABLE ? &GB_TABLE_SHAPE : &object.shape,
                              &job->layout, err));
    if (job->delta)
        GB_TRY(start_tracking(job, view->client, err));
    GB_TRY(open_view(job, view, err));
    GB_AUTO(export_reader_destroy) export_reader *reader = export_reader_new(view, &job->layout);
    job->reader = reader;
    if (object.kind == OBJECT_TABLE)
        return table_file_write(reader, job->object, job->path, job->delta, job->output, err);
    return object.shape.sparse ? write_sparse(job, err) : write_dense(job, npy, err);
}

gb_status export_changes(gb_client *client, const char *name, const char *path, export_delta *delta,
                         const backup_hooks *hooks, gb_error *err)
{
    export job = {name, path, delta};
    gb_status status = view_with_retries((cluster_view){client, .is_export = true}, hooks,
                                         write_object, &job, err);
    if (status == GB_OK)
        status = gb_output_commit(job.output, err);
    gb_output_destroy(&job.output);
    return status;
}

gb_status export_object(gb_client *client, const char *name, const char *path,
                        const backup_hooks *hooks, gb_error *err)
{
    return export_changes(client, name, path, NULL, hooks, err);
}

gb_status export_read_cursor(const char *path, gb_cursor *cursor, gb_error *err)
{
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    GB_TRY(gb_safetensors_open(path, &file, err));
    export_metadata metadata = {0};
    if (export_metadata_read(file, &metadata, err) != GB_OK)
        return gb_explain(err, "%s, the metadata", path);
    if (!metadata.cursor)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "%s has no cursor; the first export needs '--since start'", path);
    GB_TRY(gb_safetensors_expect(file, metadata.format ? metadata.format : "", EXPORT_FILE_VERSION,
                                 err));
    return gb_cursor_parse(metadata.cursor, cursor, err) == GB_OK ? GB_OK
                                                                  : gb_explain(err, "%s", path);
}

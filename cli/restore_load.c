#include "cli/restore_load.h"

#include "common/checkpoint_format.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum { BATCHES_IN_FLIGHT = 16 };

typedef struct {
    gb_client *client;
    uint64_t restore;
    size_t count;
    gb_matrix **matrices; /* by index */
    gb_matrix *writing;   /* the only one with writes in flight */
    gb_list batches;      /* gb_pending, oldest first */
} loader;

static void destroy_pending(void *item)
{
    gb_pending *pending = item;
    gb_pending_destroy(&pending);
}

static void release_loader(loader *load)
{
    gb_list_clear(&load->batches, destroy_pending);
    for (size_t i = 0; i < load->count; i++)
        gb_matrix_destroy(&load->matrices[i]);
    free((void *)load->matrices);
}

static gb_status create_object(void *context, const saved_object *object, gb_node fields,
                               gb_error *err)
{
    /* Named one by one, so that a file can't put words into the request's envelope. */
    static const char *const keys[] = {"settings",    "row_names", "dtype",        "sparse",
                                       "rows",        "cols",      "block",        "weights",
                                       "momentum",    "workers",   "window",       "patience",
                                       "merge_limit", "merges",    "last_error",   "window_sum",
                                       "window_mean", "best_mean", "worse_windows"};
    loader *load = context;
    GB_AUTO(gb_free) char *name = gb_staged_name(load->restore, object->index);
    gb_msg *request = gb_request_named(object->is_matrix ? "create_matrix" : "load_model", name);
    for (size_t i = 0; i < GB_COUNT(keys); i++)
        gb_put_copy(gb_root(request), keys[i], gb_field(fields, keys[i]));
    GB_AUTO_MSG *reply = NULL;
    if (gb_client_change(load->client, request, &reply, err) != GB_OK)
        return gb_explain(err, "can't restore '%s'", object->name);
    if (!object->is_matrix)
        return GB_OK;
    return gb_matrix_adopt(load->client, gb_root(reply), &load->matrices[object->index], err);
}

static gb_status finish_writes(loader *load, gb_error *err)
{
    return load->writing ? gb_matrix_wait(GB_MOVE(load->writing), err) : GB_OK;
}

static gb_status load_dense(void *context, const saved_object *object, const gb_cells *cells,
                            const void *values, gb_error *err)
{
    loader *load = context;
    const char *bytes = values;
    const size_t size = cells->row_count * cells->col_count * gb_dtype_size(object->shape.dtype);
    /* A new matrix is zeros already, and those take no memory until they are written. */
    if (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0)
        return GB_OK;
    gb_matrix *matrix = load->matrices[object->index];
    if (matrix != load->writing)
        GB_TRY(finish_writes(load, err));
    load->writing = matrix;
    return gb_matrix_start_write(matrix, GB_WRITE_SET, cells, values, err);
}

static gb_status finish_batches(loader *load, size_t left, gb_error *err)
{
    while (load->batches.count > left) {
        gb_pending *oldest = gb_list_remove_at(&load->batches, 0);
        GB_TRY(gb_client_await(load->client, &oldest, NULL, err));
    }
    return GB_OK;
}

/* Every part gets each row's default, and the entries that `owners` gives it. */
static void add_share(gb_row_batcher *batcher, const gb_row_batch *batch, size_t size,
                      const uint8_t *owners, uint32_t part)
{
    for (size_t i = 0, at = 0; i < batch->row_count; i++) {
        const char *row_default = batch->defaults + i * size;
        gb_row_batcher_add(batcher, batch->rows[i], row_default, NULL, NULL, 0);
        for (const size_t end = at + batch->counts[i]; at < end; at++)
            if (owners[at] == part)
                gb_row_batcher_add(batcher, batch->rows[i], row_default, batch->cols + at,
                                   batch->values + at * size, 1);
    }
}

static gb_status load_sparse(void *context, const saved_object *object, const gb_row_batch *batch,
                             gb_error *err)
{
    loader *load = context;
    const gb_layout *layout = gb_matrix_layout(load->matrices[object->index]);
    const gb_dtype dtype = object->shape.dtype;
    GB_AUTO(gb_free) uint8_t *owners = gb_alloc(batch->entry_count + 1, 1);
    for (size_t i = 0; i < batch->entry_count; i++)
        owners[i] = (uint8_t)gb_layout_part_of(layout, batch->cols[i]);
    GB_AUTO(gb_free) gb_row_batcher *batcher = gb_row_batcher_new(dtype, batch->fallback);
    for (uint32_t part = 0; part < layout->part_count; part++) {
        GB_TRY(finish_batches(load, BATCHES_IN_FLIGHT, err));
        add_share(batcher, batch, gb_dtype_size(dtype), owners, part);
        gb_msg *request =
            gb_layout_request(layout, part, gb_client_cluster(load->client), "load_rows");
        gb_row_batcher_flush(batcher, gb_root(request));
        gb_list_append(&load->batches,
                       gb_client_send(load->client, (int)layout->shards[part], request, true));
    }
    return GB_OK;
}

gb_status restore_load(gb_client *client, const saved_checkpoint *saved, uint64_t restore,
                       gb_error *err)
{
    GB_AUTO(release_loader) loader load = {client, restore, saved->objects.count};
    load.matrices = (gb_matrix **)gb_alloc(load.count + 1, sizeof(gb_matrix *));
    const checkpoint_visitor visitor = {&load, create_object, load_dense, load_sparse};
    GB_TRY(checkpoint_visit(saved, &visitor, err));
    GB_TRY(finish_writes(&load, err));
    return finish_batches(&load, 0, err);
}

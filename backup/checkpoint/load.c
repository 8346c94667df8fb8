#include "backup/checkpoint/load.h"

#include "client/table.h"
#include "common/storage/checkpoint_format.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum { BATCHES_IN_FLIGHT = 16 };

/* At most one of them. */
typedef struct {
    gb_matrix *matrix;
    gb_table *table;
} handle;

typedef struct {
    gb_client *client;
    uint64_t restore;
    size_t count;
    handle *handles; /* by index */
    handle writing;  /* the only one with writes in flight */
    gb_list batches; /* gb_pending, oldest first */
    bool moved;      /* some were refused, since the cluster was resharded */
} loader;

static void destroy_pending(void *item)
{
    gb_pending *pending = item;
    gb_pending_destroy(&pending);
}

static void release_loader(loader *load)
{
    gb_list_clear(&load->batches, destroy_pending);
    for (size_t i = 0; i < load->count; i++) {
        gb_matrix_destroy(&load->handles[i].matrix);
        gb_table_destroy(&load->handles[i].table);
    }
    free(load->handles);
}

/* The saved fields, but for those with which a file could put words into the envelope. */
static gb_msg *creation_of(const saved_object *object, const char *name, gb_node fields)
{
    static const char *const ops[] = {[OBJECT_MATRIX] = "create_matrix",
                                      [OBJECT_TABLE] = "create_table",
                                      [OBJECT_MODEL] = "load_model"};
    static const char *const left_out[] = {"id",    "plain",    "session",  "seq",
                                           "acked", "after",    "cluster",  "object",
                                           "map",   "exist_ok", "row_names"};
    GB_AUTO_MSG *envelope = gb_request_named(ops[object->kind], name);
    gb_msg *request = gb_msg_new();
    for (size_t i = 0; i < gb_length(fields); i++) {
        const char *key;
        gb_error ignored;
        bool wanted = gb_node_str(gb_key(fields, i), &key, &ignored) == GB_OK;
        for (size_t j = 0; j < GB_COUNT(left_out); j++)
            wanted &= strcmp(key, left_out[j]) != 0;
        if (wanted)
            gb_put_copy(gb_root(request), key, gb_item(fields, i));
    }
    gb_put_fields(gb_root(request), gb_root(envelope));
    if (object->kind == OBJECT_TABLE)
        gb_put_u64(gb_root(request), "step", object->step);
    if (object->slot_keys)
        gb_put_array(gb_root(request), "slot_keys",
                     (gb_array){GB_UINT64, GB_SLOTS, object->slot_keys});
    return request;
}

/* They go apart, since a model's weights and momentum alone may fill a message. */
static gb_status load_row_names(const loader *load, const char *name, gb_node fields, gb_error *err)
{
    if (!gb_has(fields, "row_names"))
        return GB_OK;
    gb_msg *request = gb_request_named("load_row_names", name);
    gb_put_copy(gb_root(request), "row_names", gb_field(fields, "row_names"));
    return gb_client_change(load->client, request, NULL, err);
}

static gb_status create_object(void *context, const saved_object *object, gb_node fields,
                               gb_error *err)
{
    loader *load = context;
    GB_AUTO(gb_free) char *name = gb_staged_name(load->restore, object->index);
    GB_AUTO_MSG *reply = NULL;
    if (gb_client_change(load->client, creation_of(object, name, fields), &reply, err) != GB_OK ||
        load_row_names(load, name, fields, err) != GB_OK)
        return gb_explain(err, "can't restore '%s'", object->name);
    handle *made = &load->handles[object->index];
    if (object->kind == OBJECT_TABLE)
        return gb_table_adopt(load->client, gb_root(reply), &made->table, err);
    if (object->kind == OBJECT_MATRIX)
        return gb_matrix_adopt(load->client, gb_root(reply), &made->matrix, err);
    return GB_OK;
}

static gb_status turn_to(loader *load, handle next, gb_error *err)
{
    const handle last = load->writing;
    load->writing = next;
    if (last.matrix && last.matrix != next.matrix)
        return gb_matrix_wait(last.matrix, err);
    return last.table && last.table != next.table ? gb_table_wait(last.table, err) : GB_OK;
}

static gb_status load_keys(void *context, const saved_object *object, const gb_table_access *set,
                           gb_error *err)
{
    loader *load = context;
    GB_TRY(turn_to(load, load->handles[object->index], err));
    return gb_table_start(load->writing.table, set, err);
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
    GB_TRY(turn_to(load, load->handles[object->index], err));
    return gb_matrix_start_write(load->writing.matrix, GB_WRITE_SET, cells, values, err);
}

static gb_status finish_batches(loader *load, size_t left, gb_error *err)
{
    while (load->batches.count > left) {
        gb_pending *oldest = gb_list_remove_at(&load->batches, 0);
        const gb_status status = gb_client_await(load->client, &oldest, NULL, err);
        load->moved |= status == GB_MOVED;
        if (status != GB_MOVED)
            GB_TRY(status);
    }
    return GB_OK;
}

static gb_status load_sparse(void *context, const saved_object *object, const gb_row_batch *batch,
                             gb_error *err)
{
    loader *load = context;
    GB_TRY(gb_matrix_follow_map(load->handles[object->index].matrix, err));
    const gb_layout *layout = gb_matrix_layout(load->handles[object->index].matrix);
    for (uint32_t part = 0; part < layout->part_count; part++) {
        GB_TRY(finish_batches(load, BATCHES_IN_FLIGHT, err));
        gb_msg *request =
            gb_layout_request(layout, part, gb_client_cluster(load->client), "load_rows");
        gb_row_batch_put_share(batch, layout, part, gb_root(request));
        gb_list_append(&load->batches,
                       gb_client_send(load->client, (int)layout->shards[part], request, true));
    }
    return GB_OK;
}

gb_status restore_load(gb_client *client, const saved_checkpoint *saved, uint64_t restore,
                       gb_error *err)
{
    GB_AUTO(release_loader) loader load = {client, restore, saved->objects.count};
    load.handles = gb_alloc(load.count + 1, sizeof *load.handles);
    const checkpoint_visitor visitor = {&load, create_object, load_dense, load_sparse, load_keys};
    GB_TRY(checkpoint_visit(saved, &visitor, err));
    GB_TRY(turn_to(&load, (handle){0}, err));
    GB_TRY(finish_batches(&load, 0, err));
    /* Loading entries again does no harm. */
    while (load.moved) {
        load.moved = false;
        GB_TRY(checkpoint_visit(saved, &(checkpoint_visitor){&load, NULL, NULL, load_sparse}, err));
        GB_TRY(finish_batches(&load, 0, err));
    }
    return GB_OK;
}

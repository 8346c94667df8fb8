#include "backup/checkpoint/shard_load.h"

#include "protocol/cells.h"
#include "protocol/keys.h"

enum { WRITES_IN_FLIGHT = 16 };

typedef struct {
    const shard_load_order *order;
    gb_list writes; /* gb_pending, oldest first */
} loader;

static void destroy_pending(void *item)
{
    gb_pending_destroy(&(gb_pending *){item});
}

static void release_loader(loader *load)
{
    gb_list_clear(&load->writes, destroy_pending);
}

static gb_status await_writes(loader *load, size_t left, gb_error *err)
{
    while (load->writes.count > left) {
        gb_pending *oldest = gb_list_remove_at(&load->writes, 0);
        GB_TRY(gb_client_await(load->order->client, &oldest, NULL, err));
    }
    return GB_OK;
}

static uint32_t part_of(const loader *load, const shard_target *target)
{
    return (uint32_t)gb_layout_part_on(&target->layout, load->order->shard);
}

static gb_msg *request_to(const loader *load, const shard_target *target, uint32_t part,
                          const char *op)
{
    gb_msg *request =
        gb_layout_request(&target->layout, part, gb_client_cluster(load->order->client), op);
    if (part == part_of(load, target))
        gb_put_u64(gb_root(request), "restore", load->order->restore);
    return request;
}

static gb_msg *request_for(const loader *load, const shard_target *target, const char *op)
{
    return request_to(load, target, part_of(load, target), op);
}

/* Takes the request. */
static gb_status write_soon(loader *load, gb_msg *request, gb_error *err)
{
    gb_list_append(&load->writes,
                   gb_client_send(load->order->client, (int)load->order->shard, request, true));
    return await_writes(load, WRITES_IN_FLIGHT, err);
}

static gb_status read_from(const loader *load, uint32_t shard, gb_msg *request, gb_msg **reply,
                           gb_error *err)
{
    gb_pending *pending = gb_client_send(load->order->client, (int)shard, request, false);
    return gb_client_await(load->order->client, &pending, reply, err);
}

/* Whether the shard has a slice of it, under the present map. */
static gb_status probe(const loader *load, const shard_target *target, bool *held, gb_error *err)
{
    gb_msg *request =
        request_for(load, target, target->kind == OBJECT_TABLE ? "count_keys" : "get");
    gb_put_u64(gb_put_list(gb_root(request), "rows"), NULL, 0);
    gb_put_list(gb_root(request), "cols");
    const gb_status status = read_from(load, load->order->shard, request, NULL, err);
    *held = status == GB_OK;
    return status == GB_NOT_FOUND || status == GB_STALE_MAP || status == GB_MOVED ? GB_OK : status;
}

static gb_status make_slice(loader *load, const shard_target *target, gb_error *err)
{
    bool held = false;
    if (!target->source)
        GB_TRY(probe(load, target, &held, err));
    if (held)
        return GB_OK;
    GB_TRY(write_soon(load, request_for(load, target, "drop_slice"), err));
    gb_msg *request = request_for(load, target, "create_slice");
    gb_put_str(gb_root(request), "kind", target->kind == OBJECT_TABLE ? "table" : "matrix");
    if (target->kind == OBJECT_TABLE)
        gb_table_description_write(&target->table, &target->layout, gb_root(request));
    else
        gb_layout_write(&target->layout, gb_root(request));
    return write_soon(load, request, err);
}

/* The next target from `*at` on that is filled from the object, or NULL. */
static const shard_target *next_target(const loader *load, const saved_object *object, size_t *at)
{
    while (*at < load->order->targets->count) {
        const shard_target *target = load->order->targets->items[(*at)++];
        if (target->source == object)
            return target;
    }
    return NULL;
}

static gb_status load_dense(void *context, const saved_object *object, const gb_cells *cells,
                            const void *values, gb_error *err)
{
    loader *load = context;
    const shard_target *target;
    for (size_t at = 0; (target = next_target(load, object, &at));) {
        GB_AUTO(gb_split_destroy) gb_split *split = gb_split_new(cells, &target->layout);
        if (!gb_split_touches(split, part_of(load, target)))
            continue;
        gb_msg *request = request_for(load, target, "set");
        gb_split_scatter(split, part_of(load, target), values, gb_root(request));
        GB_TRY(write_soon(load, request, err));
    }
    return GB_OK;
}

static gb_status load_sparse(void *context, const saved_object *object, const gb_row_batch *batch,
                             gb_error *err)
{
    loader *load = context;
    const shard_target *target;
    for (size_t at = 0; (target = next_target(load, object, &at));) {
        gb_msg *request = request_for(load, target, "load_rows");
        gb_row_batch_put_share(batch, &target->layout, part_of(load, target), gb_root(request));
        GB_TRY(write_soon(load, request, err));
    }
    return GB_OK;
}

static gb_status load_keys(void *context, const saved_object *object, const gb_table_access *set,
                           gb_error *err)
{
    loader *load = context;
    const shard_target *target;
    for (size_t at = 0; (target = next_target(load, object, &at));) {
        GB_AUTO(gb_key_split_destroy)
        gb_key_split *split = gb_key_split_new(set->keys, set->count, &target->layout);
        const gb_key_run run = gb_key_run_of(split, part_of(load, target), 0, 1);
        if (!run.count)
            continue;
        GB_AUTO_MSG *request = request_for(load, target, "set_keys");
        GB_TRY(gb_key_run_scatter(run, set, &target->table, gb_root(request), err));
        GB_TRY(write_soon(load, GB_MOVE(request), err));
    }
    return GB_OK;
}

static gb_status align_step(loader *load, const shard_target *target, gb_error *err)
{
    uint64_t step = 0;
    bool heard = false;
    for (uint32_t part = 0; part < target->layout.part_count; part++) {
        if (!load->order->intact[target->layout.shards[part]])
            continue;
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(read_from(load, target->layout.shards[part],
                         request_to(load, target, part, "count_keys"), &reply, err));
        gb_reader in = gb_read(gb_root(reply), err);
        const uint64_t reached = gb_need_u64(&in, "step", 0, INT64_MAX);
        GB_TRY(in.status);
        step = GB_MAX(step, reached);
        heard = true;
    }
    if (!heard && !target->source)
        return GB_OK;
    gb_msg *request = request_for(load, target, "set_step");
    gb_put_u64(gb_root(request), "step", heard ? step : target->source->step);
    return write_soon(load, request, err);
}

/* The first page also gives every row the common default, in place of the checkpoint's. */
static gb_status align_defaults(loader *load, const shard_target *target, gb_error *err)
{
    const gb_layout *layout = &target->layout;
    uint32_t part = 0;
    while (part < layout->part_count && !load->order->intact[layout->shards[part]])
        part++;
    for (uint64_t cursor = 0; part < layout->part_count;) {
        gb_msg *request = request_to(load, target, part, "get_defaults");
        gb_put_u64(gb_root(request), "cursor", cursor);
        GB_AUTO_MSG *page = NULL;
        GB_TRY(read_from(load, layout->shards[part], request, &page, err));
        gb_row_batch batch;
        GB_TRY(gb_row_batch_read(gb_root(page), &layout->shape, &batch, err));
        request = request_for(load, target, "load_rows");
        gb_row_batch_put_share(&batch, layout, part, gb_root(request));
        gb_put_bool(gb_root(request), "resets_defaults", cursor == 0);
        GB_TRY(write_soon(load, request, err));
        gb_reader in = gb_read(gb_root(page), err);
        if (!(cursor = gb_opt_u64(&in, "cursor", 1, UINT64_MAX, 0)))
            return in.status;
    }
    return GB_OK;
}

static bool stays(const shard_load_order *order, const shard_target *target)
{
    return target->source || (order->keeps_missing && !target->pending);
}

gb_status shard_load(const shard_load_order *order, const saved_checkpoint *saved, gb_error *err)
{
    GB_AUTO(release_loader) loader load = {order};
    const shard_target *const *targets = (const shard_target **)order->targets->items;
    for (size_t i = 0; i < order->targets->count; i++)
        if (stays(order, targets[i]))
            GB_TRY(make_slice(&load, targets[i], err));
    GB_TRY(await_writes(&load, 0, err));
    const checkpoint_visitor visitor = {&load, NULL, load_dense, load_sparse, load_keys};
    if (saved->directory)
        GB_TRY(checkpoint_visit(saved, &visitor, err));
    for (size_t i = 0; i < order->targets->count; i++) {
        if (!stays(order, targets[i]))
            continue;
        if (targets[i]->kind == OBJECT_TABLE)
            GB_TRY(align_step(&load, targets[i], err));
        else if (targets[i]->layout.shape.sparse)
            GB_TRY(align_defaults(&load, targets[i], err));
    }
    return await_writes(&load, 0, err);
}

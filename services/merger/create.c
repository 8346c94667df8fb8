#include "services/merger/create.h"

#include "services/merger/catalog.h"
#include "services/merger/notes.h"
#include "services/merger/shards.h"

/* Checks what every create has. Sets `*existing` if `exist_ok` lets an object of that name stand.
 */
static gb_status check_create(const merger_state *merger, gb_node request, catalog_entry **existing,
                              gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const char *name = gb_need_name(&in, "name");
    const bool exist_ok = gb_opt_bool(&in, "exist_ok");
    const gb_node settings = gb_opt_map(&in, "settings");
    GB_TRY(in.status);
    GB_TRY(notes_check(settings, "settings", err));
    gb_array row_names;
    if (gb_has(request, "row_names") &&
        gb_node_raw_array(gb_field(request, "row_names"), &row_names, err) != GB_OK)
        return gb_explain(err, "field 'row_names'");
    *existing = catalog_find(merger, name);
    if (!exist_ok)
        GB_TRY(catalog_check_unused(merger, name, err));
    if (!*existing && merger->catalog.count >= GB_MAX_OBJECTS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit of %d objects is reached",
                       GB_MAX_OBJECTS);
    return GB_OK;
}

static gb_status answer_existing(const catalog_entry *entry, bool matches, gb_call *call,
                                 gb_error *err)
{
    const gb_node settings = gb_field(call->request, "settings");
    if (!matches ||
        (settings.value && !gb_node_equal(settings, gb_field(gb_root(entry->notes), "settings"))))
        return gb_fail(err, GB_ALREADY_EXISTS,
                       "there is already a %s named '%s', with another shape or other settings",
                       catalog_kind_of(entry), entry->name);
    GB_TRY(catalog_check_complete(entry, err));
    catalog_describe(entry, call->reply);
    return GB_OK;
}

static gb_status finish_create(merger_state *merger, const relay *done, gb_node reply,
                               gb_error *err)
{
    catalog_entry *entry = catalog_find_id(merger, done->layout.object);
    if (!entry)
        return gb_fail(err, GB_NOT_FOUND, "the matrix was dropped while it was being created");
    if (relay_status(done, err) != GB_OK) {
        gb_explain(err, "can't create '%s'", entry->name);
        catalog_drop(merger, entry, NULL);
        return err->code;
    }
    entry->pending = false;
    catalog_announce(merger, entry, "created");
    catalog_describe(entry, reply);
    return GB_OK;
}

const relay_kind relay_create = {"create", finish_create};

static uint64_t machine_of(const merger_state *merger, uint32_t shard)
{
    return gb_u64(gb_root(merger->shards[shard].registration), "machine");
}

static double dense_bytes_on(const merger_state *merger, const gb_layout *layout, uint64_t machine)
{
    uint64_t cols = 0;
    for (uint32_t part = 0; layout && !layout->shape.sparse && part < layout->part_count; part++)
        if (machine_of(merger, layout->shards[part]) == machine)
            cols += layout->bounds[part + 1] - layout->bounds[part];
    return cols ? (double)(cols * layout->shape.rows * gb_dtype_size(layout->shape.dtype)) : 0;
}

/* Each shard checks its own slice, but shards on one machine would all count on the same memory. */
static gb_status check_machines(const merger_state *merger, const gb_layout *layout, gb_error *err)
{
    for (uint32_t part = 0; part < layout->part_count; part++) {
        const uint32_t shard = layout->shards[part];
        const uint64_t machine = machine_of(merger, shard);
        const double total = gb_f64(gb_root(merger->shards[shard].registration), "machine_bytes");
        double needed = dense_bytes_on(merger, layout, machine);
        if (!machine || !total || !needed)
            continue;
        for (size_t i = 0; i < merger->catalog.count; i++)
            needed += dense_bytes_on(merger, ((catalog_entry *)merger->catalog.items[i])->layout,
                                     machine);
        if (needed > total)
            return gb_fail(err, GB_OUT_OF_MEMORY,
                           "the matrices on the machine of shard %u would take %.0f bytes, and it "
                           "has %.0f",
                           shard, needed, total);
    }
    return GB_OK;
}

static gb_status plan_matrix(const merger_state *merger, gb_node request, gb_layout *layout,
                             gb_error *err)
{
    gb_shape shape;
    gb_reader in = gb_read(request, err);
    const uint64_t block = gb_opt_u64(&in, "block", 1, UINT64_MAX, 1);
    GB_TRY(in.status);
    GB_TRY(gb_shape_read(request, &shape, err));
    gb_layout_plan(layout, &shape, merger->last_object + 1, merger->shard_count, block);
    return GB_OK;
}

gb_status admit_create_matrix(void *state, gb_call *call, gb_error *err)
{
    gb_layout layout;
    GB_TRY(plan_matrix(state, call->request, &layout, err));
    GB_TRY(shards_check_ready(state, NULL, call->now_ms, err));
    const char *name = gb_str(call->request, "name");
    if (!catalog_find(state, name) && check_machines(state, &layout, err) != GB_OK)
        return gb_explain(err, "can't create '%.200s'", name);
    return GB_OK;
}

gb_status op_create_matrix(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_layout layout;
    catalog_entry *entry = NULL;
    GB_TRY(plan_matrix(merger, call->request, &layout, err));
    const gb_shape shape = layout.shape;
    GB_TRY(check_create(merger, call->request, &entry, err));
    if (entry) {
        const gb_shape *old = entry->layout ? &entry->layout->shape : NULL;
        const bool matches = old && old->dtype == shape.dtype && old->sparse == shape.sparse &&
                             old->rows == shape.rows && old->cols == shape.cols;
        return answer_existing(entry, matches, call, err);
    }
    entry = catalog_add(merger, ++merger->last_object, call->request);
    entry->pending = true;
    entry->layout = gb_alloc(1, sizeof *entry->layout);
    *entry->layout = layout;
    relay *creation = relay_new(&relay_create, entry->layout, call, true);
    for (uint32_t part = 0; part < entry->layout->part_count; part++)
        gb_layout_write(entry->layout, relay_add_leg(merger, creation, part, "create_slice"));
    relay_start(merger, creation);
    return GB_OK;
}

static gb_status add_model(merger_state *merger, gb_call *call,
                           gb_status (*make)(gb_node, merged_model **, gb_error *), gb_error *err)
{
    catalog_entry *entry = NULL;
    GB_AUTO(model_destroy) merged_model *model = NULL;
    GB_TRY(check_create(merger, call->request, &entry, err));
    GB_TRY(make(call->request, &model, err));
    if (entry)
        return answer_existing(entry, entry->model && model_matches(entry->model, model), call,
                               err);
    entry = catalog_add(merger, ++merger->last_object, call->request);
    entry->model = GB_MOVE(model);
    catalog_announce(merger, entry, "created");
    catalog_describe(entry, call->reply);
    return GB_OK;
}

gb_status op_create_model(void *state, gb_call *call, gb_error *err)
{
    return add_model(state, call, model_new, err);
}

gb_status op_load_model(void *state, gb_call *call, gb_error *err)
{
    return add_model(state, call, model_load, err);
}

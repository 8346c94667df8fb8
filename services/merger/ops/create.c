#include "services/merger/ops/create.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/mechanisms/memory.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/ops/notes.h"
#include "services/merger/ops/restore.h"
#include "services/merger/state/metadata.h"

/* What every create has. */
typedef struct {
    const char *name;
    catalog_entry *existing; /* an object of that name, which `exist_ok` lets stand; or NULL */
} creation;

static gb_status read_creation(const merger_state *merger, gb_node request, creation *wanted,
                               gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const char *name = gb_need_name(&in, "name");
    const bool exist_ok = gb_opt_bool(&in, "exist_ok");
    const gb_node settings = gb_opt_map(&in, "settings");
    GB_TRY(in.status);
    GB_TRY(metadata_check(settings, "settings", err));
    GB_TRY(notes_check(request, err));
    gb_array row_names;
    if (gb_has(request, "row_names") &&
        gb_node_raw_array(gb_field(request, "row_names"), &row_names, err) != GB_OK)
        return gb_explain(err, "field 'row_names'");
    *wanted = (creation){name, catalog_find(merger, name)};
    if (!exist_ok)
        GB_TRY(catalog_check_unused(merger, name, err));
    if (!wanted->existing && merger->catalog.count >= GB_MAX_OBJECTS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit of %d objects is reached",
                       GB_MAX_OBJECTS);
    return GB_OK;
}

static gb_status answer_existing(const catalog_entry *entry, bool matches, gb_call *call,
                                 gb_error *err)
{
    const gb_node settings = gb_field(call->request, "settings");
    if (!matches || (settings.value &&
                     !gb_node_equal(settings, gb_field(gb_root(entry->metadata), "settings"))))
        return gb_fail(err, GB_ALREADY_EXISTS,
                       "there is already a %s named '%s', with another shape or other settings",
                       catalog_kind_of(entry), entry->name);
    GB_TRY(catalog_check_complete(entry, err));
    catalog_describe(entry, call->reply);
    return GB_OK;
}

static gb_status finish_create(const relay *done, gb_node reply, gb_error *err)
{
    merger_state *merger = done->merger;
    catalog_entry *entry = catalog_find_id(merger, done->layout.object);
    if (!entry)
        return gb_fail(err, GB_NOT_FOUND, "the object was dropped while it was being created");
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

/* It waits its turn, or it could take the memory that a dry run has just found free. */
const relay_kind relay_create = {"create", finish_create, .follows_all = true};

static gb_status plan_matrix(const merger_state *merger, gb_node request, gb_layout *layout,
                             uint64_t *block, gb_error *err)
{
    gb_shape shape;
    gb_reader in = gb_read(request, err);
    *block = gb_opt_u64(&in, "block", 1, UINT64_MAX, 0);
    GB_TRY(in.status);
    GB_TRY(gb_shape_read(request, &shape, err));
    catalog_plan(merger, &shape, *block, layout);
    return GB_OK;
}

/* `layout` is that of a matrix, else NULL. What has the name already takes no more. */
static gb_status check_memory(const merger_state *merger, gb_node request, const gb_layout *layout,
                              size_t model_bytes, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const char *name = gb_need_name(&in, "name");
    GB_TRY(in.status);
    const size_t kept = memory_of_row_names(request) + memory_of_notes(gb_field(request, "notes"));
    if (!catalog_find(merger, name) &&
        (memory_check(merger, model_bytes + kept, err) != GB_OK ||
         (layout && memory_check_machines(merger, layout, err) != GB_OK)))
        return gb_explain(err, "can't create '%s'", name);
    return GB_OK;
}

gb_status admit_create_matrix(void *state, gb_call *call, gb_error *err)
{
    gb_layout layout;
    uint64_t block;
    GB_TRY(plan_matrix(state, call->request, &layout, &block, err));
    GB_TRY(relays_admit(state, NULL, call->now_ms, err));
    return check_memory(state, call->request, &layout, 0, err);
}

gb_status admit_create_table(void *state, gb_call *call, gb_error *err)
{
    GB_TRY(relays_admit(state, NULL, call->now_ms, err));
    return check_memory(state, call->request, NULL, 0, err);
}

gb_status admit_model(void *state, gb_call *call, gb_error *err)
{
    size_t bytes;
    GB_TRY(model_measure(call->request, &bytes, err));
    return check_memory(state, call->request, NULL, bytes, err);
}

/* Files a pending matrix or table, and returns it. */
static catalog_entry *add_pending(merger_state *merger, const gb_call *call, const char *name,
                                  const gb_layout *layout)
{
    catalog_entry *entry = catalog_add(merger, ++merger->last_object, name, call->request);
    entry->pending = true;
    entry->layout = memcpy(gb_alloc(1, sizeof *layout), layout, sizeof *layout);
    return entry;
}

/* Has the shards make their parts. A table starts at `step`, and may have `shares` of its keys. */
static void create_slices(merger_state *merger, gb_call *call, const catalog_entry *entry,
                          uint64_t step, const uint64_t *shares)
{
    relay *pending = relay_new(merger, &relay_create, entry->layout, call, true);
    for (uint32_t part = 0; part < entry->layout->part_count; part++) {
        const gb_node request = relay_add_leg(pending, part, "create_slice");
        gb_put_str(request, "kind", catalog_kind_of(entry));
        labels_put(merger, entry, gb_put_map(request, "label"));
        if (entry->table) {
            gb_table_description_write(entry->table, entry->layout, request);
            gb_put_u64(request, "step", step);
            if (shares)
                gb_put_u64(request, "key_share", shares[part]);
        } else {
            gb_layout_write(entry->layout, request);
        }
    }
    relays_start(pending);
    move_note_created(merger, entry);
}

gb_status op_create_matrix(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_layout layout;
    creation wanted = {0};
    uint64_t block;
    GB_TRY(plan_matrix(merger, call->request, &layout, &block, err));
    const gb_shape shape = layout.shape;
    GB_TRY(read_creation(merger, call->request, &wanted, err));
    catalog_entry *entry = wanted.existing;
    if (entry) {
        const gb_shape *old = entry->layout && !entry->table ? &entry->layout->shape : NULL;
        const bool matches = old && old->dtype == shape.dtype && old->sparse == shape.sparse &&
                             old->rows == shape.rows && old->cols == shape.cols;
        return answer_existing(entry, matches, call, err);
    }
    entry = add_pending(merger, call, wanted.name, &layout);
    entry->block = block;
    create_slices(merger, call, entry, 0, NULL);
    return GB_OK;
}

/* A script that is run again asks for the first rate, though a schedule has changed it since. */
static gb_status check_same_table(const catalog_entry *entry, gb_table_settings wanted,
                                  gb_error *err)
{
    if (wanted.optimizer.lr == entry->table->first_lr)
        wanted.optimizer.lr = entry->table->optimizer.lr;
    wanted.first_lr = entry->table->first_lr;
    GB_AUTO_MSG *old = gb_msg_new();
    GB_AUTO_MSG *fresh = gb_msg_new();
    gb_table_settings_write(entry->table, gb_root(old));
    gb_table_settings_write(&wanted, gb_root(fresh));
    for (size_t i = 0; i < gb_length(gb_root(old)); i++) {
        const char *setting;
        GB_TRY(gb_node_str(gb_key(gb_root(old), i), &setting, err));
        if (!gb_node_equal(gb_item(gb_root(old), i), gb_field(gb_root(fresh), setting)))
            return gb_fail(err, GB_ALREADY_EXISTS,
                           "there is already a table named '%s', with another '%s'", entry->name,
                           setting);
    }
    return GB_OK;
}

/* Under l1, FTRL holds a 0 at 0 but doesn't wear other values down, so a table that was not asked
 * for a random start would never be sparse with one. */
static bool starts_from_zeros(const gb_call *call, const gb_optimizer *optimizer)
{
    return optimizer->rule == GB_FTRL && optimizer->l1 > 0 && !call->legacy &&
           !gb_has(call->request, "init") && !gb_has(call->request, "init_scale");
}

gb_status op_create_table(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_table_settings settings;
    creation wanted = {0};
    gb_reader in = gb_read(call->request, err);
    const uint64_t step = gb_opt_u64(&in, "step", 0, INT64_MAX, 0);
    GB_TRY(in.status);
    GB_TRY(gb_table_settings_read(call->request, &settings, err));
    const uint64_t *slot_keys;
    GB_TRY(restore_read_slot_keys(call, &slot_keys, err));
    GB_TRY(read_creation(merger, call->request, &wanted, err));
    catalog_entry *entry = wanted.existing;
    const bool exists_with_random_start =
        entry && entry->table && entry->table->init == GB_INIT_NORMAL;
    if (starts_from_zeros(call, &settings.optimizer) && !exists_with_random_start)
        settings.init = GB_INIT_ZEROS;
    if (entry && entry->table)
        GB_TRY(check_same_table(entry, settings, err));
    if (entry)
        return answer_existing(entry, entry->table != NULL, call, err);
    gb_layout layout;
    catalog_plan(merger, &GB_TABLE_SHAPE, 1, &layout);
    entry = add_pending(merger, call, wanted.name, &layout);
    entry->table = memcpy(gb_alloc(1, sizeof settings), &settings, sizeof settings);
    uint64_t shares[GB_MAX_SHARDS];
    if (slot_keys)
        restore_share_keys(slot_keys, &layout, settings.max_keys, shares);
    create_slices(merger, call, entry, step, slot_keys ? shares : NULL);
    return GB_OK;
}

gb_status op_create_model(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    const bool restored = strcmp(call->op, "load_model") == 0;
    creation wanted = {0};
    GB_AUTO(model_destroy) merged_model *model = NULL;
    GB_TRY(read_creation(merger, call->request, &wanted, err));
    catalog_entry *entry = wanted.existing;
    GB_TRY((restored ? model_load : model_new)(call->request, &model, err));
    if (entry)
        return answer_existing(entry, entry->model && model_matches(entry->model, model), call,
                               err);
    entry = catalog_add(merger, ++merger->last_object, wanted.name, call->request);
    entry->model = GB_MOVE(model);
    catalog_announce(merger, entry, "created");
    catalog_describe(entry, call->reply);
    return GB_OK;
}

#include "protocol/table.h"

#include <float.h>
#include <inttypes.h>

static const char *const init_names[] = {
    [GB_INIT_ZEROS] = "zeros", [GB_INIT_UNIFORM] = "uniform", [GB_INIT_NORMAL] = "normal"};

static const char *const op_names[] = {[GB_PULL] = "pull",
                                       [GB_PUSH] = "push",
                                       [GB_SET_KEYS] = "set_keys",
                                       [GB_DELETE_KEYS] = "delete_keys"};

/* `count` if it is not there. */
static size_t position_of(const char *name, const char *const *names, size_t count)
{
    size_t position = 0;
    while (position < count && strcmp(names[position], name) != 0)
        position++;
    return position;
}

gb_status gb_table_settings_read(gb_node map, gb_table_settings *settings, gb_error *err)
{
    *settings = (gb_table_settings){0};
    GB_TRY(gb_optimizer_read(map, &settings->optimizer, err));
    gb_reader in = gb_read(map, err);
    settings->dim = gb_need_u64(&in, "dim", 1, GB_MAX_DIM);
    settings->first_lr = gb_opt_f64(&in, "first_lr", settings->optimizer.lr);
    const char *init = gb_opt_str(&in, "init", init_names[GB_INIT_NORMAL]);
    settings->init_scale = gb_opt_f64(&in, "init_scale", 0.01);
    settings->seed = gb_opt_u64(&in, "seed", 0, UINT64_MAX, 0);
    settings->admit_after = gb_opt_u64(&in, "admit_after", 1, UINT8_MAX, 1);
    settings->max_candidates = gb_opt_u64(&in, "max_candidates", 1, UINT32_MAX, 1 << 22);
    settings->max_age = gb_opt_u64(&in, "max_age", 0, GB_MAX_AGE - 1, 0);
    settings->max_keys = gb_opt_u64(&in, "max_keys", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    settings->init = (gb_init)position_of(init, init_names, GB_COUNT(init_names));
    if (settings->init == GB_COUNT(init_names))
        return gb_fail(err, GB_INVALID_ARGUMENT, "'init' is zeros, uniform or normal, not '%.40s'",
                       init);
    /* No draw is 8 deviations from 0. */
    if (settings->init_scale < 0 || settings->init_scale > FLT_MAX / 8)
        return gb_fail(err, GB_OUT_OF_RANGE, "'init_scale' must be from 0 to %g, not %g",
                       FLT_MAX / 8, settings->init_scale);
    return GB_OK;
}

void gb_table_settings_write(const gb_table_settings *settings, gb_node map)
{
    gb_put_u64(map, "dim", settings->dim);
    gb_optimizer_write(&settings->optimizer, map);
    gb_put_f64(map, "first_lr", settings->first_lr);
    gb_put_str(map, "init", init_names[settings->init]);
    gb_put_f64(map, "init_scale", settings->init_scale);
    gb_put_u64(map, "seed", settings->seed);
    gb_put_u64(map, "admit_after", settings->admit_after);
    gb_put_u64(map, "max_candidates", settings->max_candidates);
    gb_put_u64(map, "max_age", settings->max_age);
    gb_put_u64(map, "max_keys", settings->max_keys);
}

gb_status gb_table_settings_check(gb_node map, gb_error *err)
{
    gb_table_settings settings;
    GB_TRY(gb_table_settings_read(map, &settings, err));
    GB_AUTO_MSG *known = gb_msg_new();
    gb_table_settings_write(&settings, gb_root(known));
    for (size_t i = 0; i < gb_length(map); i++) {
        const char *name;
        GB_TRY(gb_node_str(gb_key(map, i), &name, err));
        if (!gb_has(gb_root(known), name) && strcmp(name, "weight_decay") != 0)
            return gb_fail(err, GB_INVALID_ARGUMENT, "a table has no setting '%.40s'", name);
    }
    return GB_OK;
}

size_t gb_table_state_floats(const gb_table_settings *settings)
{
    return gb_optimizer_state_floats(&settings->optimizer, settings->dim);
}

gb_status gb_table_description_read(gb_node map, gb_table_settings *settings, gb_layout *layout,
                                    gb_error *err)
{
    GB_TRY(gb_table_settings_read(map, settings, err));
    return gb_layout_read_map(map, &GB_TABLE_SHAPE, layout, err);
}

void gb_table_description_write(const gb_table_settings *settings, const gb_layout *layout,
                                gb_node map)
{
    gb_table_settings_write(settings, map);
    gb_layout_write_map(layout, map);
}

const char *gb_table_op_name(gb_table_op op)
{
    return op_names[op];
}

gb_table_op gb_table_op_from_name(const char *name)
{
    return (gb_table_op)position_of(name, op_names, GB_COUNT(op_names) - 1);
}

gb_status gb_table_items_count(gb_node request, size_t *count, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    *count = gb_has(request, "tables") ? gb_length(gb_need_list(&in, "tables")) : 1;
    GB_TRY(in.status);
    if (*count == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'tables' is empty");
    if (*count > GB_MAX_TABLES)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "%zu tables are over the limit of %d", *count,
                       GB_MAX_TABLES);
    return GB_OK;
}

gb_node gb_table_item(gb_node request_or_reply, size_t index)
{
    const gb_node tables = gb_field(request_or_reply, "tables");
    return tables.value ? gb_item(tables, index) : request_or_reply;
}

gb_node gb_table_item_add(gb_node request_or_reply, bool listed)
{
    if (!listed)
        return request_or_reply;
    const gb_node tables = gb_field(request_or_reply, "tables");
    return gb_put_map(tables.value ? tables : gb_put_list(request_or_reply, "tables"), NULL);
}

bool gb_table_items_change(gb_node request, bool (*says)(gb_node, const char *), const char *field)
{
    size_t count;
    gb_error ignored;
    /* A request that is bound to fail is taken for what it claims, to get the error that it earns.
     */
    if (gb_table_items_count(request, &count, &ignored) != GB_OK)
        return gb_has(request, "seq");
    for (size_t i = 0; i < count; i++)
        if (says(gb_table_item(request, i), field))
            return true;
    return false;
}

bool gb_pull_creates(void *unused, gb_node request)
{
    (void)unused;
    return gb_table_items_change(request, gb_field_is_true, "create");
}

/* An array of `width` elements for each key. */
static const void *need_rows(gb_reader *in, const char *field, gb_dtype dtype, size_t keys,
                             size_t width)
{
    const gb_array array = gb_need_array(in, field, dtype);
    if (in->status == GB_OK && array.count != keys * width)
        in->status = gb_fail(in->err, GB_SHAPE_MISMATCH,
                             "field '%s' has %zu numbers, and %zu keys need %zu each", field,
                             array.count, keys, width);
    return array.data;
}

gb_status gb_table_access_read(gb_node item, gb_table_op op, const gb_table_settings *settings,
                               gb_table_access *access, gb_error *err)
{
    gb_reader in = gb_read(item, err);
    const gb_array keys = gb_need_array(&in, "keys", GB_UINT64);
    *access = (gb_table_access){op, keys.data, keys.count, .wire = GB_FLOAT32};
    access->more = op != GB_PULL && gb_opt_bool(&in, "more");
    if (op == GB_PULL) {
        access->wire = gb_opt_dtype(&in, "wire", GB_FLOAT32);
        access->create = gb_opt_bool(&in, "create");
        access->found = gb_opt_bool(&in, "found");
        access->whole_rows = gb_opt_bool(&in, "whole_rows");
    } else if (op == GB_PUSH) {
        access->values = need_rows(&in, "gradients", GB_FLOAT32, keys.count, settings->dim);
        access->counted = gb_opt_u64(&in, "counted", 0, UINT64_MAX, 0);
        access->has_lr = gb_has(item, "lr");
        access->lr = gb_opt_f64(&in, "lr", 0);
    } else if (op == GB_SET_KEYS) {
        access->state_only = gb_has(item, "state") && !gb_has(item, "values");
        if (!access->state_only)
            access->values = need_rows(&in, "values", GB_FLOAT32, keys.count, settings->dim);
        if (gb_has(item, "state"))
            access->state =
                need_rows(&in, "state", GB_FLOAT32, keys.count, gb_table_state_floats(settings));
        if (gb_has(item, "ages"))
            access->ages = need_rows(&in, "ages", GB_UINT32, keys.count, 1);
    }
    GB_TRY(in.status);
    gb_optimizer optimizer = settings->optimizer;
    if (access->has_lr)
        GB_TRY(gb_optimizer_set(&optimizer, "lr", access->lr, err));
    return gb_wire_check(access->wire, err);
}

size_t gb_pulled_width(const gb_table_access *access, const gb_table_settings *settings)
{
    return settings->dim + (access->whole_rows ? gb_table_state_floats(settings) : 0);
}

gb_status gb_table_access_tally(const gb_table_access *access, size_t dim, uint64_t *bytes,
                                gb_error *err)
{
    if (access->op != GB_DELETE_KEYS)
        *bytes += access->count * dim * sizeof(float);
    if (*bytes > GB_MAX_VALUE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "%" PRIu64 " bytes of values are over the limit of %" PRIu64 " a message",
                       *bytes, GB_MAX_VALUE_BYTES);
    return GB_OK;
}

gb_status gb_wire_check(gb_dtype dtype, gb_error *err)
{
    if (dtype == GB_FLOAT32 || dtype == GB_FLOAT16 || dtype == GB_BFLOAT16)
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT, "the wire is float32, float16 or bfloat16");
}

/* Compares bits, which vectorises and takes in NaN. */
static bool all_below(const float *values, size_t count, int32_t limit_bits)
{
    int32_t beyond = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        beyond |= -((bits & INT32_MAX) >= limit_bits);
    }
    return !beyond;
}

gb_status gb_gradients_check(const uint64_t *keys, size_t count, const float *gradients, size_t dim,
                             gb_dtype wire, gb_error *err)
{
    /* The least float32 that rounds to infinity. */
    const int32_t limit = wire == GB_FLOAT16    ? 0x477FF000
                          : wire == GB_BFLOAT16 ? 0x7F7F8000
                                                : 0x7F800000;
    if (all_below(gradients, count * dim, limit))
        return GB_OK;
    size_t at = 0;
    while (all_below(gradients + at, 1, limit))
        at++;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "the gradient of key %" PRIu64 " is %g in column %zu, which is no finite %s",
                   keys[at / dim], gradients[at], at % dim, gb_dtype_name(wire));
}

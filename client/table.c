/* Handles of tables, and the calls that wait for their answer. */
#include "client/table.h"
#include "client/table_private.h"

#include <math.h>

gb_status gb_table_adopt(gb_client *client, gb_node description, gb_table **tablep, gb_error *err)
{
    GB_TRY(gb_check_kind(description, "table", err));
    GB_AUTO(gb_table_destroy) gb_table *table = gb_alloc(1, sizeof *table);
    *table = (gb_table){client, .wire = GB_FLOAT32};
    GB_TRY(gb_table_description_read(description, &table->settings, &table->layout, err));
    GB_TRY(gb_client_adopt_map(client, &table->layout, err));
    *tablep = GB_MOVE(table);
    return GB_OK;
}

static void put_setting(gb_node map, const gb_setting *setting)
{
    const double number = setting->number;
    if (setting->text)
        gb_put_str(map, setting->name, setting->text);
    else if (number >= 0 && number < 0x1p64 && number == floor(number))
        gb_put_u64(map, setting->name, (uint64_t)number);
    else
        gb_put_f64(map, setting->name, number);
}

gb_status gb_table_create(gb_client *client, const char *name, size_t dim,
                          const gb_setting *settings, bool exist_ok, gb_table **table,
                          gb_error *err)
{
    GB_AUTO_MSG *fields = gb_msg_new();
    for (; settings && settings->name; settings++)
        put_setting(gb_root(fields), settings);
    gb_put_u64(gb_root(fields), "dim", dim);
    GB_TRY(gb_table_settings_check(gb_root(fields), err));
    gb_msg *request = gb_request_named("create_table", name);
    gb_put_fields(gb_root(request), gb_root(fields));
    gb_put_bool(gb_root(request), "exist_ok", exist_ok);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(client, request, &reply, err));
    return gb_table_adopt(client, gb_root(reply), table, err);
}

gb_status gb_table_open(gb_client *client, const char *name, gb_table **table, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_named("lookup", name), &reply, err));
    return gb_table_adopt(client, gb_root(reply), table, err);
}

void gb_table_destroy(gb_table **tablep)
{
    if (*tablep)
        gb_table_abandon_calls(*tablep);
    gb_free(tablep);
}

size_t gb_table_dim(const gb_table *table)
{
    return table->settings.dim;
}

const gb_table_settings *gb_table_settings_of(const gb_table *table)
{
    return &table->settings;
}

const gb_layout *gb_table_layout(const gb_table *table)
{
    return &table->layout;
}

static bool have_same_map(const gb_layout *one, const gb_layout *other)
{
    return one->part_count == other->part_count &&
           memcmp(one->slots, other->slots, sizeof one->slots) == 0;
}

static bool are_current(gb_table *const *tables, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (gb_client_is_stale(tables[i]->client, &tables[i]->layout) ||
            (i > 0 && !have_same_map(&tables[0]->layout, &tables[i]->layout)))
            return false;
    return true;
}

/* The cluster may be resharded between two lookups, but hardly again and again. */
gb_status gb_tables_follow_map(gb_table *const *tables, size_t count, gb_error *err)
{
    enum { MOST_ROUNDS = 8 };
    for (int round = 0; !are_current(tables, count); round++) {
        if (round == MOST_ROUNDS)
            return gb_fail(err, GB_FAILED, "the tables of the call have different partition maps");
        for (size_t i = 0; i < count; i++) {
            gb_table_finish_calls(tables[i]);
            GB_TRY(gb_client_renew_map(tables[i]->client, &tables[i]->layout, err));
        }
    }
    return GB_OK;
}

gb_status gb_table_set_wire(gb_table *table, gb_dtype dtype, gb_error *err)
{
    GB_TRY(gb_wire_check(dtype, err));
    table->wire = dtype;
    return GB_OK;
}

gb_status gb_table_pull(gb_table *table, const uint64_t *keys, size_t count, float *values,
                        gb_error *err)
{
    GB_TRY(gb_table_start_pull(&(gb_pull){table, keys, count, values}, 1, err));
    return gb_table_wait(table, err);
}

gb_status gb_table_push(gb_table *table, const uint64_t *keys, size_t count, const float *gradients,
                        gb_error *err)
{
    GB_TRY(gb_table_start_push(&(gb_push){table, keys, count, gradients}, 1, err));
    return gb_table_wait(table, err);
}

gb_status gb_table_set(gb_table *table, const uint64_t *keys, size_t count, const float *values,
                       gb_error *err)
{
    GB_TRY(gb_table_start(table, &(gb_table_access){GB_SET_KEYS, keys, count, values}, err));
    return gb_table_wait(table, err);
}

gb_status gb_table_delete(gb_table *table, const uint64_t *keys, size_t count, gb_error *err)
{
    GB_TRY(gb_table_start(table, &(gb_table_access){GB_DELETE_KEYS, keys, count}, err));
    return gb_table_wait(table, err);
}

static gb_msg *request_to(const gb_table *table, uint32_t part, const char *op)
{
    return gb_layout_request(&table->layout, part, gb_client_cluster(table->client), op);
}

/* Takes the request. */
static gb_status read_part(gb_table *table, uint32_t part, gb_msg *request, gb_msg **reply,
                           gb_error *err)
{
    gb_pending *pending =
        gb_client_send(table->client, (int)table->layout.shards[part], request, false);
    return gb_client_await(table->client, &pending, reply, err);
}

static gb_status count_keys(gb_table *table, uint64_t *keys, gb_error *err)
{
    GB_TRY(gb_tables_follow_map(&table, 1, err));
    *keys = 0;
    for (uint32_t part = 0; part < table->layout.part_count; part++) {
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(read_part(table, part, request_to(table, part, "count_keys"), &reply, err));
        gb_reader in = gb_read(gb_root(reply), err);
        *keys += gb_need_u64(&in, "count", 0, UINT64_MAX);
        GB_TRY(in.status);
    }
    return GB_OK;
}

gb_status gb_table_size(gb_table *table, uint64_t *keys, gb_error *err)
{
    GB_TRY(gb_table_wait(table, err));
    gb_status status;
    do
        status = count_keys(table, keys, err);
    while (status == GB_MOVED);
    return status;
}

gb_status gb_table_set_lr(gb_table *table, double lr, gb_error *err)
{
    GB_TRY(gb_table_wait(table, err));
    gb_msg *request = gb_request_about("set_lr", table->layout.object);
    gb_put_f64(gb_root(request), "lr", lr);
    return gb_client_change_relayed(table->client, request, NULL, err);
}

gb_status gb_table_nearest(gb_table *table, const float *vector, const char *metric, size_t *count,
                           uint64_t *keys, float *scores, gb_error *err)
{
    GB_TRY(gb_table_wait(table, err));
    gb_msg *request = gb_request_about("nearest", table->layout.object);
    gb_put_array(gb_root(request), "vector", (gb_array){GB_FLOAT32, table->settings.dim, vector});
    gb_put_str(gb_root(request), "metric", metric);
    gb_put_u64(gb_root(request), "k", *count);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(table->client, request, &reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    const gb_array best = gb_need_array(&in, "keys", GB_UINT64);
    const gb_array scored = gb_need_array(&in, "scores", GB_FLOAT32);
    GB_TRY(in.status);
    *count = GB_MIN(*count, GB_MIN(best.count, scored.count));
    memcpy(keys, best.data, *count * sizeof *keys);
    memcpy(scores, scored.data, *count * sizeof *scores);
    return GB_OK;
}

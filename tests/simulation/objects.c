#include "tests/simulation/objects.h"

#include "protocol/reader.h"

#include <math.h>

/* Wide enough that every shard of every cluster holds some. */
enum { DENSE_COLUMNS = 8 * ITEMS, CELLS = ITEMS * LANES };

static const char *const names[KINDS] = {"dense", "sparse", "table", "adagrad", "model"};
static const uint64_t every_row[LANES] = {0, 1, 2, 3, 4, 5, 6, 7};

void object_init(object *fresh, object_kind kind)
{
    fresh->kind = kind;
    fresh->book.name = names[kind];
    for (int i = 0; i < ITEMS; i++)
        fresh->keys[i] = kind == DENSE ? (uint64_t)(DENSE_COLUMNS / ITEMS * i) + random_bits() % 8
                                       : random_bits();
}

static gb_status create_model(handle *hold, gb_error *err)
{
    gb_msg *request = gb_request_named("create_model", names[MODEL]);
    gb_put_array(gb_put_list(gb_root(request), "weights"), NULL,
                 (gb_array){GB_FLOAT32, CELLS, (float[CELLS]){0}});
    gb_put_bool(gb_root(request), "exist_ok", true);
    return gb_client_change(hold->client, request, NULL, err);
}

static gb_status create(handle *hold, gb_error *err)
{
    const object_kind kind = hold->target->kind;
    const gb_shape shape = {GB_FLOAT32, kind == SPARSE, LANES, kind == DENSE ? DENSE_COLUMNS : 0};
    const gb_setting settings[] = {{"optimizer", .text = kind == TABLE ? "sgd" : "adagrad"},
                                   {"lr", 1},
                                   {"init", .text = "zeros"},
                                   {0}};
    if (kind == DENSE || kind == SPARSE)
        return gb_matrix_create(hold->client, names[kind], &shape, true, &hold->matrix, err);
    if (kind == MODEL)
        return create_model(hold, err);
    return gb_table_create(hold->client, names[kind], LANES, settings, true, &hold->table, err);
}

gb_status handle_open(handle *hold, gb_error *err)
{
    object *target = hold->target;
    handle_close(hold);
    if (target->id && target->kind == MODEL)
        return GB_OK;
    if (target->id && (target->kind == DENSE || target->kind == SPARSE))
        return gb_matrix_open(hold->client, target->book.name, &hold->matrix, err);
    if (target->id)
        return gb_table_open(hold->client, target->book.name, &hold->table, err);
    GB_TRY(create(hold, err));
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(
        gb_client_read(hold->client, gb_request_named("lookup", target->book.name), &reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    target->id = gb_need_u64(&in, "object", 1, UINT64_MAX);
    return in.status;
}

void handle_close(handle *hold)
{
    gb_matrix_destroy(&hold->matrix);
    gb_table_destroy(&hold->table);
}

route route_for(object_kind kind, route wanted, bool changes)
{
    if (kind == MODEL || (kind == OPTIMIZER_STATE && !changes))
        return RELAYED;
    if (wanted == FUNCTION && (kind != DENSE || !changes))
        return RELAYED;
    return wanted == PIPELINED && !changes ? DIRECT : wanted;
}

typedef struct {
    size_t count;
    int items[ITEMS];
    uint64_t keys[ITEMS];
} selection;

static selection select_items(const object *target, unsigned items)
{
    selection chosen = {0};
    for (int i = 0; i < ITEMS; i++) {
        if (items >> i & 1) {
            chosen.items[chosen.count] = i;
            chosen.keys[chosen.count++] = target->keys[i];
        }
    }
    return chosen;
}

static void put_keys(gb_msg *request, const char *field, const uint64_t *keys, size_t key_count)
{
    gb_put_array(gb_root(request), field, (gb_array){GB_UINT64, key_count, keys});
}

static gb_status copy_floats(gb_node node, size_t wanted, float *values, gb_error *err)
{
    gb_array array;
    GB_TRY(gb_node_array(node, GB_FLOAT32, &array, err));
    if (array.count != wanted)
        return gb_fail(err, GB_SHAPE_MISMATCH, "got %zu values, not %zu", array.count, wanted);
    memcpy(values, array.data, wanted * sizeof *values);
    return GB_OK;
}

static gb_status increment(handle *hold, route way, const change *made, gb_error *err)
{
    const selection chosen = select_items(hold->target, made->items);
    const gb_cells cells = {&every_row[made->lane], 1, chosen.keys, .col_count = chosen.count};
    float values[ITEMS];
    for (size_t i = 0; i < ITEMS; i++)
        values[i] = (float)made->amount;
    if (way == DIRECT)
        return gb_matrix_write(hold->matrix, GB_WRITE_INCREMENT, &cells, values, err);
    if (way == PIPELINED)
        return gb_matrix_start_write(hold->matrix, GB_WRITE_INCREMENT, &cells, values, err);
    const gb_value row = {GB_UINT64, GB_SCALAR, cells.rows};
    if (way == FUNCTION)
        return gb_matrix_psf(hold->matrix, "add_s",
                             (gb_value[]){row, row, {GB_FLOAT32, GB_SCALAR, values}}, 3, NULL, err);
    gb_msg *request = gb_request_about("increment", hold->target->id);
    put_keys(request, "rows", cells.rows, 1);
    put_keys(request, "cols", chosen.keys, chosen.count);
    gb_put_array(gb_root(request), "values", (gb_array){GB_FLOAT32, chosen.count, values});
    return gb_client_change_relayed(hold->client, request, NULL, err);
}

/* SGD subtracts the gradient, and AdaGrad's state adds its square. */
static gb_status push(handle *hold, route way, const change *made, gb_error *err)
{
    const selection chosen = select_items(hold->target, made->items);
    float gradients[ITEMS][LANES] = {0};
    for (size_t i = 0; i < ITEMS; i++)
        gradients[i][made->lane] =
            (float)(hold->target->kind == TABLE ? -made->amount : sqrt(made->amount));
    if (way == DIRECT)
        return gb_table_push(hold->table, chosen.keys, chosen.count, gradients[0], err);
    if (way == PIPELINED)
        return gb_table_start_push(&(gb_push){hold->table, chosen.keys, chosen.count, gradients[0]},
                                   1, err);
    gb_msg *request = gb_request_about("push", hold->target->id);
    put_keys(request, "keys", chosen.keys, chosen.count);
    gb_put_array(gb_root(request), "gradients",
                 (gb_array){GB_FLOAT32, chosen.count * LANES, gradients});
    return gb_client_change_relayed(hold->client, request, NULL, err);
}

static gb_status take_weights(gb_msg *reply, sample *found, gb_error *err)
{
    float weights[CELLS];
    GB_TRY(copy_floats(gb_item(gb_field(gb_root(reply), "weights"), 0), CELLS, weights, err));
    found->items = EVERY_ITEM;
    for (int i = 0; i < CELLS; i++)
        found->lanes[i / LANES][i % LANES] = weights[i];
    return GB_OK;
}

static gb_status merge(handle *hold, const change *made, sample *found, gb_error *err)
{
    float updates[ITEMS][LANES] = {0};
    for (int i = 0; i < ITEMS; i++)
        updates[i][made->lane] = made->items >> i & 1 ? (float)made->amount : 0;
    gb_msg *request = gb_request_about("merge", hold->target->id);
    gb_put_f64(gb_root(request), "error", 1);
    gb_put_array(gb_put_list(gb_root(request), "updates"), NULL,
                 (gb_array){GB_FLOAT32, CELLS, updates});
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(hold->client, request, &reply, err));
    return take_weights(reply, found, err);
}

gb_status handle_change(handle *hold, route way, const change *made, sample *found, gb_error *err)
{
    if (hold->matrix)
        return increment(hold, way, made, err);
    return hold->table ? push(hold, way, made, err) : merge(hold, made, found, err);
}

gb_status handle_wait(handle *hold, gb_error *err)
{
    return hold->matrix ? gb_matrix_wait(hold->matrix, err) : gb_table_wait(hold->table, err);
}

static gb_status read_relayed(handle *hold, const selection *chosen, float *values, gb_error *err)
{
    gb_msg *request = gb_request_about(hold->matrix ? "get" : "pull", hold->target->id);
    put_keys(request, hold->matrix ? "cols" : "keys", chosen->keys, chosen->count);
    if (hold->matrix)
        put_keys(request, "rows", every_row, LANES);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(hold->client, request, &reply, err));
    return copy_floats(gb_field(gb_root(reply), "values"), chosen->count * LANES, values, err);
}

static gb_status read_values(handle *hold, route way, sample *found, gb_error *err)
{
    const selection chosen = select_items(hold->target, found->items);
    const gb_cells cells = {every_row, LANES, chosen.keys, .col_count = chosen.count};
    float values[CELLS];
    if (way == RELAYED)
        GB_TRY(read_relayed(hold, &chosen, values, err));
    else if (hold->matrix)
        GB_TRY(gb_matrix_get(hold->matrix, &cells, values, err));
    else
        GB_TRY(gb_table_pull(hold->table, chosen.keys, chosen.count, values, err));
    for (size_t i = 0; i < chosen.count; i++)
        for (size_t lane = 0; lane < LANES; lane++)
            found->lanes[chosen.items[i]][lane] =
                values[hold->matrix ? lane * chosen.count + i : i * LANES + lane];
    return GB_OK;
}

static gb_status take_page(const object *target, gb_msg *page, sample *found, gb_error *err)
{
    gb_reader in = gb_read(gb_root(page), err);
    const gb_array keys = gb_need_array(&in, "keys", GB_UINT64);
    GB_TRY(in.status);
    float state[CELLS];
    if (keys.count > ITEMS)
        return gb_fail(err, GB_FAILED, "a scan found %zu keys", keys.count);
    GB_TRY(copy_floats(gb_field(gb_root(page), "state"), keys.count * LANES, state, err));
    for (size_t i = 0; i < keys.count * LANES; i++)
        for (int item = 0; item < ITEMS; item++)
            if (target->keys[item] == ((const uint64_t *)keys.data)[i / LANES])
                found->lanes[item][i % LANES] = state[i];
    return GB_OK;
}

static gb_status scan_state(handle *hold, sample *found, gb_error *err)
{
    *found = (sample){EVERY_ITEM};
    GB_AUTO_MSG *page = NULL;
    do {
        gb_msg *request = gb_request_about("scan", hold->target->id);
        gb_put_bool(gb_root(request), "state", true);
        if (page)
            gb_put_copy(gb_root(request), "cursor", gb_field(gb_root(page), "cursor"));
        gb_msg_destroy(&page);
        GB_TRY(gb_client_read(hold->client, request, &page, err));
        GB_TRY(take_page(hold->target, page, found, err));
    } while (gb_has(gb_root(page), "cursor"));
    return GB_OK;
}

gb_status handle_read(handle *hold, route way, sample *found, gb_error *err)
{
    if (hold->target->kind == OPTIMIZER_STATE)
        return scan_state(hold, found, err);
    if (hold->target->kind != MODEL)
        return read_values(hold, way, found, err);
    gb_msg *request = gb_request_about("lookup", hold->target->id);
    gb_put_bool(gb_root(request), "contents", true);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(hold->client, request, &reply, err));
    return take_weights(reply, found, err);
}

gb_status handle_count_steps(handle *hold, uint64_t *steps, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(hold->client, gb_request_about("count_keys", hold->target->id), &reply,
                          err));
    gb_reader in = gb_read(gb_root(reply), err);
    *steps = gb_need_u64(&in, "step", 0, UINT64_MAX);
    return in.status;
}

#include "protocol/exchange.h"

#include "protocol/reader.h"

size_t gb_runs_count(const gb_row_runs *runs)
{
    size_t count = 0;
    while (count < GB_MAX_RUNS && runs->items[count].columns)
        count++;
    return count;
}

size_t gb_runs_columns(const gb_row_runs *runs)
{
    size_t columns = 0;
    for (size_t i = 0; i < GB_MAX_RUNS; i++)
        columns += runs->items[i].columns;
    return columns;
}

void gb_runs_put(const gb_row_runs *runs, gb_node map)
{
    const gb_node list = gb_put_list(map, "runs");
    for (size_t i = 0; i < gb_runs_count(runs); i++) {
        gb_put_u64(list, NULL, runs->items[i].columns);
        gb_put_u64(list, NULL, runs->items[i].rule);
    }
}

gb_status gb_runs_read(gb_node map, const gb_table_settings *settings, gb_row_runs *runs,
                       gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_array list = gb_need_array(&in, "runs", GB_UINT32);
    GB_TRY(in.status);
    if (list.count == 0 || list.count % 2 || list.count / 2 > GB_MAX_RUNS)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "field 'runs' must have 1 to %d pairs of columns and a rule", GB_MAX_RUNS);
    *runs = (gb_row_runs){0};
    for (size_t i = 0; i < list.count / 2; i++) {
        const uint32_t *pair = (const uint32_t *)list.data + 2 * i;
        if (pair[0] == 0 || pair[1] > GB_AVERAGED)
            return gb_fail(err, GB_INVALID_ARGUMENT, "run %zu has no columns, or an unknown rule",
                           i);
        runs->items[i] = (gb_row_run){pair[0], (gb_run_rule)pair[1]};
    }
    const size_t stored = settings->dim + gb_table_state_floats(settings);
    if (gb_runs_columns(runs) > stored)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the runs have %zu columns, and a stored row %zu",
                       gb_runs_columns(runs), stored);
    return GB_OK;
}

size_t gb_wire_elements(gb_dtype wire, const gb_row_runs *runs, size_t rows)
{
    return rows * gb_wire_row_bytes(wire, gb_runs_columns(runs)) / gb_dtype_size(wire);
}

gb_status gb_exchange_read(gb_node item, const gb_table_settings *settings, gb_exchange *exchange,
                           gb_error *err)
{
    gb_reader in = gb_read(item, err);
    *exchange = (gb_exchange){.pushes = gb_has(item, "keys"), .pulls = gb_has(item, "wanted")};
    exchange->wire = gb_opt_dtype(&in, "wire", GB_FLOAT32);
    GB_TRY(in.status);
    if (exchange->wire != GB_FLOAT32 && exchange->wire != GB_BFLOAT16 && exchange->wire != GB_UINT8)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "the wire of an exchange is float32, bfloat16 or uint8");
    if (exchange->pushes) {
        exchange->keys = gb_need_array(&in, "keys", GB_UINT64);
        exchange->changes = gb_need_array(&in, "changes", exchange->wire);
        exchange->round = gb_opt_u64(&in, "round", 0, UINT64_MAX, 0);
        exchange->more = gb_opt_bool(&in, "more");
    }
    if (exchange->pulls)
        exchange->wanted = gb_need_array(&in, "wanted", GB_UINT64);
    GB_TRY(in.status);
    GB_TRY(gb_runs_read(item, settings, &exchange->runs, err));
    const size_t each = gb_wire_elements(exchange->wire, &exchange->runs, 1);
    if (exchange->changes.count != exchange->keys.count * each)
        return gb_fail(err, GB_SHAPE_MISMATCH,
                       "field 'changes' has %zu numbers, and %zu keys need %zu each",
                       exchange->changes.count, exchange->keys.count, each);
    return GB_OK;
}

bool gb_exchange_pushes(void *unused, gb_node request)
{
    (void)unused;
    return gb_table_items_change(request, gb_has, "keys");
}

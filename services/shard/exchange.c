/* Training in rounds: a worker pushes its changes to some rows, and pulls the rows that it needs
 * next. engine/table/round.h says what becomes of the changes. */
#include "services/shard/shard.h"

#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

/* After this long without a push, a table's rounds are closed to free their memory. */
enum { IDLE_ROUNDS_MS = 30000 };

typedef struct {
    shard_holding *holding;
    gb_exchange exchange;
    uint64_t *positions;
} exchange_item;

typedef struct {
    size_t count;
    exchange_item *items;
} exchange_items;

static void release_items(exchange_items *all)
{
    for (size_t i = 0; all->items && i < all->count; i++)
        free(all->items[i].positions);
    free(all->items);
}

static gb_status read_items(shard_state *shard, gb_node request, exchange_items *all, gb_error *err)
{
    GB_TRY(gb_table_items_count(request, &all->count, err));
    all->items = gb_alloc(all->count, sizeof *all->items);
    uint64_t bytes = 0;
    for (exchange_item *each = all->items; each < all->items + all->count; each++) {
        const gb_node item = gb_table_item(request, (size_t)(each - all->items));
        gb_table_part *table;
        GB_TRY(shard_find_table(shard, item, &table, err));
        each->holding = shard_find_holding(shard, gb_table_part_layout(table)->object);
        for (const exchange_item *earlier = all->items; earlier < each; earlier++)
            if (earlier->holding == each->holding)
                return gb_fail(err, GB_INVALID_ARGUMENT, "field 'tables' has a table twice");
        GB_TRY(gb_exchange_read(item, gb_table_part_settings(table), &each->exchange, err));
        const gb_table_access pull = {GB_PULL, .count = each->exchange.wanted.count};
        GB_TRY(gb_table_access_tally(&pull, gb_runs_columns(&each->exchange.runs), &bytes, err));
    }
    return GB_OK;
}

/* Unless it is to count `exactly`, it takes every key for new. */
static size_t growth_by(const exchange_items *all, bool exactly)
{
    size_t bytes = 0;
    for (const exchange_item *each = all->items; each < all->items + all->count; each++) {
        const gb_table_part *table = each->holding->table;
        const gb_array keys = each->exchange.keys;
        const size_t missing =
            exactly ? gb_table_part_missing(table, keys.data, keys.count) : keys.count;
        bytes += gb_table_exchange_growth(table, &each->exchange, missing);
    }
    return bytes;
}

gb_status shard_admit_exchange(void *state, gb_call *call, gb_error *err)
{
    GB_AUTO(release_items) exchange_items all = {0};
    /* Only what is promised to others needs looking after. The change finds any other fault. */
    if (!gb_pages_reserved() || read_items(state, call->request, &all, err) != GB_OK)
        return GB_OK;
    const size_t bound = growth_by(&all, false);
    const size_t needed = bound > gb_pages_spare() / 2 ? growth_by(&all, true) : bound;
    return shard_check_room(state, needed, call->now_ms, err);
}

static gb_status push_all(shard_state *shard, exchange_items *all, int64_t now_ms, gb_error *err)
{
    for (exchange_item *each = all->items; each < all->items + all->count; each++) {
        if (!each->exchange.pushes)
            continue;
        each->positions = gb_resize(NULL, each->exchange.keys.count + 1, sizeof *each->positions);
        if (gb_table_exchange_prepare(each->holding->table, &each->exchange, each->positions,
                                      err) != GB_OK)
            return gb_explain(err, "shard %u", shard->id);
    }
    for (exchange_item *each = all->items; each < all->items + all->count; each++) {
        if (!each->exchange.pushes)
            continue;
        gb_table_exchange_push(each->holding->table, &each->exchange, each->positions);
        each->holding->exchanged_ms = now_ms;
    }
    return GB_OK;
}

static gb_status serve(shard_state *shard, gb_call *call, bool is_repeat, gb_error *err)
{
    GB_AUTO(release_items) exchange_items all = {0};
    GB_TRY(read_items(shard, call->request, &all, err));
    for (size_t i = 0; i < all.count; i++)
        GB_TRY(gb_table_exchange_check(all.items[i].holding->table, &all.items[i].exchange, err));
    if (!is_repeat)
        GB_TRY(push_all(shard, &all, call->now_ms, err));
    if (!gb_outbox_is_live(shard->out))
        return GB_OK;
    for (const exchange_item *each = all.items; each < all.items + all.count; each++) {
        const gb_node item = gb_table_item_add(call->reply, gb_has(call->request, "tables"));
        if (each->exchange.pulls)
            gb_table_exchange_pull(each->holding->table, &each->exchange, item);
    }
    gb_outbox_sync_soon(shard->out, call->now_ms, call->reply);
    return GB_OK;
}

gb_status shard_exchange(void *state, gb_call *call, gb_error *err)
{
    return serve(state, call, false, err);
}

gb_status shard_exchange_again(void *state, gb_call *call, gb_error *err)
{
    return shard_answer_repeat(serve(state, call, true, err), call);
}

gb_status shard_close_rounds(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const shard_holding *holding =
        shard_find_holding(state, gb_need_u64(&in, "object", 1, UINT64_MAX));
    GB_TRY(in.status);
    if (holding && holding->table)
        gb_table_part_close_rounds(holding->table);
    return GB_OK;
}

void shard_expire_rounds(shard_state *shard, int64_t now_ms)
{
    for (size_t i = 0; i < shard->holdings.count; i++) {
        shard_holding *holding = shard->holdings.items[i];
        if (!holding->table || !gb_table_part_has_open_rounds(holding->table))
            continue;
        if (!holding->exchanged_ms)
            holding->exchanged_ms = now_ms;
        if (now_ms - holding->exchanged_ms < IDLE_ROUNDS_MS)
            continue;
        holding->exchanged_ms = now_ms;
        gb_msg *request = gb_request_new("close_rounds");
        gb_put_u64(gb_root(request), "object", holding->object);
        gb_outbox_submit(shard->out, request);
    }
}

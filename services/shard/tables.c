/* A shard's operations on tables. */
#include "services/shard/shard.h"

#include "protocol/cursor.h"
#include "protocol/reader.h"

#include <stdlib.h>

/* What a request wants of each of its tables. */
typedef struct {
    size_t count;
    struct {
        gb_table_part *table;
        gb_table_access access;
        gb_table_change *change;
    } * items;
} request_items;

static void release_items(request_items *wanted)
{
    for (size_t i = 0; wanted->items && i < wanted->count; i++)
        gb_table_change_destroy(&wanted->items[i].change);
    free(wanted->items);
}

static gb_status read_items(shard_state *shard, const gb_call *call, request_items *wanted,
                            gb_error *err)
{
    const gb_node request = call->request;
    const gb_table_op op = gb_table_op_from_name(call->op);
    GB_TRY(gb_table_items_count(request, &wanted->count, err));
    wanted->items = gb_alloc(wanted->count, sizeof *wanted->items);
    uint64_t bytes = 0;
    for (size_t i = 0; i < wanted->count; i++) {
        const gb_node item = gb_table_item(request, i);
        gb_table_access *access = &wanted->items[i].access;
        gb_table_part *table;
        GB_TRY(shard_find_table(shard, item, &table, err));
        for (size_t earlier = 0; earlier < i; earlier++)
            if (wanted->items[earlier].table == table)
                return gb_fail(err, GB_INVALID_ARGUMENT, "field 'tables' has a table twice");
        wanted->items[i].table = table;
        GB_TRY(gb_table_access_read(item, op, gb_table_part_settings(table), access, err));
        access->legacy = call->legacy;
        GB_TRY(gb_table_access_tally(access, gb_pulled_width(access, gb_table_part_settings(table)),
                                     &bytes, err));
        GB_TRY(gb_table_part_check(table, access, err));
    }
    return GB_OK;
}

/* Once a pull has created its keys, only the memo can tell a repeat which of them were there. */
static void pull(const gb_table_part *table, gb_table_access access, size_t index, bool changes,
                 gb_call *call)
{
    const gb_node item = gb_table_item_add(call->reply, gb_has(call->request, "tables"));
    const gb_node noted = gb_field(gb_table_item(gb_root(call->memo), index), "found");
    const bool recalls = !changes && noted.value;
    access.found &= !recalls;
    gb_table_part_pull(table, &access, item);
    if (recalls)
        gb_put_copy(item, "found", noted);
    else if (changes && call->memo)
        gb_put_copy(gb_table_item_add(gb_root(call->memo), true), "found", gb_field(item, "found"));
}

static gb_status serve(shard_state *shard, gb_call *call, bool changes, gb_error *err)
{
    GB_AUTO(release_items) request_items wanted = {0};
    GB_TRY(read_items(shard, call, &wanted, err));
    for (size_t i = 0; changes && i < wanted.count; i++)
        if (gb_table_change_prepare(wanted.items[i].table, &wanted.items[i].access,
                                    &wanted.items[i].change, err) != GB_OK)
            return gb_explain(err, "shard %u", shard->id);
    if (changes && gb_field_is_true(call->request, "keep_found"))
        call->memo = gb_msg_new();
    for (size_t i = 0; i < wanted.count; i++)
        if (wanted.items[i].access.op == GB_PULL)
            pull(wanted.items[i].table, wanted.items[i].access, i, changes, call);
    for (size_t i = 0; changes && i < wanted.count; i++)
        gb_table_change_apply(wanted.items[i].change);
    for (size_t i = 0; changes && i < wanted.count; i++)
        gb_table_change_trim(wanted.items[i].change);
    return GB_OK;
}

static gb_status change_keys(void *state, gb_call *call, gb_error *err)
{
    return serve(state, call, true, err);
}

gb_status shard_change_keys(void *state, gb_call *call, gb_error *err)
{
    return shard_run_change(state, change_keys, call, err);
}

gb_status shard_pull(void *state, gb_call *call, gb_error *err)
{
    return gb_pull_creates(state, call->request) ? shard_change_keys(state, call, err)
                                                 : serve(state, call, false, err);
}

gb_status shard_pull_again(void *state, gb_call *call, gb_error *err)
{
    return shard_answer_repeat(serve(state, call, false, err), call);
}

gb_status shard_count_keys(void *state, gb_call *call, gb_error *err)
{
    gb_table_part *table;
    GB_TRY(shard_find_table(state, call->request, &table, err));
    gb_put_u64(call->reply, "count", gb_table_part_count(table));
    gb_put_u64(call->reply, "step", gb_table_part_step(table));
    const gb_imported imported = gb_table_part_imported(table);
    if (imported.table)
        gb_put_plain_array(call->reply, "imported",
                           (gb_array){GB_UINT64, 2, (uint64_t[]){imported.table, imported.digest}});
    return GB_OK;
}

static gb_status set_lr(void *state, gb_call *call, gb_error *err)
{
    gb_table_part *table;
    GB_TRY(shard_find_table(state, call->request, &table, err));
    gb_reader in = gb_read(call->request, err);
    const double lr = gb_need_f64(&in, "lr");
    GB_TRY(in.status);
    return gb_table_part_set_lr(table, lr, err);
}

gb_status shard_set_lr(void *state, gb_call *call, gb_error *err)
{
    GB_TRY(shard_check_from_merger(call, "set_lr", err));
    return shard_run_change(state, set_lr, call, err);
}

static gb_status set_step(void *state, gb_call *call, gb_error *err)
{
    gb_table_part *table;
    GB_TRY(shard_find_table(state, call->request, &table, err));
    gb_step_change change;
    GB_TRY(gb_step_change_read(call->request, &change, err));
    gb_table_part_set_step(table, change.step);
    gb_table_part_age(table, change.aged);
    if (change.imported)
        gb_table_part_set_imported(table, (gb_imported){change.imported[0], change.imported[1]});
    return GB_OK;
}

gb_status shard_set_step(void *state, gb_call *call, gb_error *err)
{
    GB_TRY(shard_check_from_merger(call, "set_step", err));
    return shard_run_change(state, set_step, call, err);
}

gb_status shard_scan(void *state, gb_call *call, gb_error *err)
{
    gb_table_part *table;
    GB_TRY(shard_find_table(state, call->request, &table, err));
    return gb_table_part_scan(table, call->request, call->reply, err);
}

gb_status shard_nearest(void *state, gb_call *call, gb_error *err)
{
    gb_table_part *table;
    GB_TRY(shard_find_table(state, call->request, &table, err));
    return gb_table_part_nearest(table, call->request, call->reply, err);
}

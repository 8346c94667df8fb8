#include "services/merger/ops/tables.h"

#include "protocol/cursor.h"
#include "protocol/keys.h"
#include "protocol/nearest.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/relays.h"

gb_status admit_tables(void *state, gb_call *call, gb_error *err)
{
    return relays_admit(state, NULL, call->now_ms, err);
}

/* `pull` is an item of the request, with the floats of each key as `dim`. */
static gb_status gather_pull(const relay *done, size_t index, gb_node pull, gb_node reply,
                             gb_error *err)
{
    gb_reader in = gb_read(pull, err);
    const gb_table_settings settings = {
        .dim = gb_need_u64(&in, "dim", 1, (1 + GB_MAX_STATES) * GB_MAX_DIM)};
    GB_TRY(in.status);
    gb_table_access access;
    GB_TRY(gb_table_access_read(pull, GB_PULL, &settings, &access, err));
    const size_t count = access.count * settings.dim;
    void *values = gb_put_new_array(reply, "values", access.wire, count);
    uint8_t *found = access.found ? gb_put_new_array(reply, "found", GB_UINT8, access.count) : NULL;
    GB_AUTO(gb_free)
    float *wide = access.wire == GB_FLOAT32 ? NULL : gb_resize(NULL, count + 1, sizeof *wide);
    GB_AUTO(gb_key_split_destroy)
    gb_key_split *split = gb_key_split_new(access.keys, access.count, &done->layout);
    for (size_t i = 0; i < done->leg_count; i++)
        GB_TRY(gb_key_run_gather(gb_key_run_of(split, done->legs[i].part, 0, 1),
                                 gb_table_item(gb_root(done->legs[i].reply), index), settings.dim,
                                 wide ? wide : values, found, err));
    if (wide)
        gb_floats_narrow(wide, count, access.wire, values);
    return GB_OK;
}

static gb_status finish_pull(const relay *done, gb_node reply, gb_error *err)
{
    const gb_node pulls = gb_root(done->context);
    size_t count;
    GB_TRY(relay_write_status(done, err));
    GB_TRY(gb_table_items_count(pulls, &count, err));
    for (size_t i = 0; i < count; i++)
        GB_TRY(gather_pull(done, i, gb_table_item(pulls, i),
                           gb_table_item_add(reply, gb_has(pulls, "tables")), err));
    return GB_OK;
}

const relay_kind relay_pull = {"pull", finish_pull};

/* Adds one table's share to each leg. `bytes` tallies the request's values. */
static gb_status scatter(relay *pending, const catalog_entry *entry, const gb_call *call,
                         size_t index, uint64_t *bytes, gb_error *err)
{
    const gb_node item = gb_table_item(call->request, index);
    const bool listed = gb_has(call->request, "tables");
    gb_table_access access;
    GB_TRY(gb_table_access_read(item, gb_table_op_from_name(call->op), entry->table, &access, err));
    const size_t width = gb_pulled_width(&access, entry->table);
    GB_TRY(gb_table_access_tally(&access, width, bytes, err));
    GB_AUTO(gb_key_split_destroy)
    gb_key_split *split = gb_key_split_new(access.keys, access.count, entry->layout);
    for (uint32_t part = 0; part < pending->leg_count; part++) {
        const gb_node leg = gb_root(pending->legs[part].request);
        if (pending->changes && access.found)
            gb_put_bool(leg, "keep_found", true); /* the leg may be sent again */
        const gb_node share = gb_table_item_add(leg, listed);
        gb_put_u64(share, "object", entry->id);
        gb_put_u64(share, "map_version", entry->layout->version);
        GB_TRY(gb_key_run_scatter(gb_key_run_of(split, part, 0, 1), &access, entry->table, share,
                                  err));
    }
    if (access.op == GB_PULL) {
        const gb_node pull = gb_table_item_add(gb_root(pending->context), listed);
        relay_copy_fields(pull, item, FIELDS("keys", "wire", "found"));
        gb_put_u64(pull, "dim", width);
        pending->bytes = *bytes;
    }
    return GB_OK;
}

gb_status op_access_keys(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entries[GB_MAX_TABLES] = {0};
    size_t count;
    GB_TRY(gb_table_items_count(call->request, &count, err));
    for (size_t i = 0; i == 0 || i < count; i++) {
        GB_TRY(
            catalog_need_kind(state, "table", gb_table_item(call->request, i), &entries[i], err));
        for (size_t earlier = 0; earlier < i; earlier++)
            if (entries[earlier] == entries[i])
                return gb_fail(err, GB_INVALID_ARGUMENT, "field 'tables' has '%s' twice",
                               entries[i]->name);
    }
    const bool pulls = gb_table_op_from_name(call->op) == GB_PULL;
    GB_AUTO(relay_destroy)
    relay *pending = relay_to_all(state, pulls ? &relay_pull : &relay_plain, entries[0]->layout,
                                  call, !pulls || gb_pull_creates(state, call->request), call->op);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (scatter(pending, entries[i], call, i, &bytes, err) != GB_OK)
            return gb_explain(err, "table '%s'", entries[i]->name);
    GB_TRY(relay_pass_abandoned(pending, call->request, err));
    return relays_start_checked(GB_MOVE(pending), err);
}

static gb_status finish_count(const relay *done, gb_node reply, gb_error *err)
{
    GB_TRY(relay_status(done, err));
    uint64_t count = 0;
    uint64_t step = 0;
    for (size_t i = 0; i < done->leg_count; i++) {
        gb_reader in = gb_read(gb_root(done->legs[i].reply), err);
        count += gb_need_u64(&in, "count", 0, UINT64_MAX);
        const uint64_t reached = gb_need_u64(&in, "step", 0, UINT64_MAX);
        GB_TRY(in.status);
        step = GB_MAX(step, reached);
        gb_put_copy(reply, "imported", gb_field(in.map, "imported"));
    }
    gb_put_u64(reply, "count", count);
    gb_put_u64(reply, "step", step);
    return GB_OK;
}

gb_status op_count_keys(void *state, gb_call *call, gb_error *err)
{
    static const relay_kind kind = {"count_keys", finish_count};
    catalog_entry *entry;
    GB_TRY(catalog_need_kind(state, "table", call->request, &entry, err));
    relays_start(relay_to_all(state, &kind, entry->layout, call, false, call->op));
    return GB_OK;
}

/* Relays a change that has the same `fields` for every shard of the table. */
static gb_status change_everywhere(merger_state *merger, const catalog_entry *entry, gb_call *call,
                                   gb_msg *fields, gb_error *err)
{
    GB_AUTO(relay_destroy)
    relay *pending = relay_to_all(merger, &relay_plain, entry->layout, call, true, call->op);
    GB_TRY(relay_pass_abandoned(pending, call->request, err));
    for (size_t i = 0; i < pending->leg_count; i++)
        gb_put_fields(gb_root(pending->legs[i].request), gb_root(fields));
    relays_start(GB_MOVE(pending));
    return GB_OK;
}

gb_status op_set_lr(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need_kind(state, "table", call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const double lr = gb_need_f64(&in, "lr");
    GB_TRY(in.status);
    gb_optimizer changed = entry->table->optimizer;
    GB_TRY(gb_optimizer_set(&changed, "lr", lr, err));
    GB_AUTO_MSG *fields = gb_msg_new();
    gb_put_f64(gb_root(fields), "lr", lr);
    GB_TRY(change_everywhere(state, entry, call, fields, err));
    entry->table->optimizer = changed;
    return GB_OK;
}

gb_status op_set_step(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need_kind(state, "table", call->request, &entry, err));
    gb_step_change change;
    GB_TRY(gb_step_change_read(call->request, &change, err));
    GB_AUTO_MSG *fields = gb_msg_new();
    gb_step_change_put(&change, gb_root(fields));
    return change_everywhere(state, entry, call, fields, err);
}

static gb_status finish_nearest(const relay *done, gb_node reply, gb_error *err)
{
    const gb_node request = gb_root(done->legs[0].request);
    gb_nearest query;
    GB_AUTO(gb_nearest_tops_release) gb_nearest_tops tops = {0};
    GB_TRY(relay_status(done, err));
    gb_reader asked = gb_read(request, err);
    const uint64_t dim = gb_need_u64(&asked, "dim", 1, UINT32_MAX);
    GB_TRY(asked.status);
    GB_TRY(gb_nearest_read(request, dim, &query, err));
    GB_TRY(gb_nearest_tops_init(&query, &tops, err));
    for (size_t leg = 0; leg < done->leg_count; leg++) {
        for (size_t v = 0; v < query.count; v++) {
            gb_reader in =
                gb_read(gb_nearest_result(&query, gb_root(done->legs[leg].reply), v), err);
            const gb_array keys = gb_need_array(&in, "keys", GB_UINT64);
            const gb_array scores = gb_need_array(&in, "scores", GB_FLOAT32);
            GB_TRY(in.status);
            for (size_t i = 0; i < GB_MIN(keys.count, scores.count); i++)
                gb_top_offer(tops.items[v], ((const uint64_t *)keys.data)[i],
                             gb_array_at(scores, i));
        }
    }
    gb_nearest_reply(&query, &tops, reply);
    return GB_OK;
}

gb_status op_nearest(void *state, gb_call *call, gb_error *err)
{
    static const relay_kind kind = {"nearest", finish_nearest};
    catalog_entry *entry;
    gb_nearest query;
    GB_TRY(catalog_need_kind(state, "table", call->request, &entry, err));
    GB_TRY(gb_nearest_read(call->request, entry->table->dim, &query, err));
    relay *pending = relay_to_all(state, &kind, entry->layout, call, false, call->op);
    for (size_t i = 0; i < pending->leg_count; i++) {
        const gb_node request = gb_root(pending->legs[i].request);
        relay_copy_fields(request, call->request,
                          FIELDS("vector", "vectors", "k", "metric", "exclude", "exclude_counts"));
        gb_put_u64(request, "dim", entry->table->dim); /* for finish_nearest */
    }
    return relays_start_checked(pending, err);
}

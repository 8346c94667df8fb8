/* A shard's data as a stream: all of it for its snapshots, and some objects for a checkpoint or
 * an export. */
#include "services/shard/shard.h"

#include "common/storage/checkpoint_format.h"
#include "common/system/log.h"
#include "engine/export.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* The slices follow it, then the tables, and then their labels. */
typedef struct {
    uint64_t cluster, incarnation, slices, tables;
    bool gave_up_records;
    uint64_t labels, restoring;
    shard_terms terms;
    uint64_t first_shards;
    bool move; /* one follows the labels */
} saved_shard;

static const gb_member shard_schema[] = {
    GB_REQUIRED(saved_shard, cluster),
    GB_REQUIRED(saved_shard, incarnation),
    GB_REQUIRED(saved_shard, slices),
    GB_REQUIRED(saved_shard, tables),
    GB_OPTIONAL(saved_shard, gave_up_records),
    GB_OPTIONAL(saved_shard, labels),
    GB_OPTIONAL(saved_shard, restoring),
    GB_OPTIONAL(saved_shard, first_shards),
    GB_OPTIONAL(saved_shard, move),
    GB_MEMBER(saved_shard, terms.current, "term", true),
    GB_MEMBER(saved_shard, terms.highest, "highest_term", true),
    GB_MEMBER(saved_shard, terms.start, "term_start", true),
    GB_MEMBER(saved_shard, terms.commander, "commander", true),
    {0}};

void shard_save(void *state, gb_sink *sink)
{
    const shard_state *shard = state;
    gb_error why;
    if (shard_files_flush(&shard->files, &why) != GB_OK) {
        /* This fails the snapshot, whether in its child or at a stop, and so keeps the journal. */
        gb_log(GB_LOG_ERROR, "%s", why.text);
        _exit(EXIT_FAILURE);
    }
    size_t tables = 0;
    shard_holding *const *holdings = (shard_holding **)shard->holdings.items;
    for (size_t i = 0; i < shard->holdings.count; i++)
        tables += holdings[i]->table != NULL;
    const saved_shard head = {shard->cluster,
                              shard->incarnation,
                              shard->holdings.count - tables,
                              tables,
                              shard->gave_up_records,
                              shard_count_labels(shard),
                              shard->restoring,
                              shard->terms,
                              shard->first_shards,
                              shard->move.id || shard->move.shards};
    GB_AUTO_MSG *message = gb_msg_new();
    gb_encode(gb_root(message), shard_schema, &head);
    hold_save(&shard->hold, shard->id, gb_root(message));
    sink->message(sink, message);
    for (size_t i = 0; i < shard->holdings.count; i++)
        if (holdings[i]->slice)
            gb_slice_save(holdings[i]->slice, sink);
    for (size_t i = 0; i < shard->holdings.count; i++)
        if (holdings[i]->table)
            gb_table_part_save(holdings[i]->table, sink);
    shard_save_labels(shard, sink);
    if (head.move)
        shard_save_move(shard, sink);
}

gb_status shard_load(void *state, gb_source *source, gb_error *err)
{
    shard_state *shard = state;
    saved_shard head = {0};
    GB_AUTO_MSG *message = NULL;
    GB_TRY(source->message(source, &message, err));
    GB_TRY(gb_decode(gb_root(message), shard_schema, &head, err));
    GB_TRY(hold_load(&shard->hold, shard->id, gb_root(message), err));
    shard->cluster = head.cluster;
    shard->incarnation = head.incarnation;
    shard->gave_up_records = head.gave_up_records;
    shard->restoring = head.restoring;
    shard->terms = head.terms;
    shard->first_shards = head.first_shards;
    for (uint64_t i = 0; i < head.slices; i++) {
        gb_slice *slice;
        GB_TRY(gb_slice_load(source, &slice, err));
        shard_hold(shard, (shard_holding){.slice = slice});
    }
    for (uint64_t i = 0; i < head.tables; i++) {
        gb_table_part *table;
        GB_TRY(gb_table_part_load(source, &table, err));
        shard_hold(shard, (shard_holding){.table = table});
    }
    GB_TRY(shard_load_labels(shard, head.labels, source, err));
    return head.move ? shard_load_move(shard, source, err) : GB_OK;
}

typedef struct {
    shard_state *shard;
    uint64_t view;
    gb_array objects;
    gb_changes_query *changes; /* of the one table, in place of all that it has */
} view_order;

static void write_view(const void *context, gb_sink *sink)
{
    const view_order *order = context;
    GB_AUTO_MSG *head = gb_checkpoint_head(order->view);
    gb_put_u64(gb_root(head), "shard", order->shard->id);
    sink->message(sink, head);
    const uint64_t *objects = order->objects.data;
    for (size_t i = 0; i < order->objects.count; i++) {
        const shard_holding *holding = shard_find_holding(order->shard, objects[i]);
        if (order->changes)
            gb_table_part_export_changes(holding->table, order->changes, sink);
        else if (holding->table)
            gb_table_part_export(holding->table, sink);
        else
            gb_slice_export(holding->slice, sink);
    }
    GB_AUTO_MSG *end = gb_msg_new();
    sink->message(sink, end);
}

static gb_status read_order(gb_node request, view_order *order, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    order->view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    order->objects = gb_need_array(&in, "objects", GB_UINT64);
    GB_TRY(in.status);
    const uint64_t *objects = order->objects.data;
    for (size_t i = 0; i < order->objects.count; i++)
        if (!shard_find_holding(order->shard, objects[i]))
            return gb_fail(err, GB_NOT_FOUND, "shard %u has no object %" PRIu64, order->shard->id,
                           objects[i]);
    return GB_OK;
}

gb_status shard_open_view(void *state, gb_call *call, gb_error *err)
{
    view_order order = {state};
    GB_TRY(shard_check_from_merger(call, "checkpoint", err));
    GB_TRY(read_order(call->request, &order, err));
    if (!hold_end(&order.shard->hold, order.view, call->now_ms))
        gb_put_bool(call->reply, "disturbed", true);
    if (gb_outbox_open_view(order.shard->out, order.view, write_view, &order, err) != GB_OK)
        return gb_explain(err, "shard %u", order.shard->id);
    return GB_OK;
}

/* The client has had the tracking started. The shard may have been restarted since. */
static gb_status plan_changes(view_order *order, gb_node request, gb_changes_query *query,
                              gb_error *err)
{
    shard_state *shard = order->shard;
    const gb_table_part *table =
        order->objects.count == 1
            ? shard_find_holding(shard, *(const uint64_t *)order->objects.data)->table
            : NULL;
    if (!table)
        return gb_fail(err, GB_UNSUPPORTED, "only a table's changes can be exported");
    gb_cursor since;
    GB_TRY(gb_cursor_read(request, &since, err));
    GB_TRY(gb_changes_query_init(query, table, &since, err));
    query->with_state = true;
    if (gb_table_part_tracking(table).era && !shard->closing_eras)
        order->changes = query;
    gb_outbox_require_sync(shard->out); /* so that the cursor outlasts a power loss */
    return GB_OK;
}

gb_status shard_open_export(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    view_order order = {shard};
    if (!gb_field_is_u64(call->request, "session", GB_MERGER_SESSION))
        return gb_fail(err, GB_UNSUPPORTED, "send 'export' to the merger, not to a shard");
    GB_TRY(read_order(call->request, &order, err));
    gb_changes_query query;
    const bool wants_changes = gb_field_is_true(call->request, "changes");
    if (wants_changes)
        GB_TRY(plan_changes(&order, call->request, &query, err));
    /* A read that had to be sent again may come after later commands. */
    if (!hold_end(&shard->hold, order.view, call->now_ms) || (wants_changes && !order.changes) ||
        !gb_field_is_u64(call->request, "after", gb_outbox_last_command(shard->out))) {
        gb_put_bool(call->reply, "disturbed", true);
        return GB_OK;
    }
    shard->exports.for_exports = true;
    if (gb_state_views_open(&shard->exports, order.view, write_view, &order, err) != GB_OK)
        return gb_explain(err, "shard %u", shard->id);
    return GB_OK;
}

gb_status shard_read_export(void *state, gb_call *call, gb_error *err)
{
    return gb_state_views_read(&((shard_state *)state)->exports, call, err);
}

gb_status shard_close_export(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    GB_TRY(in.status);
    hold_end(&shard->hold, view, call->now_ms);
    gb_state_views_close(&shard->exports, view);
    return GB_OK;
}

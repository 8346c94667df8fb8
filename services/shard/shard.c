#include "services/shard/shard.h"

#include "common/checkpoint_format.h"
#include "common/cpu.h"
#include "matrix/export.h"
#include "matrix/pages.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

static shard_holding *find_holding(shard_state *shard, uint64_t object)
{
    return gb_list_find(&shard->holdings, &object, gb_compare_id);
}

static const gb_layout *layout_of(const shard_holding *holding)
{
    return holding->table ? gb_table_part_layout(holding->table) : gb_slice_layout(holding->slice);
}

static void hold(shard_state *shard, shard_holding made)
{
    shard_holding *holding = gb_alloc(1, sizeof *holding);
    *holding = made;
    holding->object = layout_of(holding)->object;
    gb_list_insert_sorted(&shard->holdings, holding, gb_compare_id, holding);
}

static void destroy_holding(void *holding)
{
    gb_slice_destroy(&((shard_holding *)holding)->slice);
    gb_table_part_destroy(&((shard_holding *)holding)->table);
    free(holding);
}

void shard_release(shard_state *shard)
{
    gb_list_clear(&shard->holdings, destroy_holding);
    gb_psf_table_destroy(&shard->functions);
    gb_free(&shard->endpoint);
}

static gb_status need_holding(shard_state *shard, gb_node request, bool table,
                              const shard_holding **found, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    const uint64_t version = gb_opt_u64(&in, "map_version", 1, UINT64_MAX, 0);
    GB_TRY(in.status);
    const shard_holding *holding = *found = find_holding(shard, object);
    if (!holding)
        return gb_fail(err, GB_NOT_FOUND, "shard %u has no object %" PRIu64 "; was it dropped?",
                       shard->id, object);
    if (table != (holding->table != NULL))
        return gb_fail(err, GB_INVALID_ARGUMENT, "object %" PRIu64 " is not a %s", object,
                       table ? "table" : "matrix");
    if (version && version != layout_of(holding)->version)
        return gb_fail(err, GB_STALE_MAP, "object %" PRIu64 " has map version %" PRIu64, object,
                       layout_of(holding)->version);
    return GB_OK;
}

gb_status shard_find_slice(shard_state *shard, gb_node request, gb_slice **slice, gb_error *err)
{
    const shard_holding *holding;
    GB_TRY(need_holding(shard, request, false, &holding, err));
    *slice = holding->slice;
    return GB_OK;
}

gb_status shard_find_table(shard_state *shard, gb_node request, gb_table_part **table,
                           gb_error *err)
{
    const shard_holding *holding;
    GB_TRY(need_holding(shard, request, true, &holding, err));
    *table = holding->table;
    return GB_OK;
}

gb_status shard_check_from_merger(const gb_call *call, const char *what, gb_error *err)
{
    if (call->ticket.session != GB_MERGER_SESSION)
        return gb_fail(err, GB_UNSUPPORTED, "send '%s' to the merger, not to a shard", what);
    return GB_OK;
}

static gb_status create_slice(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_layout layout;
    const bool table = strcmp(gb_str(call->request, "kind"), "table") == 0;
    GB_TRY(shard_check_from_merger(call, table ? "create_table" : "create_matrix", err));
    GB_TRY(table ? gb_layout_read_map(call->request, &GB_TABLE_SHAPE, &layout, err)
                 : gb_layout_read(call->request, &layout, err));
    const int part = gb_layout_part_on(&layout, shard->id);
    if (part < 0 || find_holding(shard, layout.object))
        return gb_fail(err, GB_INVALID_ARGUMENT, "object %" PRIu64 " has no new part for shard %u",
                       layout.object, shard->id);
    shard_holding made = {0};
    GB_TRY(table ? gb_table_part_new(call->request, shard->id, &made.table, err)
                 : gb_slice_new(&layout, (uint32_t)part, &made.slice, err));
    hold(shard, made);
    return GB_OK;
}

static gb_status drop_slice(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    GB_TRY(shard_check_from_merger(call, "drop", err));
    shard_holding *holding = find_holding(shard, gb_u64(call->request, "object"));
    if (holding) {
        gb_list_remove(&shard->holdings, holding);
        destroy_holding(holding);
    }
    return GB_OK;
}

static gb_status find_cells(shard_state *shard, gb_node request, gb_slice **slice, gb_cells *cells,
                            gb_array *values, gb_error *err)
{
    GB_TRY(shard_find_slice(shard, request, slice, err));
    const gb_layout *layout = gb_slice_layout(*slice);
    GB_TRY(gb_cells_read(request, &layout->shape, cells, values, err));
    return gb_cells_check_part(cells, layout, gb_slice_part(*slice), err);
}

static gb_status get_cells(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    gb_cells cells;
    GB_TRY(find_cells(state, call->request, &slice, &cells, NULL, err));
    const size_t count = cells.row_count * cells.col_count;
    void *values =
        gb_put_new_array(call->reply, "values", gb_slice_layout(slice)->shape.dtype, count);
    if (count)
        gb_slice_get(slice, &cells, values);
    return GB_OK;
}

static gb_status get_entries(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    GB_TRY(shard_find_slice(state, call->request, &slice, err));
    return gb_slice_entries(slice, call->request, call->reply, err);
}

static gb_status write_cells(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    gb_cells cells;
    gb_array values;
    GB_TRY(find_cells(state, call->request, &slice, &cells, &values, err));
    const gb_write how = gb_write_from_name(gb_str(call->request, "op"));
    GB_AUTO(shard_end_overdraft)
    __attribute__((unused)) const bool enforced = shard_begin_overdraft(call);
    return values.count ? gb_slice_write(slice, how, &cells, values.data, err) : GB_OK;
}

static gb_status run_psf(shard_state *shard, gb_call *call, bool may_write, gb_error *err)
{
    gb_slice *slice;
    GB_TRY(shard_find_slice(shard, call->request, &slice, err));
    const char *name = gb_str(call->request, "function");
    const gb_node signature = gb_signature_find(gb_psf_table_signatures(shard->functions), name);
    if (signature.value && gb_signature_has(signature, GB_PSF_WRITES) != may_write)
        return gb_fail(err, GB_INVALID_ARGUMENT, "on a shard, '%s' is run by the operation '%s'",
                       name, may_write ? "psf_read" : "psf_write");
    if (signature.value && may_write && !gb_signature_has(signature, GB_PSF_DIRECT))
        GB_TRY(shard_check_from_merger(call, name, err));
    return gb_psf_run(shard->functions, slice, call->request, call->reply, err);
}

static gb_status psf_read(void *state, gb_call *call, gb_error *err)
{
    return run_psf(state, call, false, err);
}

/* Keeps a name that was never known out of the journal, where it would pass for a lost plugin. */
static gb_status admit_function(void *state, gb_call *call, gb_error *err)
{
    const shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_str(&in, "function");
    GB_TRY(in.status);
    if (!gb_signature_find(gb_psf_table_signatures(shard->functions), name).value)
        return gb_fail(err, GB_UNKNOWN_FUNCTION, "shard %u has no function '%.200s'", shard->id,
                       name);
    return shard_admit_growth(state, call, err);
}

static gb_status psf_write(void *state, gb_call *call, gb_error *err)
{
    GB_AUTO(shard_end_overdraft)
    __attribute__((unused)) const bool enforced = shard_begin_overdraft(call);
    return run_psf(state, call, true, err);
}

static gb_status load_rows(void *state, gb_call *call, gb_error *err)
{
    gb_slice *slice;
    GB_TRY(shard_find_slice(state, call->request, &slice, err));
    return gb_slice_import_rows(slice, call->request, err);
}

typedef struct {
    shard_state *shard;
    uint64_t view;
    gb_array objects;
} view_order;

static void write_view(const void *context, gb_sink *sink)
{
    const view_order *order = context;
    GB_AUTO_MSG *head = gb_checkpoint_head(order->view);
    gb_put_u64(gb_root(head), "shard", order->shard->id);
    sink->message(sink, head);
    const uint64_t *objects = order->objects.data;
    for (size_t i = 0; i < order->objects.count; i++) {
        const shard_holding *holding = find_holding(order->shard, objects[i]);
        if (holding->table)
            gb_table_part_export(holding->table, sink);
        else
            gb_slice_export(holding->slice, sink);
    }
    GB_AUTO_MSG *end = gb_msg_new();
    sink->message(sink, end);
}

static gb_status open_view(void *state, gb_call *call, gb_error *err)
{
    view_order order = {state};
    GB_TRY(shard_check_from_merger(call, "checkpoint", err));
    gb_reader in = gb_read(call->request, err);
    order.view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    order.objects = gb_need_array(&in, "objects", GB_UINT64);
    GB_TRY(in.status);
    const uint64_t *objects = order.objects.data;
    for (size_t i = 0; i < order.objects.count; i++)
        if (!find_holding(order.shard, objects[i]))
            return gb_fail(err, GB_NOT_FOUND, "shard %u has no object %" PRIu64, order.shard->id,
                           objects[i]);
    if (gb_outbox_open_view(order.shard->out, order.view, write_view, &order, err) != GB_OK)
        return gb_explain(err, "shard %u", order.shard->id);
    return GB_OK;
}

static void hello(void *state, gb_node reply)
{
    const shard_state *shard = state;
    gb_put_u64(reply, "cluster", shard->cluster);
    gb_put_u64(reply, "shard", shard->id);
}

gb_status shard_status(void *state, gb_call *call, gb_error *err)
{
    (void)err;
    const shard_state *shard = state;
    hello(state, call->reply);
    gb_put_bool(call->reply, "admitted", shard->admitted && shard->rejection.code == GB_OK);
    gb_put_str(call->reply, "kernels", gb_isa_name(gb_cpu_isa()));
    gb_put_u64(call->reply, "memory_bytes", gb_pages_used());
    if (shard->max_memory)
        gb_put_u64(call->reply, "max_memory_bytes", shard->max_memory);
    gb_outbox_report(shard->out, call->reply);
    const gb_node slices = gb_put_list(call->reply, "slices");
    for (size_t i = 0; i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        const gb_node item = gb_put_map(slices, NULL);
        gb_put_u64(item, "object", holding->object);
        if (holding->table)
            gb_table_part_report(holding->table, item);
        else
            gb_slice_report(holding->slice, item);
    }
    return GB_OK;
}

static void save(void *state, gb_sink *sink)
{
    const shard_state *shard = state;
    GB_AUTO_MSG *head = gb_msg_new();
    gb_put_u64(gb_root(head), "cluster", shard->cluster);
    gb_put_u64(gb_root(head), "incarnation", shard->incarnation);
    size_t tables = 0;
    shard_holding *const *holdings = (shard_holding **)shard->holdings.items;
    for (size_t i = 0; i < shard->holdings.count; i++)
        tables += holdings[i]->table != NULL;
    gb_put_u64(gb_root(head), "slices", shard->holdings.count - tables);
    gb_put_u64(gb_root(head), "tables", tables);
    sink->message(sink, head);
    for (size_t i = 0; i < shard->holdings.count; i++)
        if (holdings[i]->slice)
            gb_slice_save(holdings[i]->slice, sink);
    for (size_t i = 0; i < shard->holdings.count; i++)
        if (holdings[i]->table)
            gb_table_part_save(holdings[i]->table, sink);
}

static gb_status load(void *state, gb_source *source, gb_error *err)
{
    shard_state *shard = state;
    GB_AUTO_MSG *head = NULL;
    GB_TRY(source->message(source, &head, err));
    shard->cluster = gb_u64(gb_root(head), "cluster");
    shard->incarnation = gb_u64(gb_root(head), "incarnation");
    for (uint64_t i = 0; i < gb_u64(gb_root(head), "slices"); i++) {
        gb_slice *slice;
        GB_TRY(gb_slice_load(source, &slice, err));
        hold(shard, (shard_holding){.slice = slice});
    }
    for (uint64_t i = 0; i < gb_u64(gb_root(head), "tables"); i++) {
        gb_table_part *table;
        GB_TRY(gb_table_part_load(source, &table, err));
        hold(shard, (shard_holding){.table = table});
    }
    return GB_OK;
}

static const gb_op ops[] = {
    {"psf_read", psf_read, GB_OP_READS},
    {"psf_write", psf_write, GB_OP_CHANGES | GB_OP_USES_PLUGINS, admit_function},
    {"get", get_cells, GB_OP_READS},
    {"entries", get_entries, GB_OP_READS},
    {"set", write_cells, GB_OP_CHANGES, shard_admit_growth},
    {"increment", write_cells, GB_OP_CHANGES, shard_admit_growth},
    {"max_a", write_cells, GB_OP_CHANGES, shard_admit_growth},
    {"min_a", write_cells, GB_OP_CHANGES, shard_admit_growth},
    {"pull", shard_pull, GB_OP_READS, shard_admit_growth, shard_pull_again, gb_pull_creates},
    {"push", shard_change_keys, GB_OP_CHANGES, shard_admit_growth},
    {"set_keys", shard_change_keys, GB_OP_CHANGES, shard_admit_growth},
    {"delete_keys", shard_change_keys, GB_OP_CHANGES, shard_admit_growth},
    {"count_keys", shard_count_keys, GB_OP_READS},
    {"scan", shard_scan, GB_OP_READS},
    {"nearest", shard_nearest, GB_OP_READS},
    {"set_lr", shard_set_lr, GB_OP_CHANGES},
    {"status", shard_status, GB_OP_READS},
    {"create_slice", create_slice, GB_OP_CHANGES, shard_admit_slice},
    {"rehearse", shard_rehearse},
    {"drop_slice", drop_slice, GB_OP_CHANGES | GB_OP_URGENT},
    {"open_view", open_view, GB_OP_CHANGES | GB_OP_URGENT},
    {"load_rows", load_rows, GB_OP_CHANGES, shard_admit_growth},
    {"join", shard_join, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {0},
};

const gb_service shard_service = {
    .role = "shard",
    .ops = ops,
    .check = shard_check_addressee,
    .hello = hello,
    .start = shard_start,
    .tick = shard_tick,
    .answer = shard_hear_merger,
    .save = save,
    .load = load,
    .shown = {shard_check_ready, shard_expose},
};

/* Which requests may take long, and which objects and rows each uses; see long_calls.h. */
#include "services/shard/shard.h"

#include "protocol/reader.h"

/* Below this, a call takes a millisecond or so at most. */
enum { FEW_BYTES = 16 << 10, MANY_BYTES = 256 << 10, MANY_KEYS = 1 << 14 };

static bool is_among(const char *op, const char *const *names)
{
    for (; *names; names++)
        if (op[0] == (*names)[0] && strcmp(op, *names) == 0)
            return true;
    return false;
}

#define OP_IS(call, ...) is_among((call)->op, (const char *const[]){__VA_ARGS__, NULL})

static size_t length_of(gb_node map, const char *field)
{
    const gb_node node = gb_field(map, field);
    gb_array array;
    gb_error ignored;
    if (!node.value || gb_is_list(node))
        return gb_length(node);
    return gb_node_raw_array(node, &array, &ignored) == GB_OK ? array.count : 0;
}

static size_t count_items(gb_node request)
{
    const gb_node tables = gb_field(request, "tables");
    return tables.value ? GB_MIN(gb_length(tables), GB_MAX_TABLES) : 1;
}

/* Even a small change can make a large table evict many keys, or shrink. */
static bool is_long_on_table(const gb_table_part *table, const char *op, gb_node item)
{
    const gb_table_settings *settings = gb_table_part_settings(table);
    const size_t keys = length_of(item, "keys") + length_of(item, "wanted");
    if (keys >= MANY_KEYS || keys * settings->dim >= MANY_BYTES)
        return true;
    if (gb_table_part_count(table) < MANY_KEYS)
        return false;
    if (settings->max_age || settings->max_keys)
        return strcmp(op, "pull") != 0 || gb_has(item, "create");
    return strcmp(op, "delete_keys") == 0;
}

static bool is_long_on_matrix(const gb_slice *slice, const char *op, gb_node request)
{
    if (strcmp(op, "entries") == 0)
        return gb_field_u64(request, "limit") - 1 >= MANY_KEYS;
    const gb_layout *layout = gb_slice_layout(slice);
    const uint64_t cols = gb_has(request, "cols")    ? length_of(request, "cols")
                          : gb_has(request, "count") ? gb_field_u64(request, "count")
                                                     : layout->shape.cols;
    return (gb_wide)length_of(request, "rows") * cols >=
           (layout->shape.sparse ? MANY_KEYS : MANY_BYTES);
}

/* Spares most short calls a look at their fields. */
static bool is_plainly_short(const shard_state *shard, const gb_call *call)
{
    const size_t bytes = gb_msg_payload_bytes(call->request.msg);
    if (bytes == 0 || bytes > FEW_BYTES) /* with none, its arrays are plain lists */
        return false;
    if (OP_IS(call, "pull", "push"))
        return !shard->has_costly_table;
    return OP_IS(call, "increment", "set");
}

bool shard_is_long(void *state, const gb_call *call)
{
    if (is_plainly_short(state, call))
        return false;
    if (OP_IS(call, "psf_read", "psf_write", "nearest", "drop_slice", "rehearse", "load_rows"))
        return true;
    /* Nothing is shipped during a long change, so a stream of them could keep a move from ending.
     */
    if (((shard_state *)state)->move.id)
        return false;
    if (gb_msg_payload_bytes(call->request.msg) >= 2 * (size_t)MANY_BYTES)
        return true;
    for (size_t i = 0, count = count_items(call->request); i < count; i++) {
        const gb_node item = gb_table_item(call->request, i);
        const shard_holding *holding = shard_find_holding(state, gb_field_u64(item, "object"));
        if (holding && (holding->table ? is_long_on_table(holding->table, call->op, item)
                                       : is_long_on_matrix(holding->slice, call->op, item)))
            return true;
    }
    return false;
}

static uint64_t bits_of(const uint64_t *rows, size_t count)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < count && bits != GB_ALL_ROWS; i++)
        bits |= gb_row_bit(rows[i]);
    return bits;
}

static void narrow_to_function(const shard_state *shard, const gb_slice *slice, gb_node request,
                               gb_use *use)
{
    gb_psf_operand operands[GB_MAX_ARGS];
    const size_t count = gb_psf_operands(shard->functions, slice, request, operands);
    if (!count)
        return;
    const uint64_t writable = use->written;
    use->read = use->written = 0;
    for (size_t i = 0; i < count; i++) {
        const gb_array rows = operands[i].rows;
        const uint64_t bits =
            rows.data ? bits_of(rows.data, rows.count) : gb_row_bit(operands[i].row);
        use->read |= bits;
        use->written |= operands[i].written ? bits & writable : 0;
    }
}

static void narrow_to_rows(shard_state *shard, const gb_slice *slice, const gb_call *call,
                           gb_use *use)
{
    gb_array rows;
    gb_error ignored;
    if (OP_IS(call, "psf_read", "psf_write"))
        narrow_to_function(shard, slice, call->request, use);
    else if (strcmp(call->op, "entries") == 0)
        use->read = gb_row_bit(gb_field_u64(call->request, "row"));
    else if (!OP_IS(call, "load_rows", "rehearse") && gb_has(call->request, "rows") &&
             gb_node_array(gb_field(call->request, "rows"), GB_UINT64, &rows, &ignored) == GB_OK) {
        use->read = bits_of(rows.data, rows.count);
        use->written &= use->read;
    }
    /* Any change can move a sparse matrix's rows, which only a short read keeps no hold of. */
    if (gb_slice_layout(slice)->shape.sparse && (use->written || shard_is_long(shard, call)))
        use->read = GB_ALL_ROWS;
}

/* Whether admitting it looks at the object; see growth.c. */
static bool is_measured(const shard_holding *holding, const gb_call *call)
{
    if (OP_IS(call, "drop_slice", "set_lr", "set_step"))
        return false;
    return holding && (holding->table || gb_slice_layout(holding->slice)->shape.sparse) &&
           !gb_field_is_true(call->request, "rehearsed");
}

static void add_listed(gb_node request, gb_uses *uses)
{
    gb_array objects;
    gb_error ignored;
    if (gb_node_array(gb_field(request, "objects"), GB_UINT64, &objects, &ignored) != GB_OK)
        return;
    for (size_t i = 0; i < GB_MIN(objects.count, GB_MAX_OBJECTS); i++)
        gb_uses_add(uses, (gb_use){((const uint64_t *)objects.data)[i], GB_ALL_ROWS});
}

/* No object has this id. It only keeps the order with changes that use all objects. */
static void add_no_object(gb_uses *uses)
{
    gb_uses_add(uses, (gb_use){UINT64_MAX, GB_ALL_ROWS});
}

static void add_tables(const shard_state *shard, gb_uses *uses)
{
    add_no_object(uses);
    for (size_t i = 0; i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        if (holding->table)
            gb_uses_add(uses, (gb_use){holding->object, GB_ALL_ROWS, GB_ALL_ROWS});
    }
}

static void add_named(shard_state *shard, const gb_call *call, bool writes, gb_uses *uses)
{
    for (size_t i = 0, count = count_items(call->request); i < count; i++) {
        gb_use use = {gb_field_u64(gb_table_item(call->request, i), "object"), GB_ALL_ROWS,
                      writes ? GB_ALL_ROWS : 0};
        if (use.object == GB_ALL_OBJECTS && !writes)
            continue;
        const shard_holding *holding = shard_find_holding(shard, use.object);
        if (holding && holding->slice && strcmp(call->op, "rehearse") == 0)
            use.written = GB_ALL_ROWS; /* a dry run marks its slice */
        if (holding && holding->slice && !gb_has(call->request, "tables") &&
            !OP_IS(call, "create_slice", "drop_slice"))
            narrow_to_rows(shard, holding->slice, call, &use);
        uses->may_queue &= use.object != GB_ALL_OBJECTS && !is_measured(holding, call);
        gb_uses_add(uses, use);
    }
}

/* A change that names no object is taken to use them all. */
void shard_describe_uses(void *state, const gb_call *call, bool changes, gb_uses *uses)
{
    uses->may_queue = changes && strcmp(call->op, "move") != 0 &&
                      gb_field_is_u64(call->request, "session", GB_MERGER_SESSION);
    uses->keeps_place = OP_IS(call, "open_export");
    if (OP_IS(call, "join", "label_slices", "put_block", "remove_blocks", "erase_files",
              "move_status"))
        add_no_object(uses);
    else if (OP_IS(call, "compare_digest") && gb_outbox_is_live(((shard_state *)state)->out))
        return; /* only a follower has to wait for the call that it is about */
    else if (OP_IS(call, "take_digest", "compare_digest"))
        add_named(state, call, false, uses);
    else if (strcmp(call->op, "hold_writes") == 0) /* it would not outlast a long change */
        gb_uses_add(uses, (gb_use){GB_ALL_OBJECTS, GB_ALL_ROWS});
    else if (strcmp(call->op, "move") == 0) /* its `object` stands for none */
        gb_uses_add(uses, (gb_use){GB_ALL_OBJECTS, GB_ALL_ROWS, GB_ALL_ROWS});
    else if (strcmp(call->op, "close_eras") == 0)
        add_tables(state, uses);
    else if (OP_IS(call, "open_view", "open_export"))
        add_listed(call->request, uses);
    else
        add_named(state, call, changes, uses);
}

/* Pulls, pushes, sets and deletes, which go straight to the shards, in pieces and pipelined. */
#include "client/mark.h"
#include "client/reservation.h"
#include "client/table.h"
#include "client/table_private.h"
#include "protocol/keys.h"
#include "protocol/reservation.h"

#include <stdlib.h>

enum { PIECE_BYTES = 6 << 20, BYTES_IN_FLIGHT = 32 << 20, CALLS_IN_FLIGHT = 256 };

/* What a call wants of one table. */
typedef struct {
    gb_table *table;
    gb_table_access access; /* its arrays are the caller's, and valid only while the call starts */
    float *values;          /* where a pull puts them */
    bool *found;
    gb_key_split *split;
    bool shares_split; /* with the item before it, which has the same keys */
} call_item;

/* One piece's message to one shard. */
typedef struct {
    gb_msg *request; /* until it is sent */
    gb_pending *pending;
} leg;

/* A piece has an equal share of each table's keys on each shard. A cluster's tables all have the
 * same map. */
typedef struct {
    gb_client *client;
    const gb_layout *layout;
    size_t bytes;
    size_t pieces, sent, finished;
    bool answered; /* some message has succeeded */
    leg *legs;     /* by piece, then part */
    size_t count;
    call_item items[];
} table_call;

static table_call *call_new(size_t count)
{
    table_call *call = gb_alloc(1, sizeof *call + count * sizeof(call_item));
    call->count = count;
    return call;
}

static void drop_plan(table_call *call)
{
    for (size_t i = 0; call->legs && i < call->pieces * call->layout->part_count; i++) {
        gb_msg_destroy(&call->legs[i].request);
        gb_pending_destroy(&call->legs[i].pending);
    }
    for (size_t i = 0; i < call->count; i++)
        if (!call->items[i].shares_split)
            gb_key_split_destroy(&call->items[i].split);
    gb_free(&call->legs);
    call->bytes = 0;
}

static void call_destroy(table_call **callp)
{
    if (*callp)
        drop_plan(*callp);
    gb_free(callp);
}

static leg *leg_of(const table_call *call, size_t piece, uint32_t part)
{
    return &call->legs[piece * call->layout->part_count + part];
}

static gb_key_run run_of(const table_call *call, size_t index, size_t piece, uint32_t part)
{
    return gb_key_run_of(call->items[index].split, part, piece, call->pieces);
}

static gb_status finish_leg(table_call *call, size_t piece, uint32_t part, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_await(call->client, &leg_of(call, piece, part)->pending, &reply, err));
    call->answered = true;
    for (size_t i = 0; i < call->count; i++) {
        const call_item *each = &call->items[i];
        if (each->access.op == GB_PULL)
            GB_TRY(gb_key_run_gather(run_of(call, i, piece, part), gb_table_item(gb_root(reply), i),
                                     gb_pulled_width(&each->access, &each->table->settings),
                                     each->values, (uint8_t *)each->found, err));
    }
    return GB_OK;
}

/* Keeps the first error in `failure`. */
static void finish_piece(table_call *call, gb_error *failure)
{
    const size_t piece = call->finished++;
    for (uint32_t part = 0; part < call->layout->part_count; part++) {
        gb_error err;
        if (leg_of(call, piece, part)->pending && finish_leg(call, piece, part, &err) != GB_OK &&
            failure->code == GB_OK)
            *failure = err;
    }
}

static bool changes(const table_call *call)
{
    bool any = call->items[0].access.op != GB_PULL;
    for (size_t i = 0; i < call->count; i++)
        any |= call->items[i].access.create;
    return any;
}

static void finish_sent(table_call *call, gb_error *failure)
{
    while (call->finished < call->sent)
        finish_piece(call, failure);
    if (failure->code != GB_OK && call->answered && changes(call))
        gb_explain(failure, "part of the call was applied, and part failed");
}

static void retire(table_call *call, const gb_error *failure)
{
    for (size_t i = 0; i < call->count; i++) {
        gb_table *table = call->items[i].table;
        gb_list_remove(&table->calls, call);
        table->bytes_in_flight -= call->bytes;
        if (table->failure.code == GB_OK && failure->code != GB_OK)
            table->failure = *failure;
    }
    call_destroy(&call);
}

static void finish_oldest(gb_table *table)
{
    table_call *call = table->calls.items[0];
    gb_error failure = {GB_OK};
    finish_sent(call, &failure);
    retire(call, &failure);
}

void gb_table_abandon_calls(gb_table *table)
{
    while (table->calls.count)
        retire(
            table->calls.items[0],
            &(gb_error){GB_INTERRUPTED, "the handle of another table in the call was destroyed"});
    gb_list_clear(&table->calls, NULL);
}

void gb_table_finish_calls(gb_table *table)
{
    while (table->calls.count)
        finish_oldest(table);
}

gb_status gb_table_wait(gb_table *table, gb_error *err)
{
    gb_table_finish_calls(table);
    return gb_error_take(&table->failure, err);
}

static gb_status check_items(const table_call *call, gb_error *err)
{
    for (size_t i = 0; i < call->count; i++) {
        const call_item *each = &call->items[i];
        if (each->access.count > GB_MAX_CALL_KEYS)
            return gb_fail(err, GB_LIMIT_EXCEEDED, "%zu keys are over the limit of %u a call",
                           each->access.count, GB_MAX_CALL_KEYS);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (call->items[earlier].table->layout.object == each->table->layout.object ||
                call->items[earlier].table->client != each->table->client)
                return gb_fail(err, GB_INVALID_ARGUMENT,
                               "a call takes different tables, all of one client");
    }
    return GB_OK;
}

static gb_status make_room(gb_table *table, gb_error *err)
{
    while (table->bytes_in_flight >= BYTES_IN_FLIGHT || table->calls.count >= CALLS_IN_FLIGHT)
        finish_oldest(table);
    return table->failure.code == GB_OK ? GB_OK : gb_table_wait(table, err);
}

static size_t bytes_per_key(const call_item *each)
{
    const gb_table_settings *settings = &each->table->settings;
    const size_t floats =
        (each->access.op == GB_DELETE_KEYS ? 0 : settings->dim) +
        (each->access.state || each->access.whole_rows ? gb_table_state_floats(settings) : 0);
    return sizeof(uint64_t) + floats * sizeof(float);
}

static void plan(table_call *call)
{
    call->client = call->items[0].table->client;
    call->layout = &call->items[0].table->layout;
    for (size_t i = 0; i < call->count; i++) {
        call_item *each = &call->items[i];
        const gb_table_access *access = &each->access;
        each->shares_split =
            i && access->keys == each[-1].access.keys && access->count == each[-1].access.count;
        each->split = each->shares_split
                          ? each[-1].split
                          : gb_key_split_new(access->keys, access->count, call->layout);
    }
    call->pieces = 1;
    for (uint32_t part = 0; part < call->layout->part_count; part++) {
        size_t bytes = 0;
        for (const call_item *each = call->items; each < call->items + call->count; each++)
            bytes += gb_key_run_of(each->split, part, 0, 1).count * bytes_per_key(each);
        call->bytes += bytes;
        call->pieces = GB_MAX(call->pieces, bytes / PIECE_BYTES + 1);
    }
    call->legs = gb_alloc(call->pieces * call->layout->part_count, sizeof(leg));
}

/* The last piece of a push goes to every shard, so that all count the step. */
static bool is_needed(const table_call *call, size_t piece, uint32_t part)
{
    bool needed = call->items[0].access.op == GB_PUSH && piece + 1 == call->pieces;
    for (size_t i = 0; !needed && i < call->count; i++)
        needed = run_of(call, i, piece, part).count > 0;
    return needed;
}

static gb_node add_item(const table_call *call, size_t index, gb_node request)
{
    const gb_layout *layout = &call->items[index].table->layout;
    const gb_node item = gb_table_item_add(request, call->count > 1);
    gb_put_u64(item, "object", layout->object);
    gb_put_u64(item, "map_version", layout->version);
    return item;
}

static gb_status write_piece(table_call *call, size_t piece, gb_error *err)
{
    for (uint32_t part = 0; part < call->layout->part_count; part++) {
        if (!is_needed(call, piece, part))
            continue;
        gb_msg *request = leg_of(call, piece, part)->request =
            gb_layout_request(call->layout, part, gb_client_cluster(call->client),
                              gb_table_op_name(call->items[0].access.op));
        for (size_t i = 0; i < call->count; i++) {
            const gb_table *table = call->items[i].table;
            gb_table_access access = call->items[i].access;
            access.more |= access.op == GB_PUSH && piece + 1 < call->pieces;
            if (access.create && access.found)
                gb_put_bool(gb_root(request), "keep_found", true);
            const gb_node item = add_item(call, i, gb_root(request));
            GB_TRY(gb_key_run_scatter(run_of(call, i, piece, part), &access, &table->settings, item,
                                      err));
        }
    }
    return GB_OK;
}

static bool may_add_keys(const call_item *each)
{
    return each->access.op == GB_PULL ? each->access.create : each->access.op != GB_DELETE_KEYS;
}

static size_t pieces_of_claim(const table_call *call)
{
    size_t keys = 0;
    for (const call_item *each = call->items; each < call->items + call->count; each++)
        keys += each->split->count;
    return keys / GB_MOST_CLAIMED + 1;
}

static void describe_claim(const void *context, uint32_t part, size_t piece, gb_node request)
{
    const table_call *call = context;
    for (size_t i = 0; i < call->count; i++) {
        const call_item *each = &call->items[i];
        const gb_key_run run = gb_key_run_of(each->split, part, piece, pieces_of_claim(call));
        gb_put_array(add_item(call, i, request), "keys",
                     (gb_array){GB_UINT64, may_add_keys(each) ? run.count : 0,
                                each->split->keys + run.first});
    }
}

/* A single message needs no reservation to be applied whole or not at all. */
static gb_status reserve(const table_call *call, gb_reservation *reservation, gb_error *err)
{
    uint64_t cost[GB_MAX_SHARDS];
    size_t messages = 0;
    for (uint32_t part = 0; part < call->layout->part_count; part++) {
        cost[part] = 0;
        for (const call_item *each = call->items; each < call->items + call->count; each++)
            if (may_add_keys(each))
                cost[part] += gb_cost_of_keys(gb_key_run_of(each->split, part, 0, 1).count,
                                              each->table->settings.dim);
        for (size_t piece = 0; piece < call->pieces; piece++)
            messages += is_needed(call, piece, part);
    }
    const gb_demand demand = {call->client,          call->layout,   cost,
                              pieces_of_claim(call), describe_claim, call};
    return messages > 1 ? gb_reserve(&demand, reservation, err) : GB_OK;
}

static void send_piece(table_call *call, uint64_t reserved, gb_mark *mark)
{
    for (uint32_t part = 0; part < call->layout->part_count; part++)
        if (leg_of(call, call->sent, part)->request)
            gb_mark_count(mark, call->layout->shards[part]);
    for (uint32_t part = 0; part < call->layout->part_count; part++) {
        leg *each = leg_of(call, call->sent, part);
        if (each->request && changes(call))
            gb_mark_put(mark, call->sent + 1 < call->pieces, each->request);
        if (each->request && reserved)
            gb_put_u64(gb_root(each->request), "reserved", reserved);
        if (each->request)
            each->pending = gb_client_send(call->client, (int)call->layout->shards[part],
                                           GB_MOVE(each->request), changes(call));
    }
    call->sent++;
}

static gb_status send_pieces(table_call *call, gb_error *err)
{
    /* Writing a push checks its gradients, and a bad one must stop all of it. */
    const bool pushes = call->items[0].access.op == GB_PUSH;
    for (size_t piece = 0; pushes && piece < call->pieces; piece++)
        GB_TRY(write_piece(call, piece, err));
    GB_AUTO(gb_reservation_release) gb_reservation reservation = {0};
    if (changes(call)) {
        for (size_t i = 0; i < call->count; i++)
            GB_TRY(gb_client_await_relayed(call->client, call->items[i].table->layout.object, err));
        GB_TRY(reserve(call, &reservation, err));
    }
    gb_mark mark;
    gb_mark_begin(&mark, call->client);
    const size_t window = BYTES_IN_FLIGHT * call->pieces / GB_MAX(call->bytes, 1) + 2;
    gb_error failure = {GB_OK};
    while (call->sent < call->pieces && failure.code == GB_OK) {
        if (!pushes)
            GB_TRY(write_piece(call, call->sent, err));
        send_piece(call, reservation.id, &mark);
        if (call->sent - call->finished >= window)
            finish_piece(call, &failure);
    }
    if (failure.code == GB_OK)
        return GB_OK;
    finish_sent(call, &failure);
    *err = failure;
    return failure.code;
}

static gb_status plan_and_send(table_call *call, gb_error *err)
{
    gb_table *tables[GB_MAX_TABLES];
    for (size_t i = 0; i < call->count; i++)
        tables[i] = call->items[i].table;
    drop_plan(call);
    GB_TRY(gb_tables_follow_map(tables, call->count, err));
    plan(call);
    return send_pieces(call, err);
}

/* Takes the call. */
static gb_status start(table_call *taken, gb_error *err)
{
    GB_AUTO(call_destroy) table_call *call = taken;
    if (call->count == 0)
        return GB_OK;
    GB_TRY(check_items(call, err));
    for (size_t i = 0; i < call->count; i++)
        GB_TRY(make_room(call->items[i].table, err));
    gb_status status;
    do
        status = plan_and_send(call, err);
    while (status == GB_MOVED && call->sent == 0);
    GB_TRY(status);
    for (size_t i = 0; i < call->count; i++) {
        gb_list_append(&call->items[i].table->calls, call);
        call->items[i].table->bytes_in_flight += call->bytes;
    }
    call = NULL;
    return GB_OK;
}

static gb_status check_count(size_t tables, gb_error *err)
{
    return tables <= GB_MAX_TABLES
               ? GB_OK
               : gb_fail(err, GB_LIMIT_EXCEEDED, "%zu tables are over the limit of %d a call",
                         tables, GB_MAX_TABLES);
}

/* A program that is built for a later release must not have its options ignored. */
static gb_status check_extension(const void *extension, gb_error *err)
{
    return extension ? gb_fail(err, GB_UNSUPPORTED,
                               "'extension' must be NULL in release " GB_VERSION " of libgradbus")
                     : GB_OK;
}

gb_status gb_table_start(gb_table *table, const gb_table_access *access, gb_error *err)
{
    table_call *call = call_new(1);
    call->items[0] = (call_item){table, *access};
    return start(call, err);
}

gb_status gb_table_start_pull_rows(gb_table *table, const uint64_t *keys, size_t count, float *rows,
                                   bool *found, gb_error *err)
{
    table_call *call = call_new(1);
    const gb_table_access access = {
        GB_PULL, keys, count, .wire = GB_FLOAT32, .found = found != NULL, .whole_rows = true};
    call->items[0] = (call_item){table, access, rows, found};
    return start(call, err);
}

gb_status gb_table_start_pull(const gb_pull *pulls, size_t count, gb_error *err)
{
    GB_TRY(check_count(count, err));
    for (size_t i = 0; i < count; i++)
        GB_TRY(check_extension(pulls[i].extension, err));
    table_call *call = call_new(count);
    for (size_t i = 0; i < count; i++) {
        const gb_pull *pull = &pulls[i];
        call->items[i] = (call_item){pull->table,
                                     {GB_PULL, pull->keys, pull->count, .wire = pull->table->wire,
                                      .create = pull->create, .found = pull->found != NULL},
                                     pull->values,
                                     pull->found};
    }
    return start(call, err);
}

gb_status gb_table_start_push(const gb_push *pushes, size_t count, gb_error *err)
{
    GB_TRY(check_count(count, err));
    for (size_t i = 0; i < count; i++)
        GB_TRY(check_extension(pushes[i].extension, err));
    table_call *call = call_new(count);
    for (size_t i = 0; i < count; i++) {
        const gb_push *push = &pushes[i];
        call->items[i] = (call_item){push->table,
                                     {GB_PUSH, push->keys, push->count, push->gradients,
                                      .wire = push->table->wire, .has_lr = push->lr != NULL,
                                      .lr = push->lr ? *push->lr : 0}};
    }
    return start(call, err);
}

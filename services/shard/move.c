/* The saved side of a move: the merger's steps, the parcels that arrive, and clearing up. */
#include "services/shard/shard.h"

#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

enum { KEPT_AT_ONCE = 32 << 20 };

static void destroy_move(void *item)
{
    gb_part_move_destroy(&(gb_part_move *){item});
}

static void destroy_part(void *item)
{
    moving_part *part = item;
    gb_part_move_destroy(&part->move);
    gb_msg_destroy(&part->order);
    free(part);
}

static moving_part *find_part(const shard_state *shard, uint64_t object)
{
    return gb_list_find(&shard->move.parts, &object, gb_compare_id);
}

void shard_forget_move_of(shard_state *shard, uint64_t object)
{
    moving_part *part = find_part(shard, object);
    if (part) {
        gb_list_remove(&shard->move.parts, part);
        destroy_part(part);
    }
}

/* Undoes whatever was not finished. */
static void end_move(shard_state *shard)
{
    shard_move *move = &shard->move;
    for (size_t i = 0; i < move->parts.count; i++) {
        moving_part *part = move->parts.items[i];
        gb_part_move_undo(part->move);
        gb_list_append(&move->discarded, GB_MOVE(part->move));
    }
    gb_list_clear(&move->parts, destroy_part);
    move->id = move->pause = move->last_object = 0;
    memset(move->received, 0, sizeof move->received);
    shard_stop_shipping(shard);
}

void shard_release_move(shard_state *shard)
{
    gb_list_clear(&shard->move.parts, destroy_part);
    gb_list_clear(&shard->move.discarded, destroy_move);
    gb_list_clear(&shard->move.out.waiting, free);
    shard->move = (shard_move){0};
}

static gb_status add_part(shard_state *shard, gb_node order, gb_error *err)
{
    gb_reader in = gb_read(order, err);
    const uint64_t object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    GB_TRY(in.status);
    if (find_part(shard, object))
        return gb_fail(err, GB_ALREADY_EXISTS, "object %" PRIu64 " is moving already", object);
    const shard_holding *holding = shard_find_holding(shard, object);
    gb_part_move *move;
    GB_TRY(gb_part_move_new(order, shard->id,
                            holding ? (gb_part){holding->slice, holding->table} : (gb_part){0},
                            shard->functions, &move, err));
    moving_part *part = gb_alloc(1, sizeof *part);
    *part = (moving_part){object, gb_msg_from(order), move};
    gb_list_insert_sorted(&shard->move.parts, part, gb_compare_id, part);
    return GB_OK;
}

static uint64_t object_in(gb_node map)
{
    gb_reader in = gb_read(map, &(gb_error){0});
    return gb_need_u64(&in, "object", 0, UINT64_MAX);
}

static gb_status add_parts(shard_state *shard, gb_node request, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_node orders = gb_need_list(&in, "orders");
    GB_TRY(in.status);
    uint64_t last = shard->move.last_object;
    for (size_t i = 0; i < gb_length(orders); i++) {
        if (add_part(shard, gb_item(orders, i), err) != GB_OK) {
            while (i-- > 0)
                shard_forget_move_of(shard, object_in(gb_item(orders, i)));
            return gb_explain(err, "shard %u", shard->id);
        }
        last = GB_MAX(last, object_in(gb_item(orders, i)));
    }
    shard->move.last_object = last;
    return GB_OK;
}

static void hold_next(shard_state *shard, uint64_t object, gb_part next)
{
    shard_holding *holding = shard_find_holding(shard, object);
    if (holding) {
        holding->slice = next.slice;
        holding->table = next.table;
    }
    if (holding && !next.slice && !next.table) {
        gb_list_remove(&shard->holdings, holding);
        shard_holding_destroy(holding);
    } else if (!holding && (next.slice || next.table)) {
        shard_hold(shard, (shard_holding){.slice = next.slice, .table = next.table});
    }
}

/* `tables` has the terms of each table, by object. */
static gb_status switch_maps(shard_state *shard, gb_node request, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint32_t shards = (uint32_t)gb_need_u64(&in, "shards", 1, GB_MAX_SHARDS);
    const gb_node tables = gb_need_list(&in, "tables");
    GB_TRY(in.status);
    for (size_t i = 0, at = 0; i < shard->move.parts.count; i++) {
        const moving_part *part = shard->move.parts.items[i];
        while (at < gb_length(tables) && object_in(gb_item(tables, at)) < part->object)
            at++;
        const bool has_terms =
            at < gb_length(tables) && object_in(gb_item(tables, at)) == part->object;
        hold_next(shard, part->object,
                  gb_part_move_finish(part->move, has_terms ? gb_item(tables, at) : (gb_node){0}));
        shard_holding *holding = shard_find_holding(shard, part->object);
        if (holding && !holding->label)
            shard_label(holding, gb_field(gb_root(part->order), "label"));
    }
    shard->move.shards = shards;
    shard->move.switched = shard->move.id;
    shard->move.spare = shard->id >= shards;
    end_move(shard);
    return GB_OK;
}

static gb_status set_pause(shard_state *shard, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t pause = gb_need_u64(&in, "pause", 0, UINT64_MAX);
    GB_TRY(in.status);
    shard->move.pause = pause;
    for (size_t i = 0; pause && i < shard->move.parts.count; i++)
        gb_part_move_pause(((moving_part *)shard->move.parts.items[i])->move);
    shard_ship(shard, call->now_ms);
    return GB_OK;
}

static gb_status check_move(const shard_state *shard, uint64_t id, gb_error *err)
{
    if (id != shard->move.id)
        return gb_fail(err, GB_DATA_LOST, "shard %u knows nothing of move %" PRIu64, shard->id, id);
    return GB_OK;
}

static gb_status take_step(shard_state *shard, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t id = gb_need_u64(&in, "move", 1, UINT64_MAX);
    const char *step = gb_need_str(&in, "step");
    const uint32_t span = (uint32_t)gb_opt_u64(&in, "span", 1, GB_MAX_SHARDS, 0);
    GB_TRY(in.status);
    if (strcmp(step, "begin") == 0 || strcmp(step, "undo") == 0) {
        end_move(shard);
        shard->move.id = strcmp(step, "begin") == 0 ? id : 0;
        shard->move.span = span;
        return GB_OK;
    }
    GB_TRY(check_move(shard, id, err));
    if (strcmp(step, "add") == 0)
        return add_parts(shard, call->request, err);
    if (strcmp(step, "pause") == 0)
        return set_pause(shard, call, err);
    if (strcmp(step, "switch") == 0)
        return switch_maps(shard, call->request, err);
    return gb_fail(err, GB_INVALID_ARGUMENT, "a move has no step '%.80s'", step);
}

gb_status shard_move_step(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    GB_TRY(shard_check_from_merger(call, "reshard", err));
    GB_TRY(take_step(shard, call, err));
    /* It waited behind a long call while this copy took over, so the old primary may have sent
     * parcels. Others with the same numbers would be taken for repeats. */
    if (shard->move.id && call->ticket.number <= shard->move.inherited)
        shard->move.out.interrupted = true;
    return GB_OK;
}

static gb_status take_parcels(shard_state *shard, uint32_t source, gb_node parcels, gb_error *err)
{
    /* The merger's steps reach the shards at different times. A part that is gone was dropped. */
    for (size_t i = 0; i < gb_length(parcels); i++)
        if (object_in(gb_item(parcels, i)) > shard->move.last_object)
            return gb_fail(err, GB_UNAVAILABLE, "shard %u has yet to hear of a new object",
                           shard->id);
    for (size_t i = 0; i < gb_length(parcels); i++) {
        const moving_part *part = find_part(shard, object_in(gb_item(parcels, i)));
        if (part && gb_part_move_take(part->move, source, gb_item(parcels, i), err) != GB_OK) {
            gb_explain(err, "shard %u", shard->id);
            shard->move.out.failure = *err; /* the parcels before it must be undone */
            return err->code;
        }
    }
    return GB_OK;
}

gb_status shard_move_in(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t id = gb_need_u64(&in, "move", 1, UINT64_MAX);
    const uint32_t source = (uint32_t)gb_need_u64(&in, "from", 0, GB_MAX_SHARDS - 1);
    const uint64_t number = gb_need_u64(&in, "number", 1, UINT64_MAX);
    const gb_node parcels = gb_need_list(&in, "parcels");
    GB_TRY(in.status);
    GB_TRY(check_move(shard, id, err));
    if (number <= shard->move.received[source])
        return GB_OK;
    if (number > shard->move.received[source] + 1)
        return gb_fail(err, source == shard->id ? GB_FAILED : GB_SEQUENCE_GAP,
                       "earlier parcels of shard %u have not arrived", source);
    /* There was room on admission, and a refusal now would come with half of them taken. */
    const bool enforced = gb_pages_enforce_limit(false);
    const gb_status status = take_parcels(shard, source, parcels, err);
    gb_pages_enforce_limit(enforced);
    GB_TRY(status);
    shard->move.received[source] = number;
    if (source == shard->id && shard->move.pause)
        shard_ship(shard, call->now_ms);
    return GB_OK;
}

bool shard_needs_journal_room(const shard_state *shard)
{
    if (!shard->holdings.count || shard->move.pause)
        return false;
    GB_AUTO_MSG *report = gb_msg_new();
    gb_outbox_report(shard->out, gb_root(report));
    gb_reader in = gb_read(gb_field(gb_root(report), "storage"), &(gb_error){0});
    const double used =
        GB_MAX(gb_need_f64(&in, "journal_bytes") / GB_MAX(gb_need_f64(&in, "journal_budget"), 1),
               gb_need_f64(&in, "replay_seconds") / GB_MAX(gb_need_f64(&in, "replay_budget"), 1));
    return gb_opt_bool(&in, "snapshot_running") && used > 0.6;
}

gb_status shard_admit_move_in(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t memory = gb_opt_u64(&in, "memory", 0, GB_MAX_FRAME_BYTES, 0);
    GB_TRY(in.status);
    shard_state *shard = state;
    if (shard_needs_journal_room(shard))
        return gb_fail(err, GB_UNAVAILABLE, "shard %u is writing a snapshot", shard->id);
    return shard_check_room(shard, memory, call->now_ms, err);
}

gb_status shard_check_unpaused(const shard_state *shard, gb_node request, gb_error *err)
{
    /* Reads too, since another shard may have switched, and taken changes. */
    if (shard->move.pause && !gb_field_is_true(request, "relayed") &&
        (gb_has(request, "object") || gb_has(request, "tables")))
        return gb_fail(err, GB_UNAVAILABLE, "shard %u is switching to new maps", shard->id);
    return GB_OK;
}

/* The next table that has keys of other shards, once no move needs them. */
static shard_holding *untidy_table(const shard_state *shard)
{
    for (size_t i = 0; !shard->move.id && i < shard->holdings.count; i++) {
        shard_holding *holding = shard->holdings.items[i];
        if (holding->table && gb_table_part_strangers(holding->table))
            return holding;
    }
    return NULL;
}

bool shard_is_tidy(const shard_state *shard)
{
    return !shard->move.discarded.count && !untidy_table(shard);
}

static void discard_some(gb_list *discarded)
{
    while (discarded->count && gb_part_move_discard(discarded->items[discarded->count - 1]))
        destroy_move(gb_list_remove_at(discarded, discarded->count - 1));
}

/* It is journaled so that followers keep pace, though only tidying a table changes what is saved.
 */
gb_status shard_move_work(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    shard->move.working = false;
    gb_reader in = gb_read(call->request, err);
    const gb_node tables = gb_need_list(&in, "tidy");
    GB_TRY(in.status);
    size_t room = KEPT_AT_ONCE;
    for (size_t i = 0; room && i < shard->move.parts.count; i++)
        gb_part_move_keep(((moving_part *)shard->move.parts.items[i])->move, &room);
    discard_some(&shard->move.discarded);
    for (size_t i = 0; !shard->move.id && i < gb_length(tables); i++) {
        in = gb_read(gb_item(tables, i), err);
        shard_holding *holding = shard_find_holding(shard, object_in(in.map));
        const uint64_t below = gb_need_u64(&in, "below", 0, UINT64_MAX);
        if (holding && holding->table)
            holding->tidied = gb_table_part_tidy(holding->table, below);
    }
    shard_ship(shard, call->now_ms);
    return GB_OK;
}

void shard_submit_move_work(shard_state *shard)
{
    enum { KEYS_AT_ONCE = 1 << 16 };
    if (shard->move.working)
        return;
    gb_msg *request = gb_request_new("move_work");
    const gb_node tables = gb_put_list(gb_root(request), "tidy");
    size_t keys = 0;
    for (size_t i = 0; !shard->move.id && keys < KEYS_AT_ONCE && i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        if (!holding->table || !gb_table_part_strangers(holding->table))
            continue;
        const gb_node item = gb_put_map(tables, NULL);
        gb_put_u64(item, "object", holding->object);
        gb_put_u64(item, "below", holding->tidied ? holding->tidied : UINT64_MAX);
        keys += gb_table_part_extent(holding->table);
    }
    gb_outbox_submit(shard->out, request);
    shard->move.working = true;
}

static const gb_member move_schema[] = {GB_REQUIRED(shard_move, shards),
                                        GB_OPTIONAL(shard_move, switched),
                                        GB_OPTIONAL(shard_move, span),
                                        GB_REQUIRED(shard_move, id),
                                        GB_REQUIRED(shard_move, pause),
                                        GB_REQUIRED(shard_move, last_object),
                                        {0}};

void shard_save_move(const shard_state *shard, gb_sink *sink)
{
    const shard_move *move = &shard->move;
    GB_AUTO_MSG *head = gb_msg_new();
    gb_encode(gb_root(head), move_schema, move);
    gb_put_array(gb_root(head), "received", (gb_array){GB_UINT64, GB_MAX_SHARDS, move->received});
    gb_put_u64(gb_root(head), "parts", move->parts.count);
    sink->message(sink, head);
    for (size_t i = 0; i < move->parts.count; i++) {
        const moving_part *part = move->parts.items[i];
        sink->message(sink, part->order);
        gb_part_move_save(part->move, sink);
    }
}

gb_status shard_load_move(shard_state *shard, gb_source *source, gb_error *err)
{
    shard_move *move = &shard->move;
    GB_AUTO_MSG *head = NULL;
    GB_TRY(source->message(source, &head, err));
    GB_TRY(gb_decode(gb_root(head), move_schema, move, err));
    gb_reader in = gb_read(gb_root(head), err);
    const gb_array received = gb_need_array(&in, "received", GB_UINT64);
    const uint64_t parts = gb_need_u64(&in, "parts", 0, UINT64_MAX);
    GB_TRY(in.status);
    if (received.count != GB_MAX_SHARDS)
        return gb_fail(err, GB_MALFORMED, "a saved move has counts of %zu shards", received.count);
    memcpy(move->received, received.data, sizeof move->received);
    for (uint64_t i = 0; i < parts; i++) {
        GB_AUTO_MSG *order = NULL;
        GB_TRY(source->message(source, &order, err));
        GB_TRY(add_part(shard, gb_root(order), err));
        GB_TRY(gb_part_move_load(find_part(shard, object_in(gb_root(order)))->move, source, err));
    }
    return GB_OK;
}

#include "services/merger/mechanisms/move.h"

#include "common/system/log.h"
#include "protocol/replan.h"
#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/key_shares.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/state/label.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ORDERS_AT_ONCE = 128 };

uint32_t move_span(const merger_state *merger)
{
    return GB_MAX(merger->move.from, merger->move.to);
}

gb_layout move_spread(const merger_state *merger, uint32_t count)
{
    gb_layout spread;
    gb_layout_plan(&spread, &GB_TABLE_SHAPE, merger->move.attempt + 1, count, 1);
    return spread;
}

static bool is_copying(const merger_state *merger)
{
    return merger->move.phase == MOVE_COPYING || merger->move.phase == MOVE_PAUSED;
}

static const char *phase_name(const merger_state *merger)
{
    static const char *const names[] = {"done", "preparing", "copying", "switching", "clearing"};
    if (merger->move.failure)
        return merger->move.phase == MOVE_NONE ? "failed" : "undoing";
    return names[merger->move.phase];
}

static void describe(const merger_state *merger, gb_node map)
{
    const cluster_move *move = &merger->move;
    gb_put_u64(map, "move", move->number);
    gb_put_u64(map, "from", move->from);
    gb_put_u64(map, "to", move->to);
    gb_put_str(map, "phase", phase_name(merger));
    gb_error why;
    if (move->failure && gb_reply_status(move->failure, &why) != GB_OK) {
        gb_put_str(map, "code", gb_status_name(why.code));
        gb_put_str(map, "reason", why.text);
    }
}

static void announce(merger_state *merger)
{
    gb_msg *event = event_new("reshard");
    describe(merger, gb_root(event));
    events_publish(merger, event);
    if (gb_outbox_is_live(merger->out))
        gb_log(GB_LOG_INFO, "resharding from %u to %u shards: %s", merger->move.from,
               merger->move.to, phase_name(merger));
}

void move_measure(const merger_state *merger, uint64_t *moved, uint64_t *total)
{
    const move_watch *watch = &merger->move.watch;
    *moved = is_copying(merger) ? watch->sent : merger->move.moved_bytes;
    *total = is_copying(merger) ? GB_MAX(watch->planned, *moved + watch->backlog) : *moved;
}

void move_report(const merger_state *merger, gb_node map)
{
    const cluster_move *move = &merger->move;
    gb_put_u64(map, "reshards", move->switches);
    if (!move->number)
        return;
    const gb_node shown = gb_put_map(map, move->phase == MOVE_NONE ? "last_move" : "move");
    describe(merger, shown);
    uint64_t moved, total;
    move_measure(merger, &moved, &total);
    gb_put_u64(shown, "moved_bytes", moved);
    gb_put_u64(shown, "total_bytes", total);
}

/* A step that some shard has refused ends the attempt. */
static gb_status finish_step(const relay *done, gb_node reply, gb_error *err)
{
    (void)reply;
    merger_state *merger = done->merger;
    const gb_node request = gb_root(done->legs[0].request);
    if (relay_status(done, err) != GB_OK && is_copying(merger) &&
        gb_field_is_u64(request, "move", merger->move.attempt))
        move_undo(merger, err->code == GB_OUT_OF_MEMORY ? err : NULL);
    return GB_OK;
}

const relay_kind relay_move = {"move", finish_step, .follows_all = true, .precedes_all = true};

static relay *new_step(merger_state *merger, const char *step)
{
    const gb_layout spread = move_spread(merger, move_span(merger));
    relay *pending = relay_to_all(merger, &relay_move, &spread, NULL, true, "move");
    for (size_t i = 0; i < pending->leg_count; i++) {
        gb_put_u64(gb_root(pending->legs[i].request), "move", merger->move.attempt);
        gb_put_str(gb_root(pending->legs[i].request), "step", step);
        gb_put_u64(gb_root(pending->legs[i].request), "span", spread.part_count);
    }
    return pending;
}

static bool plan_next(const merger_state *merger, const catalog_entry *entry, gb_layout *next)
{
    return entry->layout &&
           gb_layout_replan(entry->layout, merger->move.from, merger->move.to, entry->block, next);
}

/* Orders are kept until the move ends, and a plain list would take 24 bytes for each slot. */
static void pack_slots(const gb_layout *layout, gb_node description)
{
    gb_put_array(gb_field(description, "map"), "slots",
                 (gb_array){GB_UINT8, GB_SLOTS, layout->slots});
}

static void send_orders(merger_state *merger, catalog_entry *const *entries, size_t count)
{
    GB_AUTO_MSG *all = gb_msg_new();
    const gb_node orders = gb_put_list(gb_root(all), "orders");
    for (size_t i = 0; i < count; i++) {
        gb_layout next;
        if (!plan_next(merger, entries[i], &next))
            continue;
        const gb_node order = gb_put_map(orders, NULL);
        gb_put_str(order, "kind", entries[i]->table ? "table" : "matrix");
        if (entries[i]->table)
            gb_table_description_write(entries[i]->table, entries[i]->layout, order);
        else
            gb_layout_write(entries[i]->layout, order);
        gb_layout_write_map(&next, gb_put_map(order, "to"));
        labels_put_brief(merger, entries[i], gb_put_map(order, "label"));
        if (next.shape.sparse) {
            pack_slots(entries[i]->layout, order);
            pack_slots(&next, gb_field(order, "to"));
        }
    }
    if (!gb_length(orders))
        return;
    relay *pending = new_step(merger, "add");
    for (size_t i = 0; i < pending->leg_count; i++)
        gb_put_fields(gb_root(pending->legs[i].request), gb_root(all));
    relays_start(pending);
}

void move_note_created(merger_state *merger, const catalog_entry *entry)
{
    if (is_copying(merger))
        send_orders(merger, (catalog_entry *const *)&entry, 1);
}

void move_note_dropped(merger_state *merger, const gb_layout *layout)
{
    if (!is_copying(merger))
        return;
    gb_layout spread = move_spread(merger, move_span(merger));
    spread.object = layout->object;
    relay *pending = relay_new(merger, &relay_plain, &spread, NULL, true);
    for (uint32_t shard = 0; shard < spread.part_count; shard++)
        if (gb_layout_part_on(layout, shard) < 0)
            relay_add_leg(pending, shard, "drop_slice");
    relays_start(pending);
}

void move_start(merger_state *merger, uint32_t to)
{
    cluster_move *move = &merger->move;
    gb_msg_destroy(&move->failure);
    move->phase = MOVE_PREPARING;
    move->from = merger->shard_count;
    move->to = to;
    move->number++;
    move->moved_bytes = 0;
    announce(merger);
}

static void begin_attempt(merger_state *merger)
{
    cluster_move *move = &merger->move;
    move->attempt++;
    move->phase = MOVE_COPYING;
    move->watch = (move_watch){move->watch.polling};
    announce(merger);
    relays_start(new_step(merger, "begin"));
    for (size_t at = 0; at < merger->catalog.count; at += ORDERS_AT_ONCE)
        send_orders(merger, (catalog_entry **)merger->catalog.items + at,
                    GB_MIN(ORDERS_AT_ONCE, merger->catalog.count - at));
}

void move_undo(merger_state *merger, const gb_error *why)
{
    cluster_move *move = &merger->move;
    const bool began = is_copying(merger);
    if (!began && !(why && move->phase == MOVE_PREPARING))
        return;
    move->phase = why ? MOVE_CLEARING : MOVE_PREPARING;
    move->failure = why ? gb_refusal_new(why) : NULL;
    if (why && gb_outbox_is_live(merger->out))
        gb_log(GB_LOG_WARNING, "resharding is given up: %s", why->text);
    announce(merger);
    if (began)
        relays_start(new_step(merger, "undo"));
}

static void set_pause(merger_state *merger, bool paused)
{
    merger->move.phase = paused ? MOVE_PAUSED : MOVE_COPYING;
    merger->move.pause += paused;
    relay *pending = new_step(merger, "pause");
    for (size_t i = 0; i < pending->leg_count; i++)
        gb_put_u64(gb_root(pending->legs[i].request), "pause", paused ? merger->move.pause : 0);
    relays_start(pending);
}

/* `reports` has a list for each old shard, with a map for each of its tables by object. */
static gb_node report_of(gb_node reports, uint32_t shard, uint64_t object)
{
    const gb_node tables = gb_item(reports, shard);
    for (size_t low = 0, high = gb_length(tables); low < high;) {
        const size_t middle = (low + high) / 2;
        gb_reader in = gb_read(gb_item(tables, middle), &(gb_error){0});
        const uint64_t found = gb_need_u64(&in, "object", 0, UINT64_MAX);
        if (found == object)
            return in.map;
        *(found < object ? &low : &high) = middle + (found < object);
    }
    return (gb_node){0};
}

/* Calls go on while the shards pause one by one, so the parts may have counted different pushes.
 * All take shard 0's step, and a client counts a push again only if shard 0 had refused it. */
static void add_terms(relay *pending, const catalog_entry *entry, gb_node reports)
{
    uint64_t keys[GB_MAX_SHARDS] = {0}, shares[GB_MAX_SHARDS] = {0};
    const uint32_t parts = entry->layout->part_count;
    for (uint32_t shard = 0; entry->table->max_keys && shard < gb_length(reports); shard++) {
        gb_reader in = gb_read(report_of(reports, shard, entry->id), &(gb_error){0});
        const gb_array counts = gb_need_array(&in, "keys", GB_UINT64);
        for (size_t part = 0; part < GB_MIN(counts.count, parts); part++)
            keys[part] += ((const uint64_t *)counts.data)[part];
    }
    if (entry->table->max_keys)
        key_shares_fit(keys, parts, entry->table->max_keys, shares);
    for (uint32_t part = 0; part < parts; part++) {
        const gb_node request = gb_root(pending->legs[entry->layout->shards[part]].request);
        const gb_node terms = gb_put_map(gb_field(request, "tables"), NULL);
        gb_put_u64(terms, "object", entry->id);
        relay_copy_fields(terms, report_of(reports, 0, entry->id), FIELDS("step", "round"));
        gb_put_f64(terms, "lr", entry->table->optimizer.lr);
        gb_put_u64(terms, "key_share", shares[part]);
    }
}

static int by_id(const void *a, const void *b)
{
    return gb_compare_id(&(*(catalog_entry *const *)a)->id, &(*(catalog_entry *const *)b)->id);
}

static void switch_maps(merger_state *merger, gb_node reports, uint64_t moved_bytes)
{
    cluster_move *move = &merger->move;
    relay *pending = new_step(merger, "switch");
    for (size_t i = 0; i < pending->leg_count; i++) {
        gb_put_u64(gb_root(pending->legs[i].request), "shards", move->to);
        gb_put_list(gb_root(pending->legs[i].request), "tables");
    }
    const size_t count = merger->catalog.count;
    GB_AUTO(gb_free) catalog_entry **entries = gb_alloc(count + 1, sizeof *entries);
    for (size_t i = 0; i < count; i++)
        entries[i] = merger->catalog.items[i];
    qsort(entries, count, sizeof *entries, by_id);
    for (size_t i = 0; i < count; i++) {
        gb_layout next;
        if (!plan_next(merger, entries[i], &next))
            continue;
        *entries[i]->layout = next;
        if (entries[i]->table)
            add_terms(pending, entries[i], reports);
    }
    merger->shard_count = move->to;
    move->phase = MOVE_CLEARING;
    move->switches++;
    move->moved_bytes = moved_bytes;
    announce(merger);
    relays_start(pending);
}

void move_forget(merger_state *merger, const gb_error *why)
{
    cluster_move *move = &merger->move;
    if (move->phase != MOVE_NONE && !move->failure)
        move->failure = gb_refusal_new(why);
    move->phase = MOVE_NONE;
}

void move_settle(merger_state *merger, uint32_t shard, uint64_t attempt, gb_node steps)
{
    const gb_layout spread = move_spread(merger, shard + 1);
    relay *pending = relay_new(merger, &relay_move, &spread, NULL, true);
    const gb_node request = relay_add_leg(pending, shard, "move");
    gb_put_u64(request, "move", attempt);
    gb_put_str(request, "step", steps.value ? "switch" : "undo");
    gb_put_u64(request, "shards", merger->shard_count);
    const gb_node tables = gb_put_list(request, "tables");
    for (size_t i = 0; i < gb_length(steps); i++) {
        gb_reader in = gb_read(gb_item(steps, i), &(gb_error){0});
        const uint64_t most = gb_opt_u64(&in, "max_keys", 0, UINT64_MAX, 0);
        const uint64_t parts = merger->shard_count;
        const gb_node terms = gb_put_map(tables, NULL);
        gb_put_fields(terms, in.map);
        gb_put_u64(terms, "key_share", most / parts + (shard < most % parts));
    }
    relays_start(pending);
}

gb_msg *move_request(const merger_state *merger, const char *step)
{
    gb_msg *request = gb_request_new("advance_move");
    gb_put_str(gb_root(request), "step", step);
    gb_put_u64(gb_root(request), "move", merger->move.number);
    gb_put_u64(gb_root(request), "attempt", merger->move.attempt);
    gb_put_u64(gb_root(request), "pause", merger->move.pause);
    gb_put_u64(gb_root(request), "phase", merger->move.phase);
    return request;
}

gb_status op_advance_move(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    cluster_move *move = &merger->move;
    const gb_node request = call->request;
    move->watch.deciding = false;
    gb_reader in = gb_read(request, err);
    const char *step = gb_need_str(&in, "step");
    const char *code = gb_opt_str(&in, "code", ""), *reason = gb_opt_str(&in, "reason", "");
    const uint64_t moved_bytes = gb_opt_u64(&in, "moved_bytes", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    if (!gb_field_is_u64(request, "move", move->number) ||
        !gb_field_is_u64(request, "attempt", move->attempt) ||
        !gb_field_is_u64(request, "pause", move->pause) ||
        !gb_field_is_u64(request, "phase", move->phase))
        return GB_OK;
    if (strcmp(step, "begin") == 0) {
        begin_attempt(merger);
    } else if (strcmp(step, "pause") == 0 || strcmp(step, "resume") == 0) {
        set_pause(merger, strcmp(step, "pause") == 0);
    } else if (strcmp(step, "switch") == 0) {
        switch_maps(merger, gb_field(request, "tables"), moved_bytes);
    } else if (strcmp(step, "end") == 0) {
        move->phase = MOVE_NONE;
        announce(merger);
    } else {
        gb_error why;
        gb_error_set(&why, gb_status_from_name(code), "%s", reason);
        move_undo(merger, strcmp(step, "fail") == 0 ? &why : NULL);
    }
    return GB_OK;
}

static const gb_member move_schema[] = {GB_REQUIRED(cluster_move, phase),
                                        GB_REQUIRED(cluster_move, from),
                                        GB_REQUIRED(cluster_move, to),
                                        GB_REQUIRED(cluster_move, number),
                                        GB_REQUIRED(cluster_move, attempt),
                                        GB_REQUIRED(cluster_move, pause),
                                        GB_REQUIRED(cluster_move, switches),
                                        GB_REQUIRED(cluster_move, moved_bytes),
                                        {0}};

void move_save(const merger_state *merger, gb_node head)
{
    if (!merger->move.number && !merger->move.attempt)
        return;
    const gb_node map = gb_put_map(head, "move");
    gb_encode(map, move_schema, &merger->move);
    gb_put_copy(map, "failure", gb_root(merger->move.failure));
}

gb_status move_load(merger_state *merger, gb_node head, gb_error *err)
{
    cluster_move *move = &merger->move;
    const gb_node map = gb_field(head, "move");
    if (!map.value)
        return GB_OK;
    GB_TRY(gb_decode(map, move_schema, move, err));
    gb_reader in = gb_read(map, err);
    const gb_node failure = gb_opt_map(&in, "failure");
    GB_TRY(in.status);
    move->failure = failure.value ? gb_msg_from(failure) : NULL;
    if (move->phase > MOVE_CLEARING || (move->number && (!move->from || !move->to)) ||
        move_span(merger) > GB_MAX_SHARDS)
        return gb_fail(err, GB_MALFORMED, "the saved move from %u to %u shards is damaged",
                       move->from, move->to);
    return GB_OK;
}

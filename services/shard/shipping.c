/* Sending what leaves in a move straight to the shards that get it, and telling the merger how far
 * that has come. Writers that outpace it are slowed down, so that it always ends. */
#include "services/shard/shard.h"

#include "common/net/endpoint.h"
#include "common/system/cpu.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum {
    SHIPMENT_BYTES = 1 << 20,
    MOST_IN_FLIGHT = 4, /* messages to one shard */
    MOST_AT_ONCE = 10,  /* shipments; those to the shard itself go only with the ticks */
    LEAST_ALLOWANCE = 1 << 20,
    /* A client's next try comes within twice this. */
    LONGEST_WAIT_MS = 140,
    /* Writers don't wait for a shard that has been silent for this long. */
    SILENCE_MS = 500,
    /* A dense slice's own columns are copied about this much faster than others are sent. */
    KEEPING_SPEEDUP = 8,
};

/* Another shard's number as a peer. The merger is peer 0, and a shard needn't reach itself. */
static uint32_t peer_of(const shard_state *shard, uint32_t id)
{
    return id ? id : shard->id;
}

static gb_part_move *move_at(const shard_state *shard, size_t index)
{
    return ((moving_part *)shard->move.parts.items[index])->move;
}

static uint64_t in_flight(const shard_state *shard, uint32_t to)
{
    const shipping *out = &shard->move.out;
    return out->sent[to] - (to == shard->id ? shard->move.received[to] : out->acked[to]);
}

static bool has_in_flight(const shard_state *shard, uint64_t to_others, uint64_t to_itself)
{
    for (uint32_t to = 0; to < GB_MAX_SHARDS; to++)
        if (in_flight(shard, to) >= (to == shard->id ? to_itself : to_others))
            return true;
    return false;
}

static void withdraw_until(shard_state *shard, uint32_t to, uint64_t number)
{
    shipping *out = &shard->move.out;
    while (to != shard->id && out->acked[to] < number)
        gb_outbox_withdraw(shard->out, peer_of(shard, to), out->first_tag + ++out->acked[to]);
}

void shard_stop_shipping(shard_state *shard)
{
    shipping *out = &shard->move.out;
    uint64_t tags = 0;
    for (uint32_t to = 0; to < GB_MAX_SHARDS; to++) {
        withdraw_until(shard, to, out->sent[to]);
        tags = GB_MAX(tags, out->sent[to]);
    }
    gb_list_clear(&out->waiting, free);
    *out = (shipping){.first_tag = out->first_tag + tags};
}

static gb_backlog measure_backlog(shard_state *shard)
{
    shipping *out = &shard->move.out;
    gb_backlog backlog = {0};
    for (size_t i = 0; i < shard->move.parts.count; i++) {
        gb_error err;
        if (gb_part_move_backlog(move_at(shard, i), &backlog, &err) != GB_OK) {
            gb_explain(&err, "shard %u", shard->id);
            out->failure = err;
        }
    }
    out->backlog = backlog.bytes + backlog.kept / KEEPING_SPEEDUP;
    return backlog;
}

/* Takes the message. */
static void send_parcels(shard_state *shard, uint32_t to, gb_msg *message, uint64_t memory)
{
    shipping *out = &shard->move.out;
    const gb_node root = gb_root(message);
    gb_put_u64(root, "cluster", shard->cluster);
    gb_put_u64(root, "shard", to);
    gb_put_u64(root, "move", shard->move.id);
    gb_put_u64(root, "from", shard->id);
    gb_put_u64(root, "number", ++out->sent[to]);
    gb_put_u64(root, "memory", memory);
    if (to != shard->id) {
        out->bytes += gb_msg_payload_bytes(message);
        gb_outbox_ask(shard->out, peer_of(shard, to), out->first_tag + out->sent[to], message);
        return;
    }
    gb_error err;
    if (gb_pages_check(memory, &err) != GB_OK) {
        gb_explain(&err, "shard %u", shard->id);
        out->failure = err;
    }
    gb_outbox_submit(shard->out, message);
}

/* Returns whether there was anything to do. */
static bool ship_once(shard_state *shard)
{
    shipping *out = &shard->move.out;
    const size_t count = shard->move.parts.count;
    gb_shipment shipment = {.room = SHIPMENT_BYTES};
    for (size_t i = 0; i < count && shipment.room; i++)
        gb_part_move_pack(move_at(shard, out->turn++ % count), &shipment);
    for (uint32_t to = 0; to < GB_MAX_SHARDS; to++)
        if (shipment.to[to])
            send_parcels(shard, to, shipment.to[to], shipment.memory[to]);
    const size_t done = SHIPMENT_BYTES - shipment.room;
    if (out->allowance)
        out->allowance = GB_MAX(out->allowance - GB_MIN(out->allowance, done / 2), LEAST_ALLOWANCE);
    return done > 0;
}

void shard_ship(shard_state *shard, int64_t now_ms)
{
    shipping *out = &shard->move.out;
    if (!out->started)
        return;
    /* Rows may be half changed. The work gets a turn between long calls, however many come. */
    if (gb_outbox_is_changing(shard->out)) {
        shard_submit_move_work(shard);
        return;
    }
    for (size_t i = 0; i < shard->move.parts.count; i++)
        gb_part_move_start(move_at(shard, i));
    if (out->busy_since_ms)
        out->busy_ms += now_ms - out->busy_since_ms;
    else
        out->acked_ms = now_ms;
    const bool waits = out->sent[shard->id] && shard_needs_journal_room(shard);
    for (int i = 0; i < MOST_AT_ONCE && !waits && out->failure.code == GB_OK; i++)
        if (has_in_flight(shard, MOST_IN_FLIGHT, MOST_AT_ONCE) || !ship_once(shard))
            break;
    out->busy_since_ms = has_in_flight(shard, 1, 1) ? now_ms : 0;
    const gb_backlog backlog = measure_backlog(shard);
    if (backlog.sweeping)
        out->allowance = 0;
    else if (!out->allowance)
        out->allowance = GB_MAX(out->backlog, LEAST_ALLOWANCE);
    if (backlog.kept && !shard->move.working && now_ms != out->kept_ms) {
        out->kept_ms = now_ms;
        shard_submit_move_work(shard);
    }
}

void shard_hear_shard(shard_state *shard, uint32_t peer, uint64_t tag, gb_msg *reply,
                      int64_t now_ms)
{
    shipping *out = &shard->move.out;
    const uint32_t to = peer == shard->id ? 0 : peer;
    if (tag <= out->first_tag || tag > out->first_tag + out->sent[to])
        return;
    gb_error err;
    if (gb_reply_status(reply, &err) != GB_OK) {
        if (out->failure.code == GB_OK)
            out->failure = err;
        return;
    }
    withdraw_until(shard, to, tag - out->first_tag);
    out->acked_ms = now_ms;
    shard_ship(shard, now_ms);
}

void shard_tick_move(shard_state *shard, int64_t now_ms)
{
    shard_ship(shard, now_ms);
    if (!shard_is_tidy(shard))
        shard_submit_move_work(shard);
}

typedef struct {
    uint64_t session; /* first, for gb_compare_id */
    int64_t since_ms;
} waiting_writer;

gb_status shard_pace_writer(shard_state *shard, const gb_call *call, gb_error *err)
{
    shipping *out = &shard->move.out;
    const uint64_t session = call->ticket.session;
    if (!out->allowance || session == GB_MERGER_SESSION)
        return GB_OK;
    waiting_writer *writer = gb_list_find(&out->waiting, &session, gb_compare_id);
    const bool behind = out->backlog > out->allowance && call->now_ms - out->acked_ms < SILENCE_MS;
    if (!behind || (writer && call->now_ms - writer->since_ms >= LONGEST_WAIT_MS)) {
        gb_list_remove(&out->waiting, writer);
        free(writer);
        return GB_OK;
    }
    if (!writer) {
        writer = gb_alloc(1, sizeof *writer);
        *writer = (waiting_writer){session, call->now_ms};
        gb_list_insert_sorted(&out->waiting, writer, gb_compare_id, writer);
    }
    return gb_fail(err, GB_UNAVAILABLE, "shard %u is catching up with a move", shard->id);
}

static gb_status connect_all(shard_state *shard, gb_node endpoints, gb_error *err)
{
    for (uint32_t id = 0; id < GB_MIN(gb_length(endpoints), GB_MAX_SHARDS); id++) {
        const char *endpoint;
        GB_TRY(gb_node_str(gb_item(endpoints, id), &endpoint, err));
        GB_TRY(gb_endpoint_check(endpoint, err));
        if (id != shard->id)
            gb_outbox_connect(shard->out, peer_of(shard, id), endpoint);
    }
    return GB_OK;
}

static void report_plans(const shard_state *shard, gb_node reply)
{
    uint64_t memory[GB_MAX_SHARDS] = {0}, bytes[GB_MAX_SHARDS] = {0}, total = 0;
    uint64_t promised = 0;
    for (size_t i = 0; i < shard->move.parts.count; i++) {
        gb_part_move_estimate(move_at(shard, i), memory, bytes);
        promised += gb_part_move_promised(move_at(shard, i));
    }
    for (uint32_t to = 0; to < GB_MAX_SHARDS; to++)
        total += to == shard->id ? 0 : bytes[to];
    gb_put_array(reply, "memory", (gb_array){GB_UINT64, GB_MAX_SHARDS, memory});
    gb_put_u64(reply, "planned", total);
    gb_pages_measure();
    gb_put_u64(reply, "room", gb_pages_spare() + gb_pages_reserved());
    gb_put_u64(reply, "promised", promised);
    const gb_memory machine = gb_memory_now();
    if (!machine.of_cgroup)
        gb_put_u64(reply, "machine_room", machine.available);
}

static void report_progress(shard_state *shard, gb_node reply)
{
    const shipping *out = &shard->move.out;
    const gb_backlog backlog = measure_backlog(shard);
    gb_put_u64(reply, "sent", out->bytes);
    gb_put_u64(reply, "backlog", backlog.bytes);
    /* With little sent, the time taken says more about latency than about speed. */
    const double bytes_a_ms = GB_MAX((double)out->bytes / (double)(out->busy_ms + 1), 10e3);
    gb_put_bool(reply, "sweeping", backlog.sweeping || !out->started);
    gb_put_u64(reply, "drain_ms", (uint64_t)((double)out->backlog / bytes_a_ms));
    if (!shard->move.pause || !out->started || backlog.bytes || has_in_flight(shard, 1, 1))
        return;
    gb_put_u64(reply, "drained", shard->move.pause);
    const gb_node tables = gb_put_list(reply, "tables");
    for (size_t i = 0; i < shard->move.parts.count; i++)
        gb_part_move_report(move_at(shard, i), tables);
}

static bool has_views(const shard_state *shard)
{
    GB_AUTO_MSG *report = gb_msg_new();
    gb_outbox_report(shard->out, gb_root(report));
    return shard->exports.open.count || !gb_field_is_u64(gb_root(report), "views", 0);
}

gb_status shard_move_status(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    shipping *out = &shard->move.out;
    if (!gb_field_is_u64(call->request, "session", GB_MERGER_SESSION))
        return gb_fail(err, GB_UNSUPPORTED, "send 'reshard' to the merger, not to a shard");
    gb_put_u64(call->reply, "move", out->interrupted ? 0 : shard->move.id);
    gb_put_bool(call->reply, "tidy", shard_is_tidy(shard));
    gb_put_bool(call->reply, "has_views", has_views(shard));
    GB_TRY(connect_all(shard, gb_field(call->request, "endpoints"), err));
    if (!shard->move.id || out->interrupted ||
        !gb_field_is_u64(call->request, "move", shard->move.id))
        return GB_OK;
    if (gb_field_is_true(call->request, "send")) {
        out->started = true;
        shard_ship(shard, call->now_ms);
    } else {
        report_plans(shard, call->reply);
    }
    report_progress(shard, call->reply);
    if (out->failure.code != GB_OK)
        *err = out->failure;
    return out->failure.code;
}

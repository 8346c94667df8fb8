#include "services/merger/relay.h"

#include "common/capacity.h"
#include "protocol/wire.h"
#include "services/merger/rehearsal.h"
#include "services/merger/shards.h"

#include <stdlib.h>

/* A shard that has only just gone may be back in this time. */
enum { READ_PATIENCE_MS = 3000 };

enum { MOST_RELAYS = 4096, LARGE_READ_BYTES = 256 << 10 };

/* Commands and reads share a shard's link, so the lowest bit of a tag tells them apart. */
static uint64_t command_tag(uint64_t seq)
{
    return 2 * seq + 1;
}

uint64_t relay_read_tag(merger_state *merger)
{
    return 2 * ++merger->last_read;
}

static bool is_command(uint64_t tag)
{
    return tag % 2 == 1;
}

static gb_status finish_plain(merger_state *merger, const relay *done, gb_node reply, gb_error *err)
{
    (void)merger, (void)reply;
    return relay_status(done, err);
}

const relay_kind relay_plain = {"plain", finish_plain};

relay *relay_new(const relay_kind *kind, const gb_layout *layout, gb_call *call, bool changes)
{
    relay *fresh = gb_alloc(1, sizeof *fresh + layout->part_count * sizeof(relay_leg));
    *fresh = (relay){kind, changes, .context = gb_msg_new(), .layout = *layout};
    if (call) {
        fresh->ticket = call->ticket;
        fresh->started_ms = call->now_ms;
        call->deferred = true;
    }
    return fresh;
}

static void destroy_relay(void *item)
{
    relay *gone = item;
    for (size_t i = 0; i < gone->leg_count; i++) {
        gb_msg_destroy(&gone->legs[i].request);
        gb_msg_destroy(&gone->legs[i].reply);
    }
    gb_msg_destroy(&gone->context);
    free(gone);
}

void relay_discard(relay *pending)
{
    destroy_relay(pending);
}

void relay_copy_fields(gb_node to, gb_node from, const char *const *keys, size_t count)
{
    for (size_t i = 0; i < count; i++)
        gb_put_copy(to, keys[i], gb_field(from, keys[i]));
}

gb_node relay_add_leg(merger_state *merger, relay *pending, uint32_t part, const char *op)
{
    const uint32_t shard = pending->layout.shards[part];
    const uint64_t last_command = merger->shards[shard].last_command;
    gb_msg *request = gb_layout_request(&pending->layout, part, merger->cluster, op);
    gb_put_bool(gb_root(request), "relayed", true);
    gb_put_u64(gb_root(request), "session", GB_MERGER_SESSION);
    gb_put_u64(gb_root(request), "acked", relays_acked(merger, shard));
    if (pending->changes)
        gb_put_u64(gb_root(request), "seq", last_command + 1);
    else
        gb_put_u64(gb_root(request), "after", last_command);
    const uint64_t tag = pending->changes ? command_tag(last_command + 1) : relay_read_tag(merger);
    pending->legs[pending->leg_count++] = (relay_leg){shard, part, tag, request};
    return gb_root(request);
}

/* `held` marks the shards that wait for an earlier rehearsal. */
static void send_legs(merger_state *merger, relay *pending, bool *held)
{
    for (relay_leg *leg = pending->legs; leg < pending->legs + pending->leg_count; leg++) {
        if (leg->reply || held[leg->shard])
            continue;
        if (!leg->sent && pending->rehearsing)
            rehearsal_ask(merger, leg);
        else if (!leg->sent)
            gb_outbox_ask(merger->out, leg->shard, leg->tag, gb_msg_from(gb_root(leg->request)));
        leg->sent = true;
        held[leg->shard] = pending->rehearsing;
    }
}

void relays_send(merger_state *merger)
{
    bool held[GB_MAX_SHARDS] = {0};
    for (size_t i = 0; i < merger->relays.count; i++)
        send_legs(merger, merger->relays.items[i], held);
}

static void finish_if_answered(merger_state *merger, relay *pending)
{
    for (size_t i = 0; i < pending->leg_count; i++)
        if (!pending->legs[i].reply)
            return;
    gb_list_remove(&merger->relays, pending);
    GB_AUTO_MSG *reply = gb_msg_new();
    gb_error err;
    const gb_status status = pending->kind->finish(merger, pending, gb_root(reply), &err);
    if (pending->ticket.number)
        gb_outbox_reply(merger->out, pending->ticket,
                        status == GB_OK ? GB_MOVE(reply) : gb_refusal_new(&err));
    destroy_relay(pending);
}

void relay_start(merger_state *merger, relay *pending)
{
    for (size_t i = 0; pending->changes && i < pending->leg_count; i++)
        merger->shards[pending->legs[i].shard].last_command++;
    gb_list_append(&merger->relays, pending);
    relays_send(merger);
    finish_if_answered(merger, pending);
}

static gb_status check_room(const merger_state *merger, size_t most_bytes, gb_error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < merger->relays.count; i++)
        bytes += ((const relay *)merger->relays.items[i])->bytes;
    if (merger->relays.count >= MOST_RELAYS || bytes >= most_bytes)
        return gb_fail(
            err, GB_UNAVAILABLE,
            "the shards have yet to answer %zu requests for %zu MiB; the limit is %d or %zu MiB",
            merger->relays.count, bytes >> 20, MOST_RELAYS, most_bytes >> 20);
    return GB_OK;
}

/* A shard can't number a command that it can't read, so all later ones would wait for ever. */
gb_status relay_start_checked(merger_state *merger, relay *pending, gb_error *err)
{
    for (size_t i = 0; i < pending->leg_count; i++) {
        const gb_extent extent = gb_msg_extent(pending->legs[i].request);
        pending->bytes += extent.bytes + extent.values * sizeof(msgpack_object);
        if (gb_extent_check(extent, err) != GB_OK) {
            gb_explain(err, "the request is too large to pass to shard %u", pending->legs[i].shard);
            destroy_relay(pending);
            return GB_LIMIT_EXCEEDED;
        }
    }
    if (!pending->changes && pending->bytes >= LARGE_READ_BYTES &&
        check_room(merger, gb_service_capacity()->relayed_bytes, err) != GB_OK) {
        destroy_relay(pending);
        return GB_UNAVAILABLE;
    }
    pending->rehearsing =
        pending->changes && pending->layout.shape.sparse && pending->leg_count > 1;
    relay_start(merger, pending);
    return GB_OK;
}

/* Large reads stop at half of this, so that a flood of them leaves room for all else. */
gb_status relays_check_room(const merger_state *merger, gb_error *err)
{
    return check_room(merger, 2 * gb_service_capacity()->relayed_bytes, err);
}

gb_status relay_status(const relay *done, gb_error *err)
{
    for (size_t i = 0; i < done->leg_count; i++)
        GB_TRY(gb_reply_status(done->legs[i].reply, err));
    return GB_OK;
}

/* The first unanswered leg to `shard` in the relays from `*at` on. `*at` becomes its relay's index.
 */
static relay_leg *next_leg(const merger_state *merger, uint32_t shard, size_t *at)
{
    for (; *at < merger->relays.count; ++*at) {
        relay *pending = merger->relays.items[*at];
        for (size_t i = 0; i < pending->leg_count; i++)
            if (pending->legs[i].shard == shard && !pending->legs[i].reply)
                return &pending->legs[i];
    }
    return NULL;
}

const relay *relays_find(const merger_state *merger, gb_ticket ticket)
{
    for (size_t i = 0; ticket.session && i < merger->relays.count; i++) {
        const relay *each = merger->relays.items[i];
        if (each->ticket.session == ticket.session && each->ticket.number == ticket.number)
            return each;
    }
    return NULL;
}

size_t relays_waiting_on(const merger_state *merger, uint32_t shard)
{
    return merger->shards[shard].last_command - relays_acked(merger, shard);
}

uint64_t relays_acked(const merger_state *merger, uint32_t shard)
{
    const relay_leg *leg;
    for (size_t at = 0; (leg = next_leg(merger, shard, &at)); at++)
        if (is_command(leg->tag))
            return leg->tag / 2 - 1;
    return merger->shards[shard].last_command;
}

static void take_reply(merger_state *merger, uint32_t shard, uint64_t tag, gb_node reply)
{
    relay_leg *leg;
    for (size_t at = 0; (leg = next_leg(merger, shard, &at)); at++) {
        if (leg->tag == tag) {
            leg->reply = gb_msg_from(reply);
            relay *pending = merger->relays.items[at];
            if (pending->rehearsing)
                rehearsal_end_if_cleared(merger, pending);
            finish_if_answered(merger, pending);
            return;
        }
    }
}

static void fail_leg(merger_state *merger, const relay_leg *leg, const gb_error *why)
{
    GB_AUTO_MSG *refusal = gb_refusal_new(why);
    gb_outbox_withdraw(merger->out, leg->shard, leg->rehearsal_tag);
    gb_outbox_withdraw(merger->out, leg->shard, leg->tag);
    take_reply(merger, leg->shard, leg->tag, gb_root(refusal));
}

void relays_fail_shard(merger_state *merger, uint32_t shard, const gb_error *why)
{
    const relay_leg *leg;
    for (size_t at = 0; (leg = next_leg(merger, shard, &at));)
        fail_leg(merger, leg, why);
    relays_send(merger);
}

void relays_hear_shard(void *state, uint32_t shard, uint64_t tag, gb_msg *reply, int64_t now_ms)
{
    (void)now_ms;
    merger_state *merger = state;
    if (!is_command(tag)) {
        if (!rehearsal_hear(merger, shard, tag, reply))
            take_reply(merger, shard, tag, gb_root(reply));
        return;
    }
    gb_msg *request = gb_request_new("shard_answered");
    gb_put_u64(gb_root(request), "shard", shard);
    gb_put_u64(gb_root(request), "tag", tag);
    gb_put_copy(gb_root(request), "reply", gb_root(reply));
    gb_outbox_submit(merger->out, request);
}

gb_status op_shard_answered(void *state, gb_call *call, gb_error *err)
{
    (void)err;
    take_reply(state, (uint32_t)gb_u64(call->request, "shard"), gb_u64(call->request, "tag"),
               gb_field(call->request, "reply"));
    return GB_OK;
}

void relays_resend(merger_state *merger)
{
    for (size_t at = 0; at < merger->relays.count; at++) {
        relay *pending = merger->relays.items[at];
        for (size_t i = 0; i < pending->leg_count; i++)
            pending->legs[i].sent = false;
        if (pending->rehearsing)
            rehearsal_end_if_cleared(merger, pending);
    }
    relays_send(merger);
}

void relays_expire_reads(merger_state *merger, int64_t now_ms)
{
    for (uint32_t shard = 0; merger->relays.count && shard < merger->shard_count; shard++) {
        gb_error why;
        if (shards_check_present(merger, shard, now_ms, &why) == GB_OK)
            continue;
        /* A shard is also silent during a long read, which must get through on a later try. */
        const int64_t patience_ms =
            GB_MAX(READ_PATIENCE_MS, 2 * merger->shards[shard].longest_silence_ms);
        const relay_leg *leg;
        for (size_t at = 0; (leg = next_leg(merger, shard, &at));) {
            const relay *pending = merger->relays.items[at];
            if (!pending->changes && now_ms - pending->started_ms > patience_ms)
                fail_leg(merger, leg, &why);
            else
                at++;
        }
    }
}

void relays_report(const merger_state *merger, gb_node list)
{
    for (size_t at = 0; at < merger->relays.count; at++) {
        const relay *pending = merger->relays.items[at];
        if (!pending->changes)
            continue;
        const gb_node item = gb_put_map(list, NULL);
        const gb_node request = gb_root(pending->legs[0].request);
        gb_put_copy(item, "op", gb_field(request, "op"));
        gb_put_copy(item, "function", gb_field(request, "function"));
        gb_put_u64(item, "object", pending->layout.object);
        const gb_node shards = gb_put_list(item, "waiting_for");
        for (size_t i = 0; i < pending->leg_count; i++)
            if (!pending->legs[i].reply)
                gb_put_u64(shards, NULL, pending->legs[i].shard);
    }
}

static void save_relay(const relay *pending, gb_sink *sink)
{
    gb_msg *saved = gb_msg_new();
    const gb_node map = gb_root(saved);
    gb_put_str(map, "kind", pending->kind->name);
    gb_put_bool(map, "rehearsing", pending->rehearsing);
    gb_put_u64(map, "session", pending->ticket.session);
    gb_put_u64(map, "number", pending->ticket.number);
    gb_layout_write(&pending->layout, map);
    const gb_node legs = gb_put_list(map, "legs");
    for (size_t i = 0; i < pending->leg_count; i++) {
        const gb_node leg = gb_put_map(legs, NULL);
        gb_put_u64(leg, "part", pending->legs[i].part);
        gb_put_u64(leg, "tag", pending->legs[i].tag);
        gb_put_bool(leg, "answered", pending->legs[i].reply != NULL);
    }
    save_and_destroy(sink, saved);
    sink->message(sink, pending->context);
    for (size_t i = 0; i < pending->leg_count; i++) {
        sink->message(sink, pending->legs[i].request);
        if (pending->legs[i].reply)
            sink->message(sink, pending->legs[i].reply);
    }
}

void relays_save(const merger_state *merger, gb_sink *sink)
{
    for (size_t i = 0; i < merger->relays.count; i++)
        if (((const relay *)merger->relays.items[i])->changes)
            save_relay(merger->relays.items[i], sink);
    save_end(sink);
}

gb_status relays_load_one(merger_state *merger, gb_node saved, gb_source *source, gb_error *err)
{
    const relay_kind *const *kinds = saved_relay_kinds;
    gb_layout layout;
    GB_TRY(gb_layout_read(saved, &layout, err));
    while (*kinds && strcmp((*kinds)->name, gb_str(saved, "kind")) != 0)
        kinds++;
    const gb_node legs = gb_field(saved, "legs");
    if (!*kinds || gb_length(legs) < 1 || gb_length(legs) > layout.part_count)
        return gb_fail(err, GB_MALFORMED, "can't resume a '%s' command", gb_str(saved, "kind"));
    relay *pending = relay_new(*kinds, &layout, NULL, true);
    gb_list_append(&merger->relays, pending);
    pending->ticket = (gb_ticket){gb_u64(saved, "session"), gb_u64(saved, "number")};
    pending->rehearsing = gb_bool(saved, "rehearsing");
    gb_msg_destroy(&pending->context);
    GB_TRY(source->message(source, &pending->context, err));
    for (size_t i = 0; i < gb_length(legs); i++) {
        const gb_node item = gb_item(legs, i);
        const uint32_t part = (uint32_t)(gb_u64(item, "part") % layout.part_count);
        relay_leg *leg = &pending->legs[pending->leg_count++];
        *leg = (relay_leg){layout.shards[part], part, gb_u64(item, "tag")};
        GB_TRY(source->message(source, &leg->request, err));
        if (gb_bool(item, "answered"))
            GB_TRY(source->message(source, &leg->reply, err));
    }
    return GB_OK;
}

void relays_release(merger_state *merger)
{
    gb_list_clear(&merger->relays, destroy_relay);
}

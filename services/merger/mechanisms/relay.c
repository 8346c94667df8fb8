#include "services/merger/mechanisms/relay.h"

#include <stdlib.h>

/* Commands and reads share a shard's link, so the lowest bit of a tag tells them apart. */
uint64_t relay_command_tag(uint64_t seq)
{
    return 2 * seq + 1;
}

uint64_t relay_read_tag(merger_state *merger)
{
    return 2 * ++merger->last_read;
}

bool relay_is_command(uint64_t tag)
{
    return tag % 2 == 1;
}

static gb_status finish_plain(const relay *done, gb_node reply, gb_error *err)
{
    (void)reply;
    return relay_write_status(done, err);
}

const relay_kind relay_plain = {"plain", finish_plain};

relay *relay_new(merger_state *merger, const relay_kind *kind, const gb_layout *layout,
                 gb_call *call, bool changes)
{
    relay *fresh = gb_alloc(1, sizeof *fresh + layout->part_count * sizeof(relay_leg));
    *fresh = (relay){merger, kind, changes, .context = gb_msg_new(), .layout = *layout};
    if (call) {
        fresh->ticket = call->ticket;
        fresh->started_ms = call->now_ms;
        call->deferred = true;
    }
    return fresh;
}

void relay_destroy(relay **relayp)
{
    relay *gone = *relayp;
    if (!gone)
        return;
    for (size_t i = 0; i < gone->leg_count; i++) {
        gb_msg_destroy(&gone->legs[i].request);
        gb_msg_destroy(&gone->legs[i].reply);
    }
    gb_msg_destroy(&gone->context);
    gb_free(relayp);
}

void relay_copy_fields(gb_node to, gb_node from, const char *const *keys)
{
    for (; *keys; keys++)
        gb_put_copy(to, *keys, gb_field(from, *keys));
}

gb_node relay_add_leg(relay *pending, uint32_t part, const char *op)
{
    gb_msg *request = gb_layout_request(&pending->layout, part, pending->merger->cluster, op);
    gb_put_bool(gb_root(request), "relayed", true);
    pending->legs[pending->leg_count++] =
        (relay_leg){pending, pending->layout.shards[part], part, .request = request};
    return gb_root(request);
}

relay *relay_to_all(merger_state *merger, const relay_kind *kind, const gb_layout *layout,
                    gb_call *call, bool changes, const char *op)
{
    relay *pending = relay_new(merger, kind, layout, call, changes);
    for (uint32_t part = 0; part < layout->part_count; part++)
        relay_add_leg(pending, part, op);
    return pending;
}

gb_status relay_pass_abandoned(relay *pending, gb_node request, gb_error *err)
{
    const gb_node list = gb_field(request, "abandoned");
    for (size_t i = 0; pending->changes && i < GB_MIN(gb_length(list), GB_MAX_SHARDS); i++) {
        gb_reader in = gb_read(gb_item(list, i), err);
        const uint64_t shard = gb_need_u64(&in, "shard", 0, UINT64_MAX);
        const uint64_t session = gb_need_u64(&in, "session", 0, UINT64_MAX);
        if (in.status != GB_OK)
            return gb_explain(err, "abandoned[%zu]", i);
        for (relay_leg *leg = pending->legs; leg < pending->legs + pending->leg_count; leg++)
            if (leg->shard == shard)
                gb_put_u64(gb_root(leg->request), "closes", session);
    }
    return GB_OK;
}

void relay_number(const merger_state *merger, uint32_t shard, bool changes, gb_node request)
{
    gb_put_u64(request, "session", GB_MERGER_SESSION);
    if (merger->term)
        gb_put_u64(request, "term", merger->term);
    gb_put_u64(request, "acked", relays_acked(merger, shard));
    gb_put_u64(request, changes ? "seq" : "after", merger->shards[shard].last_command + changes);
}

static gb_list *unanswered(merger_state *merger, uint32_t shard, uint64_t tag)
{
    return relay_is_command(tag) ? &merger->shards[shard].commands : &merger->shards[shard].reads;
}

void relay_send_leg(merger_state *merger, const relay_leg *leg)
{
    gb_outbox_ask(merger->out, leg->shard, leg->tag, gb_msg_from(gb_root(leg->request)));
}

static void finish_if_answered(merger_state *merger, relay *pending)
{
    for (size_t i = 0; i < pending->leg_count; i++)
        if (!pending->legs[i].reply)
            return;
    gb_list_remove(&merger->relays, pending);
    merger->relayed_bytes -= pending->bytes;
    GB_AUTO_MSG *reply = gb_msg_new();
    gb_error err;
    const gb_status status = pending->kind->finish(pending, gb_root(reply), &err);
    if (pending->ticket.number)
        gb_outbox_reply(merger->out, pending->ticket,
                        status == GB_OK ? GB_MOVE(reply) : gb_refusal_new(&err));
    relay_destroy(&pending);
}

void relay_issue(merger_state *merger, relay *pending)
{
    for (relay_leg *leg = pending->legs; leg < pending->legs + pending->leg_count; leg++) {
        if (leg->reply)
            continue;
        relay_number(merger, leg->shard, pending->changes, gb_root(leg->request));
        leg->tag = pending->changes ? relay_command_tag(++merger->shards[leg->shard].last_command)
                                    : relay_read_tag(merger);
        gb_list_append(unanswered(merger, leg->shard, leg->tag), leg);
        relay_send_leg(merger, leg);
    }
    gb_list_append(&merger->relays, pending);
    finish_if_answered(merger, pending);
}

void relay_refuse(merger_state *merger, relay *pending, const gb_error *why)
{
    for (relay_leg *leg = pending->legs; leg < pending->legs + pending->leg_count; leg++)
        if (!leg->reply)
            leg->reply = gb_refusal_new(why);
    finish_if_answered(merger, pending);
}

size_t relays_count(const merger_state *merger)
{
    return merger->relays.count + merger->held.count;
}

const relay *relays_at(const merger_state *merger, size_t index)
{
    const size_t issued = merger->relays.count;
    return index < issued ? merger->relays.items[index] : merger->held.items[index - issued];
}

gb_status relay_write_status(const relay *done, gb_error *err)
{
    if (relay_status(done, err) == GB_OK)
        return GB_OK;
    gb_error ignored;
    for (size_t i = 0; done->changes && i < done->leg_count; i++)
        if (gb_reply_status(done->legs[i].reply, &ignored) == GB_OK)
            return gb_explain(err, "part of the call was applied, and part failed");
    return err->code;
}

gb_status relay_status(const relay *done, gb_error *err)
{
    for (size_t i = 0; i < done->leg_count; i++)
        GB_TRY(gb_reply_status(done->legs[i].reply, err));
    return GB_OK;
}

const relay *relays_find(const merger_state *merger, gb_ticket ticket)
{
    for (size_t i = 0; ticket.session && i < relays_count(merger); i++) {
        const relay *each = relays_at(merger, i);
        if (each->ticket.session == ticket.session && each->ticket.number == ticket.number)
            return each;
    }
    return NULL;
}

uint64_t relays_acked(const merger_state *merger, uint32_t shard)
{
    const shard_record *record = &merger->shards[shard];
    const relay_leg *oldest = record->commands.count ? record->commands.items[0] : NULL;
    return oldest ? oldest->tag / 2 - 1 : record->last_command;
}

void relay_take_reply(merger_state *merger, uint32_t shard, uint64_t tag, gb_node reply)
{
    gb_list *legs = unanswered(merger, shard, tag);
    for (size_t i = 0; i < legs->count; i++) {
        relay_leg *leg = legs->items[i];
        if (leg->tag == tag) {
            gb_list_remove_at(legs, i);
            leg->reply = gb_msg_from(reply);
            finish_if_answered(merger, leg->owner);
            return;
        }
    }
}

void relay_fail_leg(merger_state *merger, const relay_leg *leg, const gb_error *why)
{
    GB_AUTO_MSG *refusal = gb_refusal_new(why);
    gb_outbox_withdraw(merger->out, leg->shard, leg->tag);
    relay_take_reply(merger, leg->shard, leg->tag, gb_root(refusal));
}

void relays_report(const merger_state *merger, gb_node list)
{
    for (size_t at = 0; at < relays_count(merger); at++) {
        const relay *pending = relays_at(merger, at);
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

static void destroy_relay(void *item)
{
    relay_destroy(&(relay *){item});
}

void relays_release(merger_state *merger)
{
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        gb_list_clear(&merger->shards[shard].commands, NULL);
        gb_list_clear(&merger->shards[shard].reads, NULL);
    }
    gb_list_clear(&merger->relays, destroy_relay);
    gb_list_clear(&merger->held, destroy_relay);
}

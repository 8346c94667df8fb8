#include "services/merger/rehearsal.h"

static gb_msg *rehearsal_of(const relay_leg *leg)
{
    gb_msg *request = gb_msg_from(gb_root(leg->request));
    const gb_node root = gb_root(request);
    gb_put_copy(root, "change", gb_field(gb_root(leg->request), "op"));
    gb_put_str(root, "op", "rehearse");
    gb_put_u64(root, "after", gb_u64(root, "seq") - 1);
    gb_put_nil(root, "seq");
    return request;
}

void rehearsal_ask(merger_state *merger, relay_leg *leg)
{
    leg->rehearsal_tag = relay_read_tag(merger);
    gb_outbox_ask(merger->out, leg->shard, leg->rehearsal_tag, rehearsal_of(leg));
}

static relay *find_rehearsal(const merger_state *merger, uint64_t shard, uint64_t tag,
                             relay_leg **found)
{
    for (size_t at = 0; at < merger->relays.count; at++) {
        relay *pending = merger->relays.items[at];
        for (size_t i = 0; pending->rehearsing && i < pending->leg_count; i++) {
            *found = &pending->legs[i];
            if ((*found)->shard == shard &&
                ((*found)->tag == tag || (*found)->rehearsal_tag == tag))
                return pending;
        }
    }
    return NULL;
}

static void submit_verdict(merger_state *merger, const relay *pending, const char *no_room)
{
    gb_msg *request = gb_request_new("rehearsed");
    gb_put_u64(gb_root(request), "shard", pending->legs[0].shard);
    gb_put_u64(gb_root(request), "tag", pending->legs[0].tag);
    if (no_room)
        gb_put_str(gb_root(request), "no_room", no_room);
    gb_outbox_submit(merger->out, request);
}

void rehearsal_end_if_cleared(merger_state *merger, const relay *pending)
{
    for (size_t i = 0; i < pending->leg_count; i++)
        if (!pending->legs[i].has_room && !pending->legs[i].reply)
            return;
    submit_verdict(merger, pending, NULL);
}

bool rehearsal_hear(merger_state *merger, uint32_t shard, uint64_t tag, gb_msg *reply)
{
    relay_leg *leg;
    const relay *pending = find_rehearsal(merger, shard, tag, &leg);
    if (!pending)
        return false;
    gb_error err;
    leg->has_room = gb_reply_status(reply, &err) != GB_OUT_OF_MEMORY;
    if (leg->has_room)
        rehearsal_end_if_cleared(merger, pending);
    else
        submit_verdict(merger, pending, err.text);
    return true;
}

gb_status op_rehearsed(void *state, gb_call *call, gb_error *err)
{
    (void)err;
    relay_leg *first;
    relay *pending =
        find_rehearsal(state, gb_u64(call->request, "shard"), gb_u64(call->request, "tag"), &first);
    if (!pending)
        return GB_OK;
    pending->rehearsing = false;
    for (relay_leg *leg = pending->legs; leg < pending->legs + pending->leg_count; leg++) {
        gb_put_bool(gb_root(leg->request), "rehearsed", true);
        gb_put_copy(gb_root(leg->request), "no_room", gb_field(call->request, "no_room"));
        leg->sent = false;
    }
    relays_send(state);
    return GB_OK;
}

#include "common/server/delivery.h"

#include "common/base/clock.h"
#include "protocol/reader.h"

gb_link *gb_delivery_link(gb_delivery *delivery, uint32_t peer)
{
    while (delivery->peer_count <= peer)
        delivery->peers[delivery->peer_count++] = gb_link_new(gb_gate_dialer(delivery->gate), true);
    return delivery->peers[peer];
}

static void publish(gb_delivery *delivery, gb_msg *event)
{
    const char *topic;
    gb_error err;
    if (gb_node_str(gb_field(gb_root(event), "event"), &topic, &err) == GB_OK &&
        zmq_send(delivery->publisher, topic, strlen(topic), ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0)
        gb_msg_send(event, delivery->publisher, NULL);
}

void gb_delivery_send(void *context, const gb_route *route, gb_msg *reply)
{
    gb_delivery *delivery = context;
    /* Probes and some refusals get out without a lease. A client that still reaches a primary which
     * is cut off from its followers must learn from them to look for a successor. */
    if (delivery->lease_lapsed &&
        (gb_has(gb_root(reply), "waiting") || gb_has(gb_root(reply), "error")))
        gb_put_bool(gb_root(reply), "lease_lapsed", true);
    gb_serving_reply(delivery->serving, reply, route);
    gb_traffic_answered(gb_gate_traffic(delivery->gate), route->fd,
                        gb_replies_send(&delivery->replies, reply, delivery->router, route));
    gb_msg_destroy(&reply);
}

static void carry_out(gb_delivery *delivery, gb_effect *effect, int64_t now_ms)
{
    switch (effect->kind) {
    case GB_EFFECT_REPLY:
        gb_delivery_send(delivery, &effect->route, GB_MOVE(effect->msg));
        break;
    case GB_EFFECT_PUBLISH:
        publish(delivery, effect->msg);
        break;
    case GB_EFFECT_CONNECT:
        gb_link_connect(gb_delivery_link(delivery, effect->peer), effect->endpoint, now_ms);
        break;
    case GB_EFFECT_ASK:
        gb_link_send(gb_delivery_link(delivery, effect->peer), effect->tag, GB_MOVE(effect->msg),
                     now_ms);
        break;
    case GB_EFFECT_WITHDRAW:
        gb_link_withdraw(gb_delivery_link(delivery, effect->peer), effect->tag);
        break;
    }
    gb_effect_destroy(effect);
}

/* The position up to which the journal has to be synced before the effect leaves, or 0. */
static uint64_t position_to_sync(gb_delivery *delivery, const gb_effect *effect)
{
    /* Or else a subscriber could see one number on two events, before and after a power loss. */
    if (effect->kind == GB_EFFECT_PUBLISH &&
        gb_traffic_has_subscribers(gb_gate_traffic(delivery->gate)))
        gb_outbox_require_sync(delivery->out);
    return effect->prompt ? 0 : delivery->out->sync_required;
}

static void pass_to_disks(gb_delivery *delivery, gb_effect *effect, gb_progress all, int64_t now_ms)
{
    const uint64_t position = effect->needs_synced > all.synced ? effect->needs_synced : 0;
    if (!gb_held_effects_hold(&delivery->for_disks, effect, position))
        carry_out(delivery, effect, now_ms);
}

/* The clock is read after the requests were. A lease that holds now thus held while they were open,
 * so no other copy can have acknowledged anything that their replies lack. */
static void deliver(gb_delivery *delivery)
{
    gb_outbox *out = delivery->out;
    const int64_t now_ms = gb_now_ms();
    const gb_progress all = gb_outbox_progress(out);
    const bool has_lease = !out->replica || now_ms < all.lease_ends_ms;
    delivery->lease_lapsed = !has_lease;
    const uint64_t end = out->replica ? gb_store_end(out->store) : 0;
    for (gb_effect *effect; (effect = gb_held_effects_next(&delivery->for_disks, all.synced));)
        carry_out(delivery, effect, now_ms);
    for (gb_effect *effect;
         has_lease && (effect = gb_held_effects_next(&delivery->for_copies, all.records));)
        pass_to_disks(delivery, effect, all, now_ms);
    for (size_t i = 0; i < out->effects.count; i++) {
        gb_effect *effect = out->effects.items[i];
        effect->needs_synced = position_to_sync(delivery, effect);
        const bool waits = !effect->local && (!has_lease || all.records < end);
        if (!gb_held_effects_hold(&delivery->for_copies, effect, waits ? end : 0))
            pass_to_disks(delivery, effect, all, now_ms);
    }
    out->effects.count = 0;
}

gb_status gb_delivery_await_disk(gb_delivery *delivery, gb_error *err)
{
    GB_TRY(gb_store_commit(delivery->out->store, err));
    deliver(delivery);
    return GB_OK;
}

gb_status gb_delivery_advance(gb_delivery *delivery, gb_error *err)
{
    deliver(delivery);
    return gb_held_effects_are_many(&delivery->for_disks) ? gb_delivery_await_disk(delivery, err)
                                                          : GB_OK;
}

bool gb_delivery_holds_any(const gb_delivery *delivery)
{
    return delivery->for_copies.queue.count || delivery->for_disks.queue.count;
}

gb_status gb_delivery_check_room(const gb_delivery *delivery, gb_error *err)
{
    if (gb_held_effects_are_many(&delivery->for_copies) ||
        gb_held_effects_are_many(&delivery->for_disks))
        return gb_fail(err, GB_UNAVAILABLE, "many replies are waiting for another copy");
    return GB_OK;
}

void gb_delivery_clear(gb_delivery *delivery)
{
    gb_held_effects_release(&delivery->for_copies);
    gb_held_effects_release(&delivery->for_disks);
    while (delivery->peer_count)
        gb_link_destroy(&delivery->peers[--delivery->peer_count]);
}

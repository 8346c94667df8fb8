#include "common/server/held_effects.h"

#include "common/system/capacity.h"

/* They may all be for one connection, and must then fit into its queue at once. */
enum { MOST_HELD = 2048 };

static bool go_the_same_way(const gb_effect *a, const gb_effect *b)
{
    if (a->kind == GB_EFFECT_REPLY || b->kind == GB_EFFECT_REPLY)
        return a->kind == b->kind && gb_route_equal(&a->route, &b->route);
    if (a->kind == GB_EFFECT_PUBLISH || b->kind == GB_EFFECT_PUBLISH)
        return a->kind == b->kind;
    return a->peer == b->peer;
}

bool gb_held_effects_hold(gb_held_effects *held, gb_effect *effect, uint64_t position)
{
    size_t index = held->queue.count;
    if (!position) {
        while (index > 0 && !go_the_same_way(held->queue.items[index - 1], effect))
            index--;
        if (index == 0)
            return false;
        position = ((const gb_effect *)held->queue.items[index - 1])->position;
    }
    effect->position = position;
    effect->bytes = effect->msg ? gb_msg_extent(effect->msg).bytes : 0;
    held->bytes += effect->bytes;
    gb_list_insert(&held->queue, index, effect);
    return true;
}

gb_effect *gb_held_effects_next(gb_held_effects *held, uint64_t reached)
{
    const gb_effect *first = held->queue.count ? held->queue.items[0] : NULL;
    if (!first || first->position > reached)
        return NULL;
    held->bytes -= first->bytes;
    return gb_list_remove_at(&held->queue, 0);
}

bool gb_held_effects_are_many(const gb_held_effects *held)
{
    return held->queue.count >= MOST_HELD ||
           (held->queue.count > 1 && held->bytes >= gb_service_capacity()->connection_reply_bytes);
}

void gb_held_effects_release(gb_held_effects *held)
{
    gb_list_clear(&held->queue, gb_effect_destroy);
    held->bytes = 0;
}

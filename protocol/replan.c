#include "protocol/replan.h"

#include <stdlib.h>

/* The parts that have the most slots keep the odd ones. */
static void set_quotas(const uint32_t *held, uint32_t parts, uint32_t *quotas)
{
    for (uint32_t part = 0; part < parts; part++) {
        uint32_t ahead = 0;
        for (uint32_t other = 0; other < parts; other++)
            ahead += held[other] > held[part] || (held[other] == held[part] && other < part);
        quotas[part] = GB_SLOTS / parts + (ahead < GB_SLOTS % parts);
    }
}

static void replan_slots(const gb_layout *old, gb_layout *next)
{
    uint32_t held[GB_MAX_SHARDS] = {0}, quotas[GB_MAX_SHARDS] = {0};
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        held[old->shards[old->slots[slot]]]++;
    set_quotas(held, next->part_count, quotas);
    uint32_t taker = 0;
    for (size_t slot = 0; slot < GB_SLOTS; slot++) {
        uint32_t shard = old->shards[old->slots[slot]];
        if (held[shard] > quotas[shard]) {
            held[shard]--;
            do
                taker = (taker + 1) % next->part_count;
            while (held[taker] >= quotas[taker]);
            held[shard = taker]++;
        }
        next->slots[slot] = (uint8_t)shard;
    }
}

uint64_t gb_layout_overlap(const gb_layout *old, uint32_t old_part, const gb_layout *next,
                           uint32_t next_part, uint64_t *first)
{
    *first = GB_MAX(old->bounds[old_part], next->bounds[next_part]);
    const uint64_t end = GB_MIN(old->bounds[old_part + 1], next->bounds[next_part + 1]);
    return end - GB_MIN(end, *first);
}

enum { NO_SHARD = GB_MAX_SHARDS };

/* Ranges that overlap can't cross, so the best assignment is a heaviest common subsequence. */
static void match_ranges(const gb_layout *old, uint32_t shard_count, gb_layout *next)
{
    const size_t width = next->part_count + 1;
    GB_AUTO(gb_free) uint64_t *kept = gb_alloc((old->part_count + 1) * width, sizeof *kept);
    for (uint32_t i = old->part_count; i-- > 0;) {
        for (uint32_t k = next->part_count; k-- > 0;) {
            uint64_t first, *here = kept + i * width + k;
            const uint64_t cols =
                old->shards[i] < shard_count ? gb_layout_overlap(old, i, next, k, &first) : 0;
            *here = GB_MAX(GB_MAX(here[1], here[width]), cols + here[width + 1]);
        }
    }
    for (uint32_t k = 0; k < next->part_count; k++)
        next->shards[k] = NO_SHARD;
    for (uint32_t i = 0, k = 0; i < old->part_count && k < next->part_count;) {
        const uint64_t *here = kept + i * width + k;
        if (*here == here[1])
            k++;
        else if (*here == here[width])
            i++;
        else
            next->shards[k++] = old->shards[i++];
    }
}

static void replan_ranges(const gb_layout *old, uint32_t from_shards, uint32_t to_shards,
                          gb_layout *next)
{
    match_ranges(old, to_shards, next);
    const bool splits_alike = next->part_count == old->part_count;
    for (uint32_t part = 0; part < next->part_count; part++) {
        /* Matrices too narrow for every shard take turns, so the new shards get their share. */
        uint32_t turn = (uint32_t)((old->object - 1 + part) % to_shards);
        if (next->shards[part] != NO_SHARD && !(splits_alike && turn >= from_shards))
            continue;
        next->shards[part] = NO_SHARD;
        while (gb_layout_part_on(next, turn) >= 0)
            turn = (turn + 1) % to_shards;
        next->shards[part] = turn;
    }
}

bool gb_layout_replan(const gb_layout *old, uint32_t from_shards, uint32_t to_shards,
                      uint64_t block, gb_layout *next)
{
    gb_layout_plan(next, &old->shape, old->object, to_shards, GB_MAX(block, 1));
    next->version = old->version + 1;
    if (old->shape.sparse)
        replan_slots(old, next);
    else
        replan_ranges(old, from_shards, to_shards, next);
    return next->part_count != old->part_count ||
           memcmp(next->shards, old->shards, old->part_count * sizeof *old->shards) != 0;
}

/* Draws ids in proportion to their weights, in constant time, by Walker's alias method. */
#pragma once

#include "common/base/random.h"

/* Negatives are drawn by their counts to this power. */
#define GB_NOISE_POWER 0.75

typedef struct {
    uint32_t threshold, alias;
} gb_sampler_bin;

typedef struct {
    uint32_t count;
    gb_sampler_bin *bins;
} gb_sampler;

/* `shares` must add up to 1. */
gb_status gb_sampler_init(gb_sampler *sampler, const double *shares, uint32_t count, gb_error *err);
void gb_sampler_release(gb_sampler *sampler);

/* Each id owns its share of all 64-bit points, in a few ranges. `point` moves by GB_RANDOM_STEP,
 * whose multiples are spread evenly, so each id comes at a steadier pace than by chance. */
static inline uint32_t gb_sampler_draw(const gb_sampler *sampler, uint64_t *point)
{
    const gb_wide scaled = (gb_wide)(*point += GB_RANDOM_STEP) * sampler->count;
    const gb_wide later = (gb_wide)(*point + 32 * GB_RANDOM_STEP) * sampler->count;
    __builtin_prefetch(&sampler->bins[later >> 64]);
    const uint32_t id = (uint32_t)(scaled >> 64);
    const gb_sampler_bin bin = sampler->bins[id];
    /* Arithmetic, because a branch here could not be predicted. */
    const uint32_t keep = -(uint32_t)((uint32_t)(scaled >> 32) < bin.threshold);
    return (id & keep) | (bin.alias & ~keep);
}

/* Draws ids in proportion to their weights, in constant time, by Walker's alias method. */
#pragma once

#include "common/random.h"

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

/* Each id owns its share of all 64-bit `point`s, in a few ranges. So points that are spread evenly,
 * such as the multiples of GB_RANDOM_STEP, draw each id at a steadier pace than random ones. */
static inline uint32_t gb_sampler_draw(const gb_sampler *sampler, uint64_t point)
{
    const gb_wide scaled = (gb_wide)point * sampler->count;
    const uint32_t id = (uint32_t)(scaled >> 64);
    const gb_sampler_bin bin = sampler->bins[id];
    /* Arithmetic, because a branch here could not be predicted. */
    const uint32_t keep = -(uint32_t)((uint32_t)(scaled >> 32) < bin.threshold);
    return (id & keep) | (bin.alias & ~keep);
}

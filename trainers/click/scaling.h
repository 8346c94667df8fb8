/* Brings features of any size near 1. docs/reference/clicks.md has the rule. */
#pragma once

#include "formats/tabular/example.h"
#include "trainers/click/key_set.h"

typedef struct {
    float centre, factor;
} gb_scale;

/* All zeros scales nothing. */
typedef struct {
    gb_key_set keys;
    gb_scale *scales; /* by the keys' numbers */
    /* Where a feature that a row leaves out is 0: the keys for which 0 scales to something else. */
    gb_key_set centred;
} gb_scaling;

void gb_scaling_clear(gb_scaling *scaling);

/* A key that it has already keeps its scale. */
gb_status gb_scaling_add(gb_scaling *scaling, uint64_t key, gb_scale scale, bool absent_is_zero,
                         gb_error *err);

static inline float gb_scaled(gb_scale scale, double value)
{
    const float limit = 6, scaled = ((float)value - scale.centre) * scale.factor;
    return scaled < -limit ? -limit : scaled > limit ? limit : scaled;
}

/* What examples' values are like. All zeros, but for `absent_is_zero`, has seen none. */
typedef struct {
    bool absent_is_zero;
    uint64_t rows;
    gb_key_set keys;
    struct gb_moments *moments;
} gb_value_tally;

void gb_value_tally_clear(gb_value_tally *tally);
gb_status gb_value_tally_add(gb_value_tally *tally, const gb_example *example, gb_error *err);
/* Adds a scale for each of the tally's keys, except those that are `settled` without one. */
gb_status gb_value_tally_set_scales(const gb_value_tally *tally, const gb_key_set *settled,
                                    gb_scaling *scaling, gb_error *err);

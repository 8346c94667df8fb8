/* What the values of examples are like, and the scales that follow from it. */
#pragma once

#include "trainers/click/scaling.h"

/* All zeros, but for `absent_is_zero`, has seen no example. */
typedef struct {
    bool absent_is_zero;
    uint64_t rows;
    gb_key_set keys;
    struct gb_tallied *tallied; /* by the keys' numbers */
    /* Sparse rows may have millions of keys. Only those that start with this many zero bits have a
     * histogram, and it rises to keep them few. */
    unsigned zero_bits;
    size_t histograms;
} gb_value_tally;

void gb_value_tally_clear(gb_value_tally *tally);
gb_status gb_value_tally_add(gb_value_tally *tally, const gb_example *example, gb_error *err);

/* As fields of `map`. Merging adds what was written. */
void gb_value_tally_write(const gb_value_tally *tally, gb_node map);
gb_status gb_value_tally_merge(gb_value_tally *tally, gb_node map, gb_error *err);

/* Adds a scale for each of the tally's keys, except those that are `settled` without one. It uses
 * the tally up. */
gb_status gb_value_tally_set_scales(gb_value_tally *tally, const gb_key_set *settled,
                                    gb_scaling *scaling, gb_error *err);

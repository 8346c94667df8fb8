/* Brings a numeric feature to a size near 1, in spite of outliers, sentinels and long tails.
 * docs/reference/features.md has the rules. */
#pragma once

#include "trainers/histogram.h"

#include <math.h>

enum { GB_MOST_SENTINELS = 3 };

typedef struct {
    double offset, scale; /* of the compressed values; a scale of 0 has not been fitted */
    double pivot, width;  /* of the compression, if the width is above 0 */
    double limit;         /* of the result's size, or 0 */
    bool has_sentinel;    /* numbers such as -999 stand for a missing one */
    double sentinels[GB_MOST_SENTINELS]; /* the last is repeated if there are fewer */
} gb_scaler;

/* Linear near the pivot, and logarithmic far from it. */
static inline double gb_scaler_compress(const gb_scaler *scaler, double value)
{
    return scaler->width > 0 ? asinh((value - scaler->pivot) / scaler->width) : value;
}

static inline bool gb_scaler_is_sentinel(const gb_scaler *scaler, double value)
{
    for (size_t i = 0; scaler->has_sentinel && i < GB_MOST_SENTINELS; i++)
        if (value == scaler->sentinels[i])
            return true;
    return false;
}

/* A sentinel gives 0. */
static inline double gb_scaler_apply(const gb_scaler *scaler, double value)
{
    if (gb_scaler_is_sentinel(scaler, value))
        return 0;
    const double result = (gb_scaler_compress(scaler, value) - scaler->offset) / scaler->scale;
    return scaler->limit > 0 && fabs(result) > scaler->limit ? copysign(scaler->limit, result)
                                                             : result;
}

typedef struct {
    uint64_t count;
    double least, most, mean, deviation;
} gb_summary;

gb_summary gb_summarise(const gb_histogram *values);

typedef struct {
    bool linear;  /* no compression and no sentinel, so that the result can be undone */
    double limit; /* that the result must have, or 0 for one only where there are outliers */
} gb_scaler_rules;

/* By the mean and the standard deviation, unless those would flatten most of the values. */
gb_scaler gb_scaler_fit(const gb_histogram *values, gb_scaler_rules rules);

/* As fields of `map`. */
void gb_scaler_write(const gb_scaler *scaler, gb_node map);
gb_status gb_scaler_read(gb_node map, gb_scaler *scaler, gb_error *err);

#include "learn/click/scaling.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Sums of differences from the first value, so that large values with a small spread keep it. */
struct gb_moments {
    double first, count, sum, squares;
};

void gb_scaling_clear(gb_scaling *scaling)
{
    gb_key_set_clear(&scaling->keys);
    gb_key_set_clear(&scaling->centred);
    gb_free((void *)&scaling->scales);
}

gb_status gb_scaling_add(gb_scaling *scaling, uint64_t key, gb_scale scale, bool absent_is_zero,
                         gb_error *err)
{
    if (key == GB_BIAS_KEY || gb_key_set_find(&scaling->keys, key) != GB_NO_KEY)
        return GB_OK;
    const size_t capacity = scaling->keys.capacity;
    GB_TRY(gb_key_set_reserve(&scaling->keys, 1, err));
    if (scaling->keys.capacity != capacity)
        GB_TRY(gb_features_resize((void *)&scaling->scales, scaling->keys.capacity, sizeof scale,
                                  err));
    scaling->scales[gb_key_set_add(&scaling->keys, key)] = scale;
    if (absent_is_zero && scale.centre != 0) {
        GB_TRY(gb_key_set_reserve(&scaling->centred, 1, err));
        gb_key_set_add(&scaling->centred, key);
    }
    return GB_OK;
}

void gb_value_tally_clear(gb_value_tally *tally)
{
    gb_key_set_clear(&tally->keys);
    gb_free((void *)&tally->moments);
}

gb_status gb_value_tally_add(gb_value_tally *tally, const gb_example *example, gb_error *err)
{
    tally->rows++;
    const size_t capacity = tally->keys.capacity;
    GB_TRY(gb_key_set_reserve(&tally->keys, example->valued, err));
    if (tally->keys.capacity != capacity)
        GB_TRY(gb_features_resize((void *)&tally->moments, tally->keys.capacity,
                                  sizeof *tally->moments, err));
    for (size_t i = 0; i < example->valued; i++) {
        const double value = example->values[i];
        if (value == 1 && tally->absent_is_zero) /* most are flags, and too many to count */
            continue;
        const size_t known = tally->keys.count;
        struct gb_moments *own = &tally->moments[gb_key_set_add(&tally->keys, example->keys[i])];
        if (tally->keys.count > known)
            *own = (struct gb_moments){value};
        own->count++;
        own->sum += value - own->first;
        own->squares += (value - own->first) * (value - own->first);
    }
    return GB_OK;
}

gb_scale gb_value_tally_scale(const gb_value_tally *tally, size_t number)
{
    const struct gb_moments own = tally->moments[number];
    const double shift = own.sum / own.count, rows = (double)tally->rows;
    double mean = own.first + shift, variance = fmax(own.squares / own.count - shift * shift, 0);
    if (tally->absent_is_zero && 2 * own.count < rows) {
        /* One more value stands for the ones that were not counted. It must not drown tiny ones. */
        const double counted = variance + mean * mean, extra = fmin(25 * counted, 1);
        const double mean_square = (own.count * counted + extra) / (own.count + 1);
        return (gb_scale){0, (float)fmin(1 / sqrt(mean_square), FLT_MAX)};
    }
    if (tally->absent_is_zero) {
        const double share = own.count / rows;
        variance = share * (variance + (1 - share) * mean * mean);
        mean *= share;
    }
    return (gb_scale){(float)mean, variance > 0 ? (float)fmin(1 / sqrt(variance), FLT_MAX) : 1};
}

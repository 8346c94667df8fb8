#include "trainers/click/scaling.h"

#include "protocol/reader.h"

#include <float.h>
#include <xxhash.h>

void gb_scaling_clear(gb_scaling *scaling)
{
    gb_key_set_clear(&scaling->keys);
    gb_key_set_clear(&scaling->centred);
    gb_free((void *)&scaling->scales);
    gb_free((void *)&scaling->scalers);
    scaling->scaler_count = 0;
}

static bool is_settled(const gb_scaling *scaling, uint64_t key)
{
    return key == GB_BIAS_KEY || gb_key_set_find(&scaling->keys, key) != GB_NO_KEY;
}

static gb_status append(gb_scaling *scaling, uint64_t key, gb_scale scale, bool centred,
                        gb_error *err)
{
    const size_t capacity = scaling->keys.capacity;
    GB_TRY(gb_key_set_reserve(&scaling->keys, 1, err));
    if (scaling->keys.capacity != capacity)
        GB_TRY(gb_features_resize((void *)&scaling->scales, scaling->keys.capacity, sizeof scale,
                                  err));
    scaling->scales[gb_key_set_add(&scaling->keys, key)] = scale;
    if (scaling->absent_is_zero && centred) {
        GB_TRY(gb_key_set_reserve(&scaling->centred, 1, err));
        gb_key_set_add(&scaling->centred, key);
    }
    return GB_OK;
}

gb_status gb_scaling_add(gb_scaling *scaling, uint64_t key, gb_scale scale, gb_error *err)
{
    return is_settled(scaling, key) ? GB_OK : append(scaling, key, scale, scale.centre != 0, err);
}

static void swap_numbers(gb_scaling *scaling, uint32_t first, uint32_t second)
{
    uint64_t *keys = scaling->keys.keys;
    const uint64_t key = keys[first];
    const gb_scale scale = scaling->scales[first];
    uint32_t *slots[] = {gb_key_set_slot(&scaling->keys, key),
                         gb_key_set_slot(&scaling->keys, keys[second])};
    *slots[0] = second;
    *slots[1] = first;
    keys[first] = keys[second];
    keys[second] = key;
    scaling->scales[first] = scaling->scales[second];
    scaling->scales[second] = scale;
}

/* The nearest straight line, for the model file's readers that know only scales. */
static gb_scale scale_like(const gb_scaler *scaler)
{
    const bool curved = scaler->width > 0;
    const double offset = scaler->offset;
    const double centre = curved ? scaler->pivot + scaler->width * sinh(offset) : offset;
    const double scale = scaler->scale * (curved ? scaler->width * cosh(offset) : 1);
    return (gb_scale){(float)fmax(fmin(centre, FLT_MAX), -FLT_MAX),
                      (float)fmin(1 / scale, FLT_MAX)};
}

static bool has_tight_limit(const gb_scaler *scaler)
{
    return scaler->limit > 0 && scaler->limit < GB_SCALED_LIMIT;
}

static gb_status keep_scaler(gb_scaling *scaling, uint64_t key, gb_scaler scaler, gb_error *err)
{
    if (is_settled(scaling, key))
        return GB_OK;
    scaler.limit = has_tight_limit(&scaler) ? scaler.limit : GB_SCALED_LIMIT;
    const size_t number = scaling->scaler_count;
    if ((number & (number - 1)) == 0)
        GB_TRY(gb_features_resize((void *)&scaling->scalers, 2 * number + 1, sizeof scaler, err));
    GB_TRY(append(scaling, key, scale_like(&scaler), gb_scaler_apply(&scaler, 0) != 0, err));
    swap_numbers(scaling, (uint32_t)number, (uint32_t)scaling->keys.count - 1);
    scaling->scalers[scaling->scaler_count++] = scaler;
    return GB_OK;
}

gb_status gb_scaling_add_scaler(gb_scaling *scaling, uint64_t key, gb_scaler scaler, gb_error *err)
{
    enum { FARTHEST_FLOAT_CENTRE = 1000 }; /* in deviations; it leaves a float 4 digits */
    if (scaler.width > 0 || scaler.has_sentinel || has_tight_limit(&scaler) ||
        fabs(scaler.offset) > FARTHEST_FLOAT_CENTRE * scaler.scale)
        return keep_scaler(scaling, key, scaler, err);
    return gb_scaling_add(scaling, key, scale_like(&scaler), err);
}

uint64_t gb_missing_key(uint64_t key)
{
    return XXH3_64bits_withSeed("", 0, key);
}

void gb_scaling_write_scalers(const gb_scaling *scaling, gb_node map)
{
    const gb_node list = gb_put_list(map, "scalers");
    for (size_t i = 0; i < scaling->scaler_count; i++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_u64(item, "key", scaling->keys.keys[i]);
        gb_scaler_write(&scaling->scalers[i], item);
    }
}

gb_status gb_scaling_read_scalers(gb_node map, gb_scaling *scaling, gb_error *err)
{
    const gb_node list = gb_field(map, "scalers");
    for (size_t i = 0; i < gb_length(list); i++) {
        gb_reader in = gb_read(gb_item(list, i), err);
        const uint64_t key = gb_need_u64(&in, "key", 0, UINT64_MAX);
        gb_scaler scaler;
        if (in.status != GB_OK || gb_scaler_read(in.map, &scaler, err) != GB_OK)
            return gb_explain(err, "scalers[%zu]", i);
        GB_TRY(keep_scaler(scaling, key, scaler, err));
    }
    return GB_OK;
}

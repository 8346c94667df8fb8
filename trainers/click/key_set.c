#include "trainers/click/key_set.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_BITS = 8, MOST_BITS = 31 };

void gb_key_set_clear(gb_key_set *set)
{
    free(set->keys);
    free(set->slots);
    *set = (gb_key_set){0};
}

void gb_key_set_empty(gb_key_set *set)
{
    if (set->slots)
        memset(set->slots, 0xFF, 2 * set->capacity * sizeof *set->slots);
    set->count = 0;
}

gb_status gb_features_resize(void *pointer_to_array, size_t count, size_t size, gb_error *err)
{
    if (!gb_try_resize(pointer_to_array, count, size))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu features", count);
    return GB_OK;
}

gb_status gb_key_set_grow(gb_key_set *set, size_t more, gb_error *err)
{
    const size_t count = set->count;
    if ((count + more) >> MOST_BITS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "a model can't have 2^%d features", MOST_BITS);
    unsigned bits = LEAST_BITS;
    while ((count + more) >> bits)
        bits++;
    const size_t capacity = (size_t)1 << bits;
    GB_TRY(gb_features_resize((void *)&set->keys, capacity, sizeof *set->keys, err));
    GB_TRY(gb_features_resize((void *)&set->slots, 2 * capacity, sizeof *set->slots, err));
    set->capacity = capacity;
    set->shift = 64 - (bits + 1);
    gb_key_set_empty(set);
    for (size_t i = 0; i < count; i++)
        gb_key_set_add(set, set->keys[i]);
    return GB_OK;
}

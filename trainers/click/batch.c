#include "trainers/click/batch.h"

#include <stdlib.h>
#include <string.h>

void gb_click_batch_clear(gb_click_batch *batch)
{
    free(batch->rows);
    free(batch->slots);
    free(batch->values);
    free(batch->new_keys);
    *batch = (gb_click_batch){batch->scaling};
}

static gb_status reserve(gb_click_batch *batch, size_t entries, gb_error *err)
{
    if (batch->new_count + entries >= batch->new_capacity) {
        const size_t room = 2 * (batch->new_count + entries) + 1;
        GB_TRY(gb_features_resize((void *)&batch->new_keys, room, sizeof(uint64_t), err));
        batch->new_capacity = room;
    }
    if (batch->entry_count + entries >= batch->entry_capacity) {
        const size_t room = 2 * (batch->entry_count + entries) + 1;
        GB_TRY(gb_features_resize((void *)&batch->slots, room, sizeof(uint32_t), err));
        if (batch->values)
            GB_TRY(gb_features_resize((void *)&batch->values, room, sizeof(float), err));
        batch->entry_capacity = room;
    }
    if (batch->row_count == batch->row_capacity) {
        batch->row_capacity = 2 * batch->row_count + 1;
        batch->rows = gb_resize(batch->rows, batch->row_capacity, sizeof *batch->rows);
    }
    return GB_OK;
}

gb_status gb_click_batch_begin(gb_click_batch *batch, gb_error *err)
{
    batch->row_count = batch->entry_count = batch->new_count = 0;
    batch->has_values = false;
    GB_TRY(reserve(batch, 1, err));
    batch->new_keys[0] = GB_BIAS_KEY;
    batch->entry_count = batch->new_count = 1;
    return GB_OK;
}

static gb_status begin_values(gb_click_batch *batch, gb_error *err)
{
    if (!batch->values)
        GB_TRY(
            gb_features_resize((void *)&batch->values, batch->entry_capacity, sizeof(float), err));
    for (size_t i = 0; i < batch->entry_count; i++)
        batch->values[i] = 1;
    batch->has_values = true;
    return GB_OK;
}

/* Returns how many entries the row has. They start with one for each centred key. */
static size_t scale(const gb_scaling *scaling, const gb_example *example, uint64_t *keys,
                    float *values)
{
    const gb_key_set *centred = &scaling->centred;
    size_t count = 0;
    for (; count < centred->count; count++) {
        keys[count] = centred->keys[count];
        values[count] = gb_scaled(scaling, gb_key_set_find(&scaling->keys, keys[count]), 0);
    }
    /* The categories of a table have no scales. */
    const size_t scalable = scaling->absent_is_zero ? example->count : example->valued;
    for (size_t i = 0; i < scalable; i++) {
        const uint64_t key = example->keys[i];
        const double raw = i < example->valued ? example->values[i] : 1;
        const uint32_t number = gb_key_set_find(&scaling->keys, key);
        const uint32_t place = number == GB_NO_KEY ? GB_NO_KEY : gb_key_set_find(centred, key);
        const size_t at = place == GB_NO_KEY ? count++ : place;
        keys[at] = key;
        values[at] = number == GB_NO_KEY ? (float)raw : gb_scaled(scaling, number, raw);
        if (gb_scaling_marks(scaling, number, raw)) {
            keys[count] = gb_missing_key(key);
            values[count++] = 1;
        }
    }
    for (size_t i = scalable; i < example->count; i++) {
        keys[count] = example->keys[i];
        values[count++] = 1;
    }
    return count;
}

gb_status gb_click_batch_add(gb_click_batch *batch, const gb_example *example, gb_error *err)
{
    const gb_scaling *scaling = batch->scaling;
    size_t count = example->count;
    GB_TRY(
        reserve(batch, count + scaling->centred.count + GB_MIN(scaling->scaler_count, count), err));
    if (!batch->has_values && (example->valued > 0 || scaling->keys.count > 0))
        GB_TRY(begin_values(batch, err));
    uint64_t *keys = batch->new_keys + batch->new_count;
    if (batch->has_values)
        count = scale(scaling, example, keys, batch->values + batch->entry_count);
    else
        memcpy(keys, example->keys, count * sizeof *keys);
    batch->new_count += count;
    batch->entry_count += count;
    batch->rows[batch->row_count++] = (gb_batch_row){
        batch->entry_count, gb_scaled_target(scaling, example), (float)example->weight};
    return GB_OK;
}

gb_new_keys gb_click_batch_take_keys(gb_click_batch *batch)
{
    const size_t count = batch->new_count;
    batch->new_count = 0;
    return (gb_new_keys){batch->new_keys, count, batch->slots + batch->entry_count - count};
}

gb_status gb_click_batch_number(gb_click_batch *batch, gb_key_set *set, gb_error *err)
{
    const gb_new_keys fresh = gb_click_batch_take_keys(batch);
    GB_TRY(gb_key_set_reserve(set, fresh.count, err));
    for (size_t i = 0; i < fresh.count; i++)
        fresh.slots[i] = gb_key_set_add(set, fresh.keys[i]);
    return GB_OK;
}

bool gb_click_batch_is_full(const gb_click_batch *batch, size_t rows)
{
    enum { MOST_ENTRIES = 1 << 17 };
    return batch->row_count >= rows || batch->entry_count >= MOST_ENTRIES;
}

/* Rows as a click model sees them: their values are scaled, and each key is replaced by a slot,
 * which says where its weights are. */
#pragma once

#include "trainers/click/scaling.h"

typedef struct {
    size_t end; /* of its entries */
    float target, weight;
    float logit; /* once it is predicted */
} gb_batch_row;

/* All zeros, but for `scaling`, is ready to begin. */
typedef struct {
    const gb_scaling *scaling;
    gb_batch_row *rows;
    size_t row_count, row_capacity;

    /* Of each entry. The first is the bias, and the rows' follow. */
    uint32_t *slots;
    float *values;
    bool has_values; /* or else they are all 1, and not filled in */
    size_t entry_count, entry_capacity;

    uint64_t *new_keys; /* of the last entries, which have no slots yet */
    size_t new_count, new_capacity;
} gb_click_batch;

void gb_click_batch_clear(gb_click_batch *batch);

/* Forgets its rows. */
gb_status gb_click_batch_begin(gb_click_batch *batch, gb_error *err);
gb_status gb_click_batch_add(gb_click_batch *batch, const gb_example *example, gb_error *err);

typedef struct {
    const uint64_t *keys;
    size_t count;
    uint32_t *slots;
} gb_new_keys;

/* The keys that were added since the last call. The caller fills in their slots at once. */
gb_new_keys gb_click_batch_take_keys(gb_click_batch *batch);
/* Does that with their numbers in a set, to which it adds them. */
gb_status gb_click_batch_number(gb_click_batch *batch, gb_key_set *set, gb_error *err);

static inline size_t gb_click_batch_start(const gb_click_batch *batch, size_t row)
{
    return row ? batch->rows[row - 1].end : 1;
}

/* The mean number of entries in a row. It must have rows. */
static inline double gb_click_batch_row_features(const gb_click_batch *batch)
{
    return (double)(batch->entry_count - 1) / (double)batch->row_count;
}

/* Whether it has this many rows, or as many entries as are worth holding at once. */
bool gb_click_batch_is_full(const gb_click_batch *batch, size_t rows);

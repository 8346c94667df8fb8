/* The arithmetic of logistic regression and factorization machines, on a batch of rows. */
#pragma once

#include "trainers/click/scaling.h"

/* A model has a weight for each key, and `dim` factors, which may be none. */
enum { GB_WEIGHTS, GB_FACTORS, GB_CLICK_PARTS };

typedef struct {
    uint32_t slot; /* the key's number in its batch */
    float value;
} gb_batch_entry;

typedef struct {
    size_t end; /* of its entries */
    float logit, residual, weight;
    bool positive;
} gb_batch_row;

/* All zeros, but for `scaling` and `dim`, is ready to begin. */
typedef struct {
    const gb_scaling *scaling;
    size_t dim;
    gb_key_set keys; /* the bias, the centred keys, and then the others that its rows have */
    float *values[GB_CLICK_PARTS];    /* of those keys, for the caller to fill */
    float *gradients[GB_CLICK_PARTS]; /* summed over the rows */
    gb_batch_row *rows;
    size_t row_count;
    double weight; /* of all its rows */

    gb_batch_entry *entries;
    uint32_t *scales; /* each key's number in the scaling */
    float *decays;    /* each key's, of its factors */
    float *sums;      /* for each row, of value × factors */
    size_t entry_count, entry_capacity, row_capacity;
} gb_click_batch;

void gb_click_batch_clear(gb_click_batch *batch);

/* Forgets its rows. */
gb_status gb_click_batch_begin(gb_click_batch *batch, gb_error *err);
gb_status gb_click_batch_add(gb_click_batch *batch, const gb_example *example, gb_error *err);
/* Whether it has this many rows, or as many features as a batch should. */
bool gb_click_batch_is_full(const gb_click_batch *batch, size_t rows);

/* From the values, sets each row's logit. The weight of the bias key adds to `bias`. */
void gb_click_batch_predict(gb_click_batch *batch, float bias);
/* After that: the sum of the rows' log losses, each times its weight. */
double gb_click_batch_loss(const gb_click_batch *batch);
/* After that: sets the gradients. Each use of factors v costs factor_l2 × log(1 + v·v) / 2.
 * For `damping`, see gb_click_damping. */
void gb_click_batch_differentiate(gb_click_batch *batch, float factor_l2, float damping);

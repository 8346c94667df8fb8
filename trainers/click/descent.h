/* The arithmetic of logistic regression and factorization machines, on rows of a batch. */
#pragma once

#include "protocol/optimizer.h"
#include "trainers/click/batch.h"

/* A model has a weight for each key, and `dim` factors, which may be none. */
enum { GB_WEIGHTS, GB_FACTORS, GB_CLICK_PARTS };

/* Factors are read this many at a time, so as many floats must follow the last. */
enum { GB_CLICK_LANES = 8 };

/* Each slot has a row in each part: its values, and for training then its optimizer's state. */
typedef struct {
    float *rows[GB_CLICK_PARTS];
    size_t strides[GB_CLICK_PARTS];
    size_t slots, dim;
    float bias; /* adds to the weight of the bias key */
} gb_click_weights;

/* Sets the logits of the rows from `first` up to `end`. */
void gb_click_predict(gb_click_batch *batch, size_t first, size_t end,
                      const gb_click_weights *weights);
/* After that: the sum of their losses, each times its weight. */
double gb_click_batch_loss(const gb_click_batch *batch, size_t first, size_t end);

typedef struct {
    gb_optimizer optimizers[GB_CLICK_PARTS]; /* with this step's rates */
    uint64_t number;                         /* from 1 */
    float factor_l2; /* each use of factors v costs this times log(1 + v·v) / 2 */
    float damping;   /* how much of the rows' mean error their features correct, beside the bias */
    /* A feature's factors cost this times v·v / 2 once in a pass, and a little for each use. */
    float factor_prior;
    float
        squares_of_a_use; /* what one use in each pass has added to a weight's squared gradients */
    size_t squares_at;    /* where a weight's row has their sum; 0 if it doesn't */
} gb_click_step;

/* Working memory, for one thread at a time. */
typedef struct gb_click_learner gb_click_learner;

gb_click_learner *gb_click_learner_new(void);
void gb_click_learner_destroy(gb_click_learner **learnerp);

/* Where a step from `first` ends: after `rows` rows, or sooner if those are very long. */
size_t gb_click_step_end(const gb_click_batch *batch, size_t first, size_t rows, size_t dim);

/* Takes one step, by the sum of those rows' gradients. Returns their loss before it. */
double gb_click_learn(gb_click_learner *learner, gb_click_batch *batch, size_t first, size_t end,
                      const gb_click_weights *weights, const gb_click_step *step);
/* Takes a step for each of the batch's rows in turn, so each is predicted with all that came before
 * it. That matters where rows come in bursts, as one user's do. */
void gb_click_learn_each(gb_click_learner *learner, gb_click_batch *batch,
                         const gb_click_weights *weights, gb_click_step step);

/* A batch's way through a network and back, and the step that follows. */
#pragma once

#include "trainers/mlp/blas.h"
#include "trainers/mlp/network.h"

/* Each array has a row for each example. */
typedef struct {
    gb_network *network;
    size_t rows;
    float *values[GB_MOST_LAYERS + 1]; /* the inputs, and then each layer's outputs */
    float *logits;                     /* the last layer before its activation */
    float *targets;
    float *row_weights; /* 1 until the caller sets them */
    float *deltas[2];
    float *memory;
    gb_blas_host host; /* the caller may set it */
    bool is_rowwise; /* this too: a row's outputs are then the same in any batch, to the last bit */
} gb_batch;

/* Makes room for `most_rows`. The caller then sets `rows`, the inputs and the targets. */
gb_status gb_batch_init(gb_batch *batch, gb_network *network, size_t most_rows, gb_error *err);
void gb_batch_clear(gb_batch *batch);

void gb_batch_forward(gb_batch *batch);

/* The mean of the rows' costs, each times its weight. Follows gb_batch_forward. */
double gb_batch_error(const gb_batch *batch);

/* Each is laid out like the weights. */
typedef struct {
    float *gradient, *momentum;
    float *anchor; /* what decay pulls the weights towards; NULL for 0 */
} gb_descent;

/* If it is `anchored`, that is at the network's present weights. */
gb_status gb_descent_init(gb_descent *descent, const gb_network *network, bool anchored,
                          gb_error *err);
void gb_descent_clear(gb_descent *descent);

typedef struct {
    float lr, momentum, weight_decay;
    float clip; /* the greatest length of g below; 0 for any */
} gb_step;

/* Follows gb_batch_forward. With g = mean gradient + weight_decay (W - anchor), it sets
 * P = momentum P - lr g, and W += P. */
void gb_batch_descend(gb_batch *batch, gb_descent *descent, gb_step step);

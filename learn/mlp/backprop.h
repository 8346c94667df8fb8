/* A batch's way through a network and back, and the step that follows. */
#pragma once

#include "learn/mlp/network.h"

/* Each array has a row for each example. */
typedef struct {
    gb_network *network;
    size_t rows;
    float *values[GB_MOST_LAYERS + 1]; /* the inputs, and then each layer's outputs */
    float *logits;                     /* the last layer before its activation */
    float *targets;
    float *deltas[2];
    float *memory;
} gb_batch;

/* Makes room for `most_rows`. The caller then sets `rows`, the inputs and the targets. */
gb_status gb_batch_init(gb_batch *batch, gb_network *network, size_t most_rows, gb_error *err);
void gb_batch_clear(gb_batch *batch);

void gb_batch_forward(gb_batch *batch);

/* Both follow gb_batch_forward: the rows' mean cost, and its gradient, laid out like the weights.
 */
double gb_batch_error(const gb_batch *batch);
void gb_batch_backward(gb_batch *batch, float *gradient);

typedef struct {
    float lr, momentum, weight_decay;
    float clip; /* the greatest length of g below; 0 for any */
} gb_step;

/* With g = gradient + weight_decay W: P = momentum P - lr g, and W += P. */
void gb_network_descend(gb_network *network, gb_step step, const float *gradient, float *momentum);

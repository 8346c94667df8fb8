/* The arrays of a merged model: weights, and momentum of the same sizes. */
#pragma once

#include "protocol/message.h"

typedef struct weight_set weight_set;

/* The arrays of a `merge` request, which live as long as it does. `momentum` may be NULL. */
typedef struct {
    const gb_array *updates, *momentum;
} weight_change;

/* From the fields `dtype` and `weights` of a `create_model` request. */
gb_status weights_new(gb_node request, weight_set **set, gb_error *err);
/* Zeros, for weights_add. */
weight_set *weights_new_sum(const weight_set *like);
/* From what weights_describe and weights_put wrote. */
gb_status weights_load(gb_node saved, weight_set **set, gb_error *err);
void weights_destroy(weight_set **setp);

gb_dtype weights_dtype(const weight_set *set);
/* Of the weights and the momentum. */
size_t weights_bytes(const weight_set *set);
/* The same, for the set that weights_new or weights_load would make. */
gb_status weights_measure(gb_node request, size_t *bytes, gb_error *err);
bool weights_have_same_shape(const weight_set *a, const weight_set *b);

/* Checks that the arrays of a `merge` fit and are finite, and that its reply can be sent. */
gb_status weights_read_change(const weight_set *set, gb_node request, weight_change *change,
                              gb_error *err);

/* weights += updates / workers, and momentum = sent momentum / workers. With an `outer_momentum`
 * and several workers, a change that brings no momentum gets the merger's own, the velocity. */
void weights_merge(weight_set *set, weight_change change, uint64_t workers, double outer_momentum);
void weights_forget_velocity(weight_set *set);
/* Adds both parts of the change to a sum. */
void weights_add(weight_set *sum, weight_change change);
/* Merges the mean of a sum of that many updates and momenta, and clears the sum. */
void weights_merge_sum(weight_set *set, weight_set *sum, uint64_t updates, uint64_t momenta,
                       double outer_momentum);

/* `dtype` and `sizes`. */
void weights_describe(const weight_set *set, gb_node map);
/* The `weights` and the `momentum` as they are now, in shared frames. */
void weights_put(const weight_set *set, gb_node map);
/* The same without a velocity, which is of no use to a worker. */
void weights_put_for_worker(const weight_set *set, gb_node map);

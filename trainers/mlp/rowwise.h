/* A matrix product for predictions. BLAS adds in an order that depends on the number of rows, so a
 * row's result would depend on the rows that came with it. */
#pragma once

#include "trainers/mlp/blas.h"

/* Adds a × b to `product`. Only `b` is transposed, and it must be. */
void gb_rowwise_multiply(gb_factor a, gb_factor b, float *product);

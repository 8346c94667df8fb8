/* Matrix products by OpenBLAS. It is loaded on first use, since loading it would slow down the
 * start of every command. */
#pragma once

#include "common/system/threads.h"

#include <stddef.h>

/* A row-major matrix, to be used as it is or transposed. */
typedef struct {
    const float *values;
    size_t rows, cols;
    bool transposed;
} gb_factor;

/* Both are optional. A long product is made in slices, and calls `keep_alive` after each. */
typedef struct {
    gb_threads *threads;
    void (*keep_alive)(void *context);
    void *context;
} gb_blas_host;

/* Runs work that can't fail, in the host's threads if it has some. */
void gb_blas_share(gb_blas_host host, size_t pieces, gb_piece_of_work *work, void *context);

/* Call before the first product. */
gb_status gb_blas_load(gb_error *err);

/* product = a b + keep * product */
void gb_blas_multiply(gb_factor a, gb_factor b, float keep, float *product, gb_blas_host host);

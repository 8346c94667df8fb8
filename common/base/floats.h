/* Copying, prefetching and multiplying short rows of floats. */
#pragma once

#include "common/base/memory.h"

#include <string.h>

/* Rows are mostly too short for a call of memcpy to pay. */
static inline void gb_copy_floats(float *restrict to, const float *restrict from, size_t count)
{
    if (count == 1)
        *to = *from;
    else if (count == 8)
        memcpy(to, from, 8 * sizeof *to);
    else if (count == 16)
        memcpy(to, from, 16 * sizeof *to);
    else
        memcpy(to, from, count * sizeof *to);
}

/* Starts to fetch a row. Of a long one it takes the start, from which the CPU goes on by itself. */
static inline __attribute__((always_inline)) void gb_prefetch_floats(const float *row, size_t count)
{
    enum { LINE_FLOATS = 16, MOST_FLOATS = 8 * LINE_FLOATS };
    count = GB_MIN(count, MOST_FLOATS);
    for (size_t i = 0; i + 1 < count; i += LINE_FLOATS)
        __builtin_prefetch(row + i);
    __builtin_prefetch(row + count - 1);
}

/* Inlined, so that it gets its caller's instruction set. */
static inline __attribute__((always_inline)) double gb_dot_floats(const float *a, const float *b,
                                                                  size_t count)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* How many rows of this size to fetch ahead, so that enough cache misses overlap. */
static inline size_t gb_rows_ahead(size_t floats)
{
    return floats <= 32 ? 24 : 8;
}

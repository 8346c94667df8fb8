/* The arithmetic of embedding training on one slice of columns.
 *
 * A group pairs each of its input rows with each of its output rows, inputs first. In a pooled
 * batch the mean of a group's inputs stands for them all, so there is one pair for each output. */
#pragma once

#include "common/cpu.h"

#include <stdbool.h>
#include <stddef.h>

/* The rows of one group, inputs and outputs together. */
#define GB_EMBED_GROUP_ROWS 1024
/* Kernels may write this many floats past the last dot product. */
#define GB_EMBED_SLACK 8
/* They prefetch, and so read this many pointers past the last row. */
#define GB_EMBED_LOOKAHEAD 24

typedef struct {
    uint32_t inputs, outputs; /* each at least 1 */
} gb_embed_group;

typedef struct {
    const gb_embed_group *groups;
    size_t group_count;
    float *const *rows; /* each group's inputs, then its outputs */
    size_t width;
    bool pooled;
} gb_embed_batch;

typedef struct {
    /* The dot product of each pair. */
    void (*dot)(const gb_embed_batch *batch, float *dots);
    /* One group after another, and from the values that the group finds: each row of a pair moves
     * by the pair's coefficient times the other row, times its own entry of `scales`. */
    void (*adjust)(const gb_embed_batch *batch, const float *coefficients, const float *scales);
} gb_embed_kernels;

/* The definition. It takes any width and alignment. */
extern const gb_embed_kernels gb_embed_reference;

/* These need rows that are aligned to 64 bytes and fill whole cache lines. */
const gb_embed_kernels *gb_embed_kernels_for(gb_isa isa);

static inline size_t gb_embed_pairs(gb_embed_group group, bool pooled)
{
    return (size_t)(pooled ? 1 : group.inputs) * group.outputs;
}

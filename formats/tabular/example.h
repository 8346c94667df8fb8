/* A row of sparse features. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Holds the bias in a table. It is the key that a column with no name would have. */
#define GB_BIAS_KEY UINT64_C(0x2D06800538D394C2)

typedef struct {
    const uint64_t *keys; /* all different */
    size_t count;
    const double
        *values; /* not yet scaled, of the first `valued` keys; the others have the value 1 */
    size_t valued;
    uint32_t label; /* the id of its class: 0 or 1 */
    double weight;  /* how many rows it counts for; 1 unless the input says otherwise */
    double target;  /* in a regression, in place of the label */
} gb_example;

/* The features of a row, as the readers of sparse formats collect them. */
#pragma once

#include "formats/tabular/row_format.h"

/* Start with zeros. */
typedef struct {
    uint64_t *keys;
    double *values;
    size_t capacity;
} gb_sparse_row;

void gb_sparse_row_clear(gb_sparse_row *row);
void gb_sparse_row_reserve(gb_sparse_row *row, size_t count);

/* Makes an example of the first `count` features. It sorts them, adds up repeats and drops zeros.
 */
gb_status gb_sparse_row_merge(gb_sparse_row *row, size_t count, gb_row_file *file,
                              gb_example *example, gb_error *err);

/* The number whose digits are these bytes, the first one lowest. They are joined in pairs, and
 * then in fours. */
static inline uint64_t gb_eight_digits(uint64_t digits)
{
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF;
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF;
    return (digits * 10000 + (digits >> 32)) & 0xFFFFFFFF;
}

/* Reads word2vec's binary and text formats, for vectors_read.c. */
#pragma once

#include "formats/text/input.h"

#include <stdint.h>

/* Start with `{.input = input}`. */
typedef struct {
    gb_input *input;
    bool is_binary, has_header, ends_lines_with_cr;
    uint64_t count; /* that the header promises */
    size_t dim;
    uint64_t rows, line; /* read so far */
    const char *word;    /* of this row; NULL after the last */
    gb_view values;      /* of this row, as they are in the file */
} gb_plain_vectors;

gb_status gb_plain_vectors_begin(gb_plain_vectors *file, gb_error *err);
gb_status gb_plain_vectors_next(gb_plain_vectors *file, gb_error *err);
gb_status gb_plain_vectors_values(const gb_plain_vectors *file, float *values, gb_error *err);

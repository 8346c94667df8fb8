/* Between rows as they travel, one after another, and their places in a round's copy. */
#pragma once

#include "common/system/cpu.h"

#include <gradbus/types.h>

typedef struct {
    gb_dtype wire;
    size_t columns;
    float *values; /* the copy */
    size_t width;
    size_t count;
    const uint32_t *slots;
    const void *pulled;
    void *changes;
} row_span;

/* Puts the pulled rows into their slots. */
void row_span_unpack(gb_isa isa, const row_span *span);
/* Writes how far each row has moved since. */
void row_span_pack(gb_isa isa, const row_span *span);

/* A row of floats as it travels in an `exchange`; protocol/exchange.h has the three forms. These
 * are for the loops of GB_FOR_EACH_ISA. */
#pragma once

#include "common/base/floats.h"
#include "common/system/cpu.h"
#include "protocol/exchange.h"

/* Shorter rows gain nothing from vector instructions. */
enum { GB_FEW_COLUMNS = 8 };

GB_INLINE void gb_copy_row(float *restrict to, const float *restrict from, size_t columns)
{
    if (columns >= GB_FEW_COLUMNS)
        gb_copy_floats(to, from, columns);
    else
        for (size_t i = 0; i < columns % GB_FEW_COLUMNS; i++)
            to[i] = from[i];
}

GB_INLINE void gb_row_from_wire(gb_dtype wire, const void *restrict from, size_t columns,
                                float *restrict to)
{
    if (wire == GB_FLOAT32) {
        gb_copy_row(to, from, columns);
    } else if (wire == GB_BFLOAT16) {
        for (size_t i = 0; i < columns; i++)
            to[i] = gb_bfloat16_to_float(((const uint16_t *)from)[i]);
    } else {
        float unit;
        memcpy(&unit, from, sizeof unit);
        const int8_t *steps = (const int8_t *)from + sizeof unit;
        for (size_t i = 0; i < columns; i++)
            to[i] = unit * (float)steps[i];
    }
}

/* Sizes are compared as bits, which vectorises, and makes the unit NaN if any value is. */
GB_INLINE void gb_row_to_steps(const float *restrict from, size_t columns, uint8_t *restrict to)
{
    int32_t largest_bits = 0;
    for (size_t i = 0; i < columns; i++) {
        int32_t bits;
        memcpy(&bits, from + i, sizeof bits);
        largest_bits = GB_MAX(largest_bits, bits & INT32_MAX);
    }
    float largest;
    memcpy(&largest, &largest_bits, sizeof largest);
    const float unit = largest * (1.F / INT8_MAX);
    const float per_unit = largest > 0x1p-100F ? INT8_MAX / largest : 0;
    memcpy(to, &unit, sizeof unit);
    for (size_t i = 0; i < columns; i++) {
        const float rounded = from[i] * per_unit + 0x1.8p23F; /* into its lowest bits */
        uint32_t bits;
        memcpy(&bits, &rounded, sizeof bits);
        to[sizeof unit + i] = (uint8_t)bits;
    }
}

GB_INLINE void gb_row_to_wire(gb_dtype wire, const float *restrict from, size_t columns,
                              void *restrict to)
{
    if (wire == GB_FLOAT32)
        gb_copy_row(to, from, columns);
    else if (wire == GB_BFLOAT16)
        for (size_t i = 0; i < columns; i++)
            ((uint16_t *)to)[i] = gb_bfloat16_from_float(from[i]);
    else
        gb_row_to_steps(from, columns, to);
}

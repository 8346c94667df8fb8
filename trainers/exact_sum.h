/* A sum of numbers from 0 up that doesn't depend on their order, nor on how they were grouped. Each
 * is cut into limbs at fixed binary places, and the three limbs from the highest one in use are
 * added as integers, with no carries. So it keeps 48 bits or more of the largest number. */
#pragma once

#include "protocol/reader.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { SUM_LIMBS = 3, SUM_LIMB_BITS = 24 };

/* All zeros is 0. It has room for 2^40 numbers. */
typedef struct {
    uint64_t top;              /* the place of limbs[0] */
    uint64_t limbs[SUM_LIMBS]; /* highest first */
} exact_sum;

static inline void exact_sum_merge(exact_sum *sum, exact_sum other)
{
    if (other.top > sum->top) {
        const exact_sum lower = *sum;
        *sum = other;
        other = lower;
    }
    const uint64_t gap = sum->top - other.top;
    for (uint64_t i = gap; i < SUM_LIMBS; i++)
        sum->limbs[i] += other.limbs[i - gap];
}

/* The number is finite. Bit 0 of place 0 stands for 2^-1075. */
static inline void exact_sum_add(exact_sum *sum, double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    const unsigned exponent = bits >> 52 & 0x7FF, lowest = exponent ? exponent : 1;
    const uint64_t digits = (bits & ((UINT64_C(1) << 52) - 1)) | (uint64_t)(exponent > 0) << 52;
    exact_sum one = {(lowest + 52) / SUM_LIMB_BITS};
    for (unsigned i = 0; i < SUM_LIMBS; i++) {
        const int shift = (int)((one.top - i) * SUM_LIMB_BITS) - (int)lowest;
        one.limbs[i] = (shift < 0 ? digits << -shift : digits >> shift) % (1 << SUM_LIMB_BITS);
    }
    exact_sum_merge(sum, one);
}

static inline double exact_sum_value(exact_sum sum)
{
    double value = 0;
    for (int i = SUM_LIMBS; i-- > 0;)
        value = (double)sum.limbs[i] + ldexp(value, -SUM_LIMB_BITS);
    return ldexp(value, (int)(sum.top % 1024) * SUM_LIMB_BITS - 1075);
}

static inline void exact_sum_put(gb_node map, const char *key, exact_sum sum)
{
    gb_put_plain_array(map, key, (gb_array){GB_UINT64, 1 + SUM_LIMBS, &sum});
}

/* Adds the one that was put there. */
static inline gb_status exact_sum_take(gb_node map, const char *key, exact_sum *sum, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_array numbers = gb_need_array(&in, key, GB_UINT64);
    if (numbers.count == 1 + SUM_LIMBS)
        exact_sum_merge(sum, *(const exact_sum *)numbers.data);
    return in.status;
}

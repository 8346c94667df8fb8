/* A running sum: a double, or an integer of 192 bits. That holds 2^64 products of two int64, so
 * integer aggregates are exact however their terms are grouped. */
#pragma once

#include "protocol/message.h"

__extension__ typedef unsigned __int128 gb_uwide;

typedef struct {
    bool is_integer;
    double real;
    uint64_t low;
    gb_uwide high; /* two's complement */
} gb_total;

static inline gb_total gb_total_of_real(double value)
{
    return (gb_total){.real = value};
}

static inline gb_total gb_total_of_integer(gb_wide value)
{
    return (gb_total){.is_integer = true, .low = (uint64_t)value, .high = (gb_uwide)(value >> 64)};
}

/* A sum starts as all zeros and takes the kind of its terms. */
static inline void gb_total_add(gb_total *sum, gb_total term)
{
    sum->is_integer = term.is_integer;
    sum->real += term.real;
    sum->low += term.low;
    sum->high += term.high + (sum->low < term.low);
}

/* `times` is at most 2^64. */
gb_total gb_total_times(gb_total term, gb_wide times);

/* Rounded. */
double gb_total_real(gb_total total);

/* GB_OVERFLOW for an integer that fits neither int64_t nor uint64_t. */
gb_status gb_total_number(gb_total total, gb_number *number, gb_error *err);

/* A number where one holds it, and else a list of three 64-bit words, the lowest first. */
void gb_total_put(gb_node parent, const char *key, gb_total total);
gb_status gb_total_read(gb_node node, gb_total *total, gb_error *err);

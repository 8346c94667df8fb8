/* Estimates how many different numbers there were, to about 7%: HyperLogLog. */
#pragma once

#include <stdint.h>

enum { GB_DISTINCT_REGISTERS = 256 };

/* All zeros has seen none. */
typedef struct {
    uint8_t registers[GB_DISTINCT_REGISTERS];
} gb_distinct;

void gb_distinct_add(gb_distinct *counter, double number);
void gb_distinct_merge(gb_distinct *counter, const gb_distinct *more);
double gb_distinct_count(const gb_distinct *counter);

#include "trainers/click/distinct.h"

#include "common/base/memory.h"

#include <math.h>
#include <xxhash.h>

void gb_distinct_add(gb_distinct *counter, double number)
{
    const uint64_t hash = XXH3_64bits(&number, sizeof number);
    uint8_t *own = &counter->registers[hash % GB_DISTINCT_REGISTERS];
    *own = (uint8_t)GB_MAX(*own, __builtin_clzll(hash | 1) + 1);
}

void gb_distinct_merge(gb_distinct *counter, const gb_distinct *more)
{
    for (size_t i = 0; i < GB_DISTINCT_REGISTERS; i++)
        counter->registers[i] = GB_MAX(counter->registers[i], more->registers[i]);
}

double gb_distinct_count(const gb_distinct *counter)
{
    const double size = GB_DISTINCT_REGISTERS;
    double sum = 0, empty = 0;
    for (size_t i = 0; i < GB_DISTINCT_REGISTERS; i++) {
        sum += ldexp(1, -counter->registers[i]);
        empty += counter->registers[i] == 0;
    }
    const double estimate = 0.718 * size * size / sum;
    return estimate < 2.5 * size && empty > 0 ? size * log(size / empty) : estimate;
}

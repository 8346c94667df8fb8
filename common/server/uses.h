/* What a request reads and writes, by which the loop tells whether it may run beside another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GB_ALL_OBJECTS 0
#define GB_ALL_ROWS UINT64_MAX

typedef struct {
    uint64_t object;
    uint64_t read, written; /* row r is bit r % 64 */
} gb_use;

/* All zeros uses nothing. */
typedef struct {
    gb_use *items;
    size_t count;
    /* A change that can be admitted without a look at its objects, and journaled ahead of its turn.
     * Its session then goes on meanwhile. */
    bool may_queue;
    /* A read that must see no later change of its client, not even one that is only queued. */
    bool keeps_place;
} gb_uses;

static inline uint64_t gb_row_bit(uint64_t row)
{
    return UINT64_C(1) << row % 64;
}

void gb_uses_add(gb_uses *uses, gb_use use);
void gb_uses_release(gb_uses *uses);
bool gb_uses_all(const gb_uses *uses);
/* Whether one writes what the other reads or writes. */
bool gb_uses_conflict(const gb_uses *one, const gb_uses *other);

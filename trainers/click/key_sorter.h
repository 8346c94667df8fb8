/* Sorts rows of floats by their keys, as signed integers, in a few megabytes of memory. What does
 * not fit goes to a nameless file. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct gb_key_sorter gb_key_sorter;

typedef struct {
    int64_t key;
    float floats[];
} gb_keyed_row;

/* `folder` is borrowed. */
gb_key_sorter *gb_key_sorter_new(const char *folder, size_t floats, size_t memory_bytes);
void gb_key_sorter_destroy(gb_key_sorter **sorterp);

/* Gives a new row, whose floats the caller fills. */
gb_status gb_key_sorter_add(gb_key_sorter *sorter, uint64_t key, float **floats, gb_error *err);
uint64_t gb_key_sorter_count(const gb_key_sorter *sorter);

/* After the last add: the next row in order, until the next call; or NULL after the last. */
gb_status gb_key_sorter_next(gb_key_sorter *sorter, const gb_keyed_row **row, gb_error *err);

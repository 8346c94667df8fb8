/* A map from 64-bit keys to values of one size. Keys and values lie in two plain arrays, in the
 * order in which the keys were added, so kernels can run over them and a position stays valid as
 * the map grows. A hash table of 4-byte positions finds them. */
#pragma once

#include "engine/memory/buckets.h"

/* An empty one is all zeros but for value_size, and owns no memory. */
typedef struct {
    uint64_t *keys;
    char *values;
    struct gb_lookup *lookup; /* NULL while there are so few keys that a scan finds them */
    uint32_t count;
    uint32_t key_capacity;
    uint32_t value_capacity;
    uint32_t value_size;
} gb_index;

/* Frees its memory and leaves it empty. */
void gb_index_clear(gb_index *index);

/* The memory that it has written to. */
size_t gb_index_bytes(const gb_index *index);

static inline void *gb_index_value(const gb_index *index, uint64_t position)
{
    return index->values + position * index->value_size;
}

/* Gives each key's position, or GB_ABSENT. Many keys a call are much faster than one. */
void gb_index_find(const gb_index *index, const uint64_t *keys, size_t count, uint64_t *positions);

/* How many of the keys are absent; a repeated one counts each time. */
size_t gb_index_missing(const gb_index *index, const uint64_t *keys, size_t count);

/* Makes room for `extra` more keys. Its keys and values stay as they are, also if it fails. */
gb_status gb_index_reserve(gb_index *index, size_t extra, gb_error *err);
/* The same for those of `keys` that are absent. */
gb_status gb_index_reserve_keys(gb_index *index, const uint64_t *keys, size_t count, gb_error *err);
/* gb_prefault for the next `extra` items of an array that has room for as many as the index. */
void gb_index_prefault(const gb_index *index, void *array, size_t item_size, size_t extra);

/* The least footprint (pages.h) that those two would add. */
size_t gb_index_growth(const gb_index *index, size_t extra);
size_t gb_index_growth_by_keys(const gb_index *index, const uint64_t *keys, size_t count);

/* Like gb_index_find, but adds absent keys with the value `initial`. They must have room.
 * `positions` may be NULL. */
void gb_index_add(gb_index *index, const uint64_t *keys, size_t count, const void *initial,
                  uint64_t *positions);

/* Removes one entry, and moves the last into its position. It frees no memory. */
void gb_index_remove(gb_index *index, size_t position);
/* Gives memory back if most of it is unused. Positions stay. */
void gb_index_trim(gb_index *index);
/* Gives back all that it can without a long wait. Positions stay. */
void gb_index_shrink(gb_index *index);

/* Removes the entries that `keep` refuses. The others keep their order, but not their positions. */
void gb_index_filter(gb_index *index, bool (*keep)(void *value, uint64_t position, void *context),
                     void *context);

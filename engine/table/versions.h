/* The version at which each row of an index last changed. Above the rows' own are levels that have
 * the highest of every 64 below, so a search passes over whatever has not changed. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <stdint.h>

enum { GB_VERSION_LEVELS = 4, GB_VERSION_FAN_BITS = 6 };

/* An empty one is all zeros. */
typedef struct {
    uint64_t *levels[GB_VERSION_LEVELS]; /* the first by position */
    size_t sizes[GB_VERSION_LEVELS];
} gb_versions;

void gb_versions_release(gb_versions *versions);
/* The memory that so many rows take. */
size_t gb_versions_bytes(size_t rows);
/* Grows or shrinks it. The rows of an empty one start at 0, and later ones must be set. */
gb_status gb_versions_fit(gb_versions *versions, size_t capacity, gb_error *err);

static inline uint64_t gb_version_at(const gb_versions *versions, size_t position)
{
    return versions->levels[0][position];
}

void gb_versions_set(gb_versions *versions, size_t position, uint64_t version);
/* Faster, for a version that no row is above. It skips positions that are GB_ABSENT. */
void gb_versions_set_newest(gb_versions *versions, const uint64_t *positions, size_t count,
                            uint64_t version);

/* One more than the last position below `end` whose version is at least `least`, or 0. */
size_t gb_versions_find_last(const gb_versions *versions, size_t end, uint64_t least);

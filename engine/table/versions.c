#include "engine/table/versions.h"

#include "common/base/memory.h"
#include "engine/memory/buckets.h"
#include "engine/memory/pages.h"

#include <string.h>

static unsigned shift_of(size_t level)
{
    return (unsigned)level * GB_VERSION_FAN_BITS;
}

static size_t size_of(size_t level, size_t rows)
{
    return rows ? ((rows - 1) >> shift_of(level)) + 1 : 0;
}

void gb_versions_release(gb_versions *versions)
{
    for (size_t level = 0; level < GB_VERSION_LEVELS; level++)
        gb_pages_free(versions->levels[level], versions->sizes[level] * sizeof(uint64_t));
    *versions = (gb_versions){0};
}

size_t gb_versions_bytes(size_t rows)
{
    size_t entries = 0;
    for (size_t level = 0; level < GB_VERSION_LEVELS; level++)
        entries += size_of(level, rows);
    return entries * sizeof(uint64_t);
}

gb_status gb_versions_fit(gb_versions *versions, size_t capacity, gb_error *err)
{
    if (capacity == 0)
        gb_versions_release(versions);
    for (size_t level = 0; level < GB_VERSION_LEVELS; level++) {
        const size_t had = versions->sizes[level], size = size_of(level, capacity);
        if (size == had)
            continue;
        uint64_t *entries = had ? gb_pages_resize(versions->levels[level], had * sizeof *entries,
                                                  size * sizeof *entries, err)
                                : gb_pages_alloc(size * sizeof *entries, err);
        if (!entries)
            return GB_OUT_OF_MEMORY;
        if (level && had && size > had)
            memset(entries + had, 0, (size - had) * sizeof *entries);
        versions->levels[level] = entries;
        versions->sizes[level] = size;
    }
    return GB_OK;
}

void gb_versions_set(gb_versions *versions, size_t position, uint64_t version)
{
    versions->levels[0][position] = version;
    for (size_t level = 1; level < GB_VERSION_LEVELS; level++) {
        uint64_t *highest = &versions->levels[level][position >> shift_of(level)];
        *highest = GB_MAX(*highest, version);
    }
}

void gb_versions_set_newest(gb_versions *versions, const uint64_t *positions, size_t count,
                            uint64_t version)
{
    enum { AHEAD = 16 };
    const gb_versions copy = *versions; /* which no store below can change */
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count && positions[i + AHEAD] != GB_ABSENT)
            __builtin_prefetch(copy.levels[0] + positions[i + AHEAD], 1);
        for (size_t level = 0; positions[i] != GB_ABSENT && level < GB_VERSION_LEVELS; level++)
            copy.levels[level][positions[i] >> shift_of(level)] = version;
    }
}

size_t gb_versions_find_last(const gb_versions *versions, size_t end, uint64_t least)
{
    while (end) {
        /* Passes over the largest group around the position that has nothing so new. */
        size_t level = GB_VERSION_LEVELS - 1;
        while (level && versions->levels[level][(end - 1) >> shift_of(level)] >= least)
            level--;
        const unsigned shift = shift_of(GB_MAX(level, 1));
        const size_t first = (end - 1) >> shift << shift;
        for (; level == 0 && end > first; end--)
            if (versions->levels[0][end - 1] >= least)
                return end;
        end = first;
    }
    return 0;
}

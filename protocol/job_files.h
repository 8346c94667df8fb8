/* What shards and their clients agree on about the files of jobs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Whether `name` is `stem` itself, or that with a dot and a number. */
static inline bool gb_file_name_is_of(const char *name, const char *stem)
{
    const size_t length = strlen(stem);
    if (strncmp(name, stem, length) != 0)
        return false;
    const char *rest = name + length;
    return !*rest || (*rest == '.' && !rest[1 + strspn(rest + 1, "0123456789")]);
}

/* An item of the `ranges` of `read_blocks`. */
typedef struct {
    uint64_t block, offset, size;
} gb_block_range;

enum { GB_BLOCK_RANGE_NUMBERS = sizeof(gb_block_range) / sizeof(uint64_t) };

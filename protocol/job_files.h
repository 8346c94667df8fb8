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

/* The shard that takes over the blocks of one that is removed. Two shrinkings lead where one would.
 */
static inline uint32_t gb_heir_of(uint32_t shard, uint32_t shard_count)
{
    while (shard && shard >= shard_count)
        shard &= ~(UINT32_C(0x80000000) >> __builtin_clz(shard));
    return shard;
}

/* An item of the `ranges` of `read_blocks`. */
typedef struct {
    uint64_t block, offset, size;
} gb_block_range;

enum { GB_BLOCK_RANGE_NUMBERS = sizeof(gb_block_range) / sizeof(uint64_t) };

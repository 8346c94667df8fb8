/* Blocks of a job's files, in a file on a worker's disk that has no name. It takes no more once it
 * has half of the room that was free, or the disk fails. */
#pragma once

#include "common/base/list.h"

typedef struct {
    int fd; /* -1 for a cache that takes nothing */
    uint64_t end, most_bytes;
    gb_list blocks;
} block_cache;

/* `directory` may be NULL. */
block_cache block_cache_open(const char *directory);
void block_cache_close(block_cache *cache);

bool block_cache_has_room(const block_cache *cache);
void block_cache_put(block_cache *cache, const char *name, uint64_t block, const void *data,
                     size_t size);
/* Gives as much of the range as the block has, and says how much that is; or -1. */
int64_t block_cache_read(const block_cache *cache, const char *name, uint64_t block, size_t offset,
                         void *data, size_t size);

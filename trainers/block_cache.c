#include "trainers/block_cache.h"

#include "common/base/memory.h"
#include "common/system/file.h"
#include "trainers/job_read.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct {
    const char *name;
    uint64_t block;
} key;

typedef struct {
    job_file_name name;
    uint64_t block, at;
    size_t size;
} entry;

static int compare(const void *wanted, const void *item)
{
    const key *a = wanted;
    const entry *b = item;
    const int order = strcmp(a->name, b->name.text);
    return order ? order : (a->block > b->block) - (a->block < b->block);
}

block_cache block_cache_open(const char *directory)
{
    block_cache cache = {directory ? gb_open_nameless(directory) : -1};
    struct statvfs disk;
    if (cache.fd >= 0 && fstatvfs(cache.fd, &disk) == 0)
        cache.most_bytes = disk.f_bavail * disk.f_frsize / 2;
    return cache;
}

void block_cache_close(block_cache *cache)
{
    if (cache->fd >= 0)
        close(cache->fd);
    gb_list_clear(&cache->blocks, free);
    *cache = (block_cache){-1};
}

bool block_cache_has_room(const block_cache *cache)
{
    return cache->end + GB_FILE_BLOCK_BYTES <= cache->most_bytes;
}

void block_cache_put(block_cache *cache, const char *name, uint64_t block, const void *data,
                     size_t size)
{
    if (!block_cache_has_room(cache) || gb_list_find(&cache->blocks, &(key){name, block}, compare))
        return;
    if (gb_write_at(cache->fd, "", data, size, cache->end, &(gb_error){0}) != GB_OK) {
        cache->most_bytes = 0;
        return;
    }
    entry *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (entry){.block = block, cache->end, size};
    snprintf(fresh->name.text, sizeof fresh->name.text, "%s", name);
    gb_list_insert_sorted(&cache->blocks, &(key){name, block}, compare, fresh);
    cache->end += size;
}

int64_t block_cache_read(const block_cache *cache, const char *name, uint64_t block, size_t offset,
                         void *data, size_t size)
{
    const entry *found = gb_list_find(&cache->blocks, &(key){name, block}, compare);
    if (!found)
        return -1;
    size = GB_MIN(size, found->size - GB_MIN(offset, found->size));
    return gb_read_at(cache->fd, "", data, size, found->at + offset, &(gb_error){0}) == GB_OK
               ? (int64_t)size
               : -1;
}

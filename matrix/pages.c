#include "matrix/pages.h"

#include "common/cpu.h"
#include "protocol/memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAPPED_FROM = 256 << 10,
    HUGE_PAGE = 2 << 20,
    /* Asking the kernel is slow, so small grants are checked together. It is also the room that
     * is kept free for messages. */
    CHECK_EVERY = 32 << 20,
};

static _Atomic uint64_t granted;
static _Atomic uint64_t unchecked;

static uint64_t resident_anonymous_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    char *next = fgets(line, sizeof line, file) ? line : "";
    fclose(file);
    uint64_t pages[3]; /* mapped, resident, and resident from files */
    for (size_t i = 0; i < GB_COUNT(pages); i++)
        pages[i] = strtoull(next, &next, 10);
    return (pages[1] - pages[2]) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static bool has_room(size_t bytes, gb_error *err)
{
    if (bytes < CHECK_EVERY && atomic_fetch_add(&unchecked, bytes) + bytes < CHECK_EVERY)
        return true;
    const uint64_t promised = granted;
    const uint64_t resident = resident_anonymous_bytes();
    const uint64_t spoken_for = promised - GB_MIN(promised, resident) + CHECK_EVERY;
    const uint64_t available = gb_memory_available();
    const uint64_t room = available - GB_MIN(available, spoken_for);
    if (bytes <= room) {
        unchecked = 0;
        return true;
    }
    gb_error_set(err, GB_OUT_OF_MEMORY, "%zu bytes are needed, and memory has room for %" PRIu64,
                 bytes, room);
    return false;
}

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

/* The kernel gives huge pages only to aligned ranges. */
static void *map_aligned(size_t bytes)
{
    bytes = round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
    char *mapped =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    const size_t head = -(uintptr_t)mapped % HUGE_PAGE;
    if (head)
        munmap(mapped, head);
    munmap(mapped + head + bytes, HUGE_PAGE - head);
    madvise(mapped + head, bytes, MADV_HUGEPAGE);
    return mapped + head;
}

static void *account(void *pages, size_t old_bytes, size_t bytes, gb_error *err)
{
    if (pages)
        granted += bytes - old_bytes;
    else
        gb_error_set(err, GB_OUT_OF_MEMORY, "the system refused %zu bytes of memory", bytes);
    return pages;
}

static void release(void *pages, size_t bytes)
{
    if (bytes >= MAPPED_FROM)
        munmap(pages, bytes);
    else
        free(pages);
}

void *gb_pages_alloc(size_t bytes, gb_error *err)
{
    if (!has_room(bytes, err))
        return NULL;
    void *pages = NULL;
    if (bytes >= MAPPED_FROM)
        pages = map_aligned(bytes);
    else if (posix_memalign(&pages, GB_CACHE_LINE, GB_MAX(bytes, 1)) == 0)
        memset(pages, 0, bytes);
    return account(pages, 0, bytes, err);
}

static void *move(void *pages, size_t old_bytes, size_t bytes)
{
    if (old_bytes < MAPPED_FROM && bytes < MAPPED_FROM)
        return realloc(pages, bytes);
    void *moved = bytes < MAPPED_FROM ? malloc(bytes) : map_aligned(bytes);
    if (!moved || !pages)
        return moved;
    if (old_bytes < MAPPED_FROM || bytes < MAPPED_FROM) {
        memcpy(moved, pages, GB_MIN(old_bytes, bytes));
        release(pages, old_bytes);
    } else if (mremap(pages, old_bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, moved) != moved) {
        munmap(moved, bytes);
        return NULL;
    }
    return moved;
}

void *gb_pages_resize(void *pages, size_t old_bytes, size_t bytes, gb_error *err)
{
    if (bytes > old_bytes && !has_room(bytes - old_bytes, err))
        return NULL;
    return account(move(pages, old_bytes, bytes), old_bytes, bytes, err);
}

void gb_pages_free(void *pages, size_t bytes)
{
    if (pages) {
        granted -= bytes;
        release(pages, bytes);
    }
}

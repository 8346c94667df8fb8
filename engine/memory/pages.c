#include "engine/memory/pages.h"

#include "common/base/memory.h"
#include "common/base/pace.h"
#include "common/system/cpu.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAPPED_FROM = 256 << 10,
    /* Asking the kernel is slow, so small grants are checked together. */
    CHECK_EVERY = 16 << 20,
    /* An eighth of the memory, within these bounds, is kept free for messages and snapshots. */
    LEAST_KEPT_FREE = 32 << 20,
    MOST_KEPT_FREE = 512 << 20,
    HEAP_GRAIN = 32,
    DISCARDED_AT_ONCE = 16 << 20,
};

static _Atomic uint64_t granted;
static _Atomic uint64_t unchecked;
/* What `granted` could grow to when the kernel was last asked. */
static _Atomic uint64_t ceiling;
static uint64_t limit = UINT64_MAX;
static uint64_t reserved;
static bool is_enforced;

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

static uint64_t less(uint64_t a, uint64_t b)
{
    return a - GB_MIN(a, b);
}

/* Sets the ceiling, and returns how much more the machine can back. */
static uint64_t measure_room(gb_memory memory, bool keep_free)
{
    const uint64_t kept_free = GB_MIN(GB_MAX(memory.total / 8, LEAST_KEPT_FREE), MOST_KEPT_FREE);
    const uint64_t promised = granted;
    const uint64_t backed = less(memory.available, less(promised, resident_anonymous_bytes()));
    ceiling = promised + less(backed, kept_free);
    unchecked = 0;
    return keep_free ? less(backed, kept_free) : backed;
}

void gb_pages_measure(void)
{
    measure_room(gb_memory_now(), true);
}

static gb_status check_machine(size_t bytes, bool keep_free, gb_error *err)
{
    if (bytes < CHECK_EVERY && atomic_fetch_add(&unchecked, bytes) + bytes < CHECK_EVERY &&
        granted + bytes <= ceiling)
        return GB_OK;
    const gb_memory memory = gb_memory_now();
    const uint64_t room = measure_room(memory, keep_free);
    if (bytes <= room)
        return GB_OK;
    return gb_fail(err, GB_OUT_OF_MEMORY,
                   "%zu more bytes are needed, and %s of %" PRIu64 " bytes has room for %" PRIu64,
                   bytes, memory.of_cgroup ? "the cgroup's memory limit" : "the machine's memory",
                   memory.total, room);
}

gb_status gb_pages_check(size_t footprint, gb_error *err)
{
    if (footprint == 0)
        return GB_OK;
    if (is_enforced && footprint > less(limit, granted) && limit != UINT64_MAX)
        return gb_fail(err, GB_OUT_OF_MEMORY,
                       "%zu more bytes are needed, and --max-memory of %" PRIu64
                       " bytes has room for %" PRIu64,
                       footprint, limit, less(limit, granted));
    return check_machine(footprint, is_enforced, err);
}

uint64_t gb_pages_used(void)
{
    return granted;
}

uint64_t gb_pages_spare(void)
{
    return less(GB_MIN(limit, ceiling), granted + reserved);
}

bool gb_pages_can_spare(size_t footprint)
{
    gb_error ignored;
    return footprint <= less(limit, granted + reserved) &&
           check_machine(footprint, true, &ignored) == GB_OK && footprint <= gb_pages_spare();
}

uint64_t gb_pages_reserved(void)
{
    return reserved;
}

void gb_pages_set_reserved(uint64_t bytes)
{
    reserved = bytes;
}

void gb_pages_set_limit(uint64_t max_bytes)
{
    limit = max_bytes ? max_bytes : UINT64_MAX;
}

bool gb_pages_enforce_limit(bool enforced)
{
    const bool before = is_enforced;
    is_enforced = enforced;
    return before;
}

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

/* The heap's headers outweigh the rows of a tall sparse matrix. */
size_t gb_pages_footprint(size_t bytes)
{
    return bytes && bytes < MAPPED_FROM ? round_up(bytes + HEAP_GRAIN / 2, HEAP_GRAIN) : bytes;
}

/* The kernel gives huge pages only to aligned ranges. */
static void *map_aligned(size_t bytes)
{
    bytes = round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
    char *mapped = mmap(NULL, bytes + GB_HUGE_PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    const size_t head = -(uintptr_t)mapped % GB_HUGE_PAGE;
    if (head)
        munmap(mapped, head);
    munmap(mapped + head + bytes, GB_HUGE_PAGE - head);
    madvise(mapped + head, bytes, MADV_HUGEPAGE);
    return mapped + head;
}

static void *account(void *pages, size_t old_bytes, size_t bytes, gb_error *err)
{
    if (pages)
        granted += gb_pages_footprint(bytes) - gb_pages_footprint(old_bytes);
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
    if (gb_pages_check(gb_pages_footprint(bytes), err) != GB_OK)
        return NULL;
    void *pages = NULL;
    if (bytes >= MAPPED_FROM)
        pages = map_aligned(bytes);
    else if (posix_memalign(&pages, GB_CACHE_LINE, GB_MAX(bytes, 1)) == 0)
        memset(pages, 0, bytes);
    return account(pages, 0, bytes, err);
}

void *gb_pages_borrow(size_t bytes, gb_error *err)
{
    const bool enforced = gb_pages_enforce_limit(false);
    void *pages = gb_pages_alloc(bytes, err);
    gb_pages_enforce_limit(enforced);
    return pages;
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

/* The kernel takes its time over each page, so most of them go back in pieces, with pauses. */
static void discard_beyond(char *pages, size_t bytes, size_t kept)
{
    for (size_t at = round_up(kept, GB_HUGE_PAGE); at + 2 * (size_t)DISCARDED_AT_ONCE < bytes;
         at += DISCARDED_AT_ONCE) {
        gb_pages_discard(pages + at, DISCARDED_AT_ONCE);
        gb_pace(GB_PACE_WORK);
    }
}

void *gb_pages_resize(void *pages, size_t old_bytes, size_t bytes, gb_error *err)
{
    discard_beyond(pages, old_bytes, bytes);
    if (gb_pages_check(less(gb_pages_footprint(bytes), gb_pages_footprint(old_bytes)), err) !=
        GB_OK)
        return NULL;
    return account(move(pages, old_bytes, bytes), old_bytes, bytes, err);
}

void gb_pages_free(void *pages, size_t bytes)
{
    if (pages) {
        discard_beyond(pages, bytes, 0);
        granted -= gb_pages_footprint(bytes);
        release(pages, bytes);
    }
}

void gb_pages_discard(void *pages, size_t bytes)
{
    madvise(pages, bytes, MADV_DONTNEED);
}

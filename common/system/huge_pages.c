#include "common/system/huge_pages.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { HUGE_PAGE = 2 << 20 };

void *gb_malloc_huge(size_t bytes)
{
    void *block = NULL;
    if (bytes < HUGE_PAGE)
        return malloc(bytes);
    if (posix_memalign(&block, HUGE_PAGE, bytes) != 0)
        return NULL;
    madvise(block, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return block;
}

/* The call keeps contents as they are, so it is harmless on a range that was unmapped meanwhile. */
static void rejoin(uintptr_t from, uintptr_t to, const atomic_bool *stop)
{
    for (from += -from % HUGE_PAGE; from + HUGE_PAGE <= to && !*stop; from += HUGE_PAGE)
        madvise((void *)from, HUGE_PAGE, MADV_COLLAPSE); /* NOLINT(performance-no-int-to-ptr) */
}

static bool huge_pages_are_off(void)
{
    char setting[64] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");
    if (!file)
        return true;
    const bool off = !fgets(setting, sizeof setting, file) || strstr(setting, "[never]");
    fclose(file);
    return off;
}

void gb_rejoin_huge_pages(const atomic_bool *stop)
{
    FILE *mappings = huge_pages_are_off() ? NULL : fopen("/proc/self/smaps", "re");
    if (!mappings)
        return;
    uintptr_t from = 0, to = 0;
    for (char line[512], *rest; !*stop && fgets(line, sizeof line, mappings);) {
        const uintptr_t address = strtoumax(line, &rest, 16);
        if (*rest == '-') {
            from = address;
            to = strtoumax(rest + 1, NULL, 16);
        } else if (strstr(line, "VmFlags:") == line && strstr(line, " hg")) {
            rejoin(from, to, stop);
        }
    }
    fclose(mappings);
}

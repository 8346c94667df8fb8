#include "engine/memory/prefault.h"

#include "common/base/memory.h"
#include "common/base/pace.h"
#include "common/system/process.h"
#include "engine/memory/pages.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>

enum { WAIT_NS = 500 * 1000, NS_PER_SECOND = 1000 * 1000 * 1000 };

typedef struct {
    char *next, *end;
} huge_pages;

/* A write that changes nothing, even if a call on another row is writing there. MADV_POPULATE_WRITE
 * would hold a lock for which the other threads' mmap and munmap wait. */
static void *populate(void *argument)
{
    const huge_pages *pages = argument;
    for (char *page = pages->next; page < pages->end; page += GB_HUGE_PAGE)
        atomic_fetch_or((volatile atomic_char *)page, 0);
    return NULL;
}

static bool is_resident(char *page)
{
    unsigned char state;
    return mincore(page, 1, &state) != 0 || state & 1;
}

static bool ends_soon(pthread_t thread)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + WAIT_NS) / NS_PER_SECOND;
    until.tv_nsec = (until.tv_nsec + WAIT_NS) % NS_PER_SECOND;
    return pthread_timedjoin_np(thread, NULL, &until) != ETIMEDOUT;
}

void gb_prefault(void *block, size_t block_bytes, size_t offset, size_t bytes)
{
    /* Short writes come many to a page, so only the one at its start looks at it. */
    const size_t from = bytes < GB_HUGE_PAGE / 8 ? offset + GB_HUGE_PAGE - 1 : offset;
    const size_t first = from / GB_HUGE_PAGE * GB_HUGE_PAGE;
    const size_t end = GB_MIN(offset + bytes, block_bytes / GB_HUGE_PAGE * GB_HUGE_PAGE);
    if (first >= end || !gb_can_pause())
        return;
    huge_pages pages = {(char *)block + first, (char *)block + end};
    for (; pages.next < pages.end && is_resident(pages.next); pages.next += GB_HUGE_PAGE)
        gb_pace(GB_PACE_WORK);
    pthread_t thread;
    gb_error ignored;
    if (pages.next < pages.end && gb_thread_start(&thread, populate, &pages, &ignored) == GB_OK)
        while (!ends_soon(thread))
            gb_pace(GB_PACE_WORK);
}

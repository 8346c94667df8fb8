#include "common/base/pace.h"

#include "common/base/clock.h"
#include "common/base/memory.h"

#include <string.h>

static _Thread_local gb_pacer *current;

gb_pacer *gb_pace_with(gb_pacer *pacer)
{
    gb_pacer *before = current;
    current = pacer;
    return before;
}

bool gb_can_pause(void)
{
    return current != NULL;
}

void gb_pace(size_t work)
{
    gb_pacer *pacer = current;
    if (!pacer || (pacer->work += work) < GB_PACE_WORK)
        return;
    pacer->work = 0;
    if (gb_now_seconds() >= pacer->due)
        pacer->pause(pacer);
}

void gb_pace_whole(bool whole)
{
    if (current)
        current->whole = whole;
}

void gb_copy_paced(void *to, const void *from, size_t bytes)
{
    enum { BYTES_AT_ONCE = 1 << 20 };
    for (size_t at = 0; at < bytes; at += BYTES_AT_ONCE) {
        const size_t some = GB_MIN(BYTES_AT_ONCE, bytes - at);
        gb_pace(some / sizeof(float) + GB_PACE_LOOKUP);
        memcpy((char *)to + at, (const char *)from + at, some);
    }
}

#include "common/storage/bookmarks.h"

#include "common/base/memory.h"

#include <stdlib.h>

enum { RECORDS_APART = 16384 };

static const gb_bookmark *mark_at(const gb_bookmarks *bookmarks, size_t index)
{
    return bookmarks->marks.items[index];
}

void gb_bookmarks_offer(gb_bookmarks *bookmarks, gb_bookmark mark)
{
    const size_t count = bookmarks->marks.count;
    const gb_bookmark *last = count ? mark_at(bookmarks, count - 1) : NULL;
    if (last && last->base == mark.base && mark.records - last->records < RECORDS_APART)
        return;
    gb_bookmark *kept = gb_alloc(1, sizeof *kept);
    *kept = mark;
    gb_list_append(&bookmarks->marks, kept);
}

void gb_bookmarks_forget(gb_bookmarks *bookmarks, uint64_t base)
{
    while (bookmarks->marks.count && mark_at(bookmarks, 0)->base < base)
        free(gb_list_remove_at(&bookmarks->marks, 0));
}

void gb_bookmarks_release(gb_bookmarks *bookmarks)
{
    gb_list_clear(&bookmarks->marks, free);
}

const gb_bookmark *gb_bookmarks_near(const gb_bookmarks *bookmarks, uint64_t records)
{
    for (size_t i = bookmarks->marks.count; i-- > 0;)
        if (mark_at(bookmarks, i)->records <= records)
            return mark_at(bookmarks, i);
    return NULL;
}

bool gb_bookmarks_segment(const gb_bookmarks *bookmarks, uint64_t position, uint64_t *base,
                          uint64_t *next)
{
    for (size_t i = bookmarks->marks.count; i-- > 0;) {
        *base = mark_at(bookmarks, i)->base;
        if (*base <= position)
            return true;
        *next = *base;
    }
    return false;
}

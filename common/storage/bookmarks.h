/* Where in the journal's files some of its records begin, so that any can be found from nearby. */
#pragma once

#include "common/base/list.h"

typedef struct {
    uint64_t records;  /* before it */
    uint64_t position; /* of the next record, or of the end of the segment */
    uint64_t base;     /* of that segment */
} gb_bookmark;

/* All zeros is none. */
typedef struct {
    gb_list marks; /* in the journal's order */
} gb_bookmarks;

/* Keeps it if it is the first of a segment, or far from the last. */
void gb_bookmarks_offer(gb_bookmarks *bookmarks, gb_bookmark mark);

/* Forgets those of the segments before `base`. */
void gb_bookmarks_forget(gb_bookmarks *bookmarks, uint64_t base);
void gb_bookmarks_release(gb_bookmarks *bookmarks);

/* The last one with at most that many records before it, or NULL. */
const gb_bookmark *gb_bookmarks_near(const gb_bookmarks *bookmarks, uint64_t records);

/* Finds the segment that has a position. `*next` is left alone if that is the last one. */
bool gb_bookmarks_segment(const gb_bookmarks *bookmarks, uint64_t position, uint64_t *base,
                          uint64_t *next);

/* Lets a long computation pause, so that its thread can do other things in between.
 *
 * A loop reports its work with gb_pace, which does nothing unless the thread has a pacer. Only the
 * server loop sets one (common/server/long_calls.h), and keeps other calls away from the objects
 * that the paused one uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The work between two looks at the clock. One unit is about a float that is read and written. */
enum { GB_PACE_WORK = 1 << 14, GB_PACE_LOOKUP = 16 };

typedef struct gb_pacer {
    void (*pause)(struct gb_pacer *pacer); /* returns when the work may go on */
    double due;                            /* by gb_now_seconds */
    size_t work;
    bool whole;
} gb_pacer;

/* Returns the one before. Either may be NULL. */
gb_pacer *gb_pace_with(gb_pacer *pacer);

bool gb_can_pause(void);

/* May pause. */
void gb_pace(size_t work);

/* Says whether pauses from now on leave the objects whole, as before the change or as after it, so
 * that others may read them. */
void gb_pace_whole(bool whole);

/* memcpy with pauses. */
void gb_copy_paced(void *to, const void *from, size_t bytes);

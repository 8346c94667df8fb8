/* How long copies wait for each other.
 *
 * A primary serves only while every follower in sync has answered something that it sent less than
 * a lease ago. A follower takes over only after it has heard nothing for longer than that. So two
 * copies never serve at once, as long as their clocks run at about the same rate. */
#pragma once

#include <stdint.h>

enum {
    GB_HEARTBEAT_MS = 200,
    GB_LEASE_MS = 1500,
    GB_TAKEOVER_MS = 2000,
    /* The most that one turn of the loop adds to the time that a process has been awake. */
    GB_LONGEST_TURN_MS = 200,
};

typedef struct {
    int64_t now_ms;
    /* Silence is measured by this, so that a process whose clock has jumped, or that was itself
     * held up, does not blame the others. It starts well above 0, which can then mean never. */
    int64_t awake_ms;
} gb_time;

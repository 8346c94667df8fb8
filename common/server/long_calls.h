/* Runs long calls in slices, between which the loop serves others, and keeps back the calls that
 * must not run beside them.
 *
 * A long call runs on a fiber, and pauses in gb_pace. A change is **accepted** once it is in the
 * journal for good and has used up its number, which is at its first pause there. Changes that
 * conflict run in the order of their acceptance, and others commute, so a replay of the journal
 * from one record to the next gives the same state. */
#pragma once

#include "common/base/list.h"
#include "common/base/pace.h"
#include "common/server/outbox.h"
#include "common/system/fiber.h"

typedef struct {
    gb_pacer pacer; /* first, so that a pointer to it leads to the rest */

    /* What its owner fills in. */
    gb_msg *request;
    gb_uses uses;
    gb_sequencing sequencing;
    gb_route route;
    bool is_long, is_change;
    bool replayed; /* it has no route, and may have been acknowledged elsewhere */

    struct gb_long_calls *calls;
    uint64_t accepted; /* which change it was to be, from 1; else 0 */
    gb_fiber *fiber;   /* while it is under way */
    bool limited;      /* what the service's memory limit is for it */
    double seconds;    /* that it has run for before this slice */
    double resumed;
    size_t bytes;
    size_t reply_bytes; /* that it has so far, which its owner notes at each pause */
} gb_long_call;

typedef struct {
    /* Does all of a call that is left to do, and answers it. */
    void (*run)(gb_long_call *call);
    /* Only has a change journaled and accepted. Returns false if it is finished instead. */
    bool (*queue)(gb_long_call *call);
    /* Comes before each pause. */
    void (*pausing)(gb_long_call *call);
    void (*destroy)(gb_long_call *call);
} gb_long_call_steps;

/* Zeros, but for the first three. */
typedef struct gb_long_calls {
    const gb_long_call_steps *steps;
    gb_outbox *out;
    bool (*limit_memory)(bool enforced); /* or NULL */

    gb_list all; /* by arrival */
    size_t bytes, under_way;
    uint64_t accepted;
    size_t next_slice, next_look;
    bool looks;     /* for waiting calls that can start */
    gb_uses wanted; /* by requests of the service's own, which long calls leave the way free for */
    gb_fiber *spare;
} gb_long_calls;

/* Takes the call, and starts it unless it has to wait. It may be finished on return. Without room
 * for it to wait, it returns false and the call is destroyed. One that is replayed always has. */
bool gb_long_calls_add(gb_long_calls *calls, gb_long_call *call);

/* Whether a request of the service's own that uses these, which it takes, can run at once. If not,
 * they are `wanted`, until the second function begins the next pass over those requests. */
bool gb_long_calls_admit(gb_long_calls *calls, gb_uses uses);
void gb_long_calls_forget_wanted(gb_long_calls *calls);

void gb_long_call_accept(gb_long_call *call);
/* How long it has run for in all. */
double gb_long_call_seconds(const gb_long_call *call);

/* Gives one call a slice, and starts those whose wait is over. Call it while there are any. */
void gb_long_calls_advance(gb_long_calls *calls);

/* Whether so many wait that no more should come. */
bool gb_long_calls_are_many(const gb_long_calls *calls);

/* Forgets the calls that have not begun and were not accepted, and runs the others to their end. */
void gb_long_calls_finish(gb_long_calls *calls);

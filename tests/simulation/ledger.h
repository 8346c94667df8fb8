/* The plain model: which changes of an object a read must show, may show and must not show.
 *
 * An object has ITEMS keys or columns, each with LANES numbers. Every change adds a power of 4 of
 * its own to one lane of some items. So the digits of what a read returns tell exactly which
 * changes it has seen, and how many times each was applied. Reads of several items need not be
 * atomic. */
#pragma once

#include "tests/simulation/run.h"

enum { ITEMS = 12, LANES = 8, DIGITS = 12 /* as many as a float32 holds */ };
enum { EVERY_ITEM = (1 << ITEMS) - 1 };

/* Orders all that clients do. 0 is never. */
typedef uint64_t moment;
moment next_moment(void);

typedef struct {
    const char *client;
    unsigned items; /* a bit for each */
    int lane;
    double amount;
    bool waived; /* it did not wait for the disk */
    bool acknowledged, given_up, may_vanish;
    sim_time began;
    /* For each item, since when reads must show it, and since when it can no longer be applied. */
    moment shown[ITEMS], fenced[ITEMS];
    moment missed[ITEMS]; /* since when reads must not show it */
} change;

typedef struct {
    const char *name;
    change changes[LANES * DIGITS];
    int change_count;
} ledger;

/* NULL if the object is full. */
change *ledger_begin(ledger *book, const char *client, unsigned items, bool waived);
/* Without an acknowledgement, it may be applied to any of its items, or none. */
void ledger_end(ledger *book, change *made, bool acknowledged);

/* The waived changes so far may have been lost with the power. */
void ledger_excuse_waived(ledger *book);

typedef struct {
    const char *client;
    moment began;
    bool waived; /* it may see what a power loss undoes */
} reading;

void ledger_check(ledger *book, reading read, int item, const double lanes[LANES]);
/* For a count of all changes, such as a table's step. */
void ledger_check_count(const ledger *book, uint64_t counted);

#include "tests/simulation/ledger.h"

#include <inttypes.h>
#include <math.h>

moment next_moment(void)
{
    static moment last;
    return ++last;
}

change *ledger_begin(ledger *book, const char *client, unsigned items, bool waived)
{
    if (book->change_count == GB_COUNT(book->changes))
        return NULL;
    const int number = book->change_count++;
    book->changes[number] = (change){
        client, items, number % LANES, ldexp(1, number / LANES * 2), waived, .began = sim_now};
    trace(client, "begins change %d of %s, to items %03x", number, book->name, items);
    return &book->changes[number];
}

static void note_once(moment *since)
{
    *since = *since ? *since : next_moment();
}

void ledger_end(ledger *book, change *made, bool acknowledged)
{
    trace(made->client, "change %d of %s is %s", (int)(made - book->changes), book->name,
          acknowledged ? "acknowledged" : "given up");
    count("changes", acknowledged ? "acknowledged" : "given up, with an unknown outcome");
    made->acknowledged = acknowledged;
    made->given_up = !acknowledged;
    for (int item = 0; acknowledged && item < ITEMS; item++) {
        if (!(made->items >> item & 1))
            continue;
        note_once(&made->shown[item]);
        /* A change that was given up is never applied after a later one of its client. */
        for (change *earlier = book->changes; earlier < made; earlier++)
            if (earlier->given_up && earlier->client == made->client && !made->waived)
                note_once(&earlier->fenced[item]);
    }
}

void ledger_excuse_waived(ledger *book)
{
    for (int i = 0; i < book->change_count; i++)
        book->changes[i].may_vanish |= book->changes[i].waived;
}

static bool was_before(moment since, reading read)
{
    return since && since < read.began;
}

static _Noreturn void complain(const char *promise, const ledger *book, reading read, int item,
                               const change *made, const char *how)
{
    violation(promise, "%s read item %d of %s %s change %d, which %s began at %.6f s", read.client,
              item, book->name, how, (int)(made - book->changes), made->client,
              (double)made->began / SECONDS);
}

static void check_change(const ledger *book, reading read, int item, change *made, unsigned times)
{
    if (times && !(made->items >> item & 1))
        complain("invented", book, read, item, made, "with a stray part of");
    if (times > 1)
        complain("doubled", book, read, item, made, "with more than one");
    if (made->may_vanish)
        return;
    if (!times && was_before(made->shown[item], read))
        complain(made->acknowledged ? "lost or stale" : "undone", book, read, item, made,
                 made->acknowledged ? "without the acknowledged" : "without the once seen");
    if (times && was_before(made->missed[item], read))
        complain("reordered", book, read, item, made, "with the long abandoned");
    if (times && !read.waived)
        note_once(&made->shown[item]);
    if (!times && was_before(made->fenced[item], read))
        note_once(&made->missed[item]);
}

void ledger_check(ledger *book, reading read, int item, const double lanes[LANES])
{
    for (int lane = 0; lane < LANES; lane++) {
        const bool whole = lanes[lane] >= 0 && lanes[lane] < 0x1p62 && fmod(lanes[lane], 1) == 0;
        uint64_t digits = whole ? (uint64_t)lanes[lane] : 0;
        for (int number = lane; whole && number < book->change_count; number += LANES, digits /= 4)
            check_change(book, read, item, &book->changes[number], digits % 4);
        if (digits || !whole)
            violation("invented", "%s read %g in lane %d of item %d of %s", read.client,
                      lanes[lane], lane, item, book->name);
    }
}

void ledger_check_count(const ledger *book, uint64_t counted)
{
    uint64_t least = 0;
    for (int i = 0; i < book->change_count; i++)
        least += book->changes[i].acknowledged && !book->changes[i].may_vanish;
    if (counted < least || counted > (uint64_t)book->change_count)
        violation(counted < least ? "lost or stale" : "doubled",
                  "%s counts %" PRIu64 " steps, and not %" PRIu64 " to %d", book->name, counted,
                  least, book->change_count);
}

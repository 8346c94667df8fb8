#include "common/server/long_calls.h"

#include "common/base/clock.h"
#include "common/system/capacity.h"
#include "protocol/reader.h"

#define SLICE_SECONDS 0.002
#define LASTING_SECONDS 0.05

enum { MOST_UNDER_WAY = 32, MEMORY_FOR_EACH = 128 << 20, MOST_WAITING = 2048 };

/* A fiber's stack counts against a limit on the size of the process, used or not. */
static bool has_no_fiber_left(const gb_long_calls *calls)
{
    const uint64_t most = GB_MAX(2, gb_service_capacity()->memory / MEMORY_FOR_EACH);
    return calls->under_way >= GB_MIN(most, MOST_UNDER_WAY);
}

static gb_long_call *call_at(const gb_long_calls *calls, size_t index)
{
    return calls->all.items[index];
}

static bool has_begun(const gb_long_call *call)
{
    return call->fiber || call->accepted;
}

static bool share_connection(const gb_long_call *a, const gb_long_call *b)
{
    return !a->replayed && !b->replayed && gb_route_equal(&a->route, &b->route);
}

static bool follows_in_session(const gb_long_call *call, const gb_long_call *change)
{
    const gb_sequencing own = call->sequencing, other = change->sequencing;
    return other.seq && own.session == other.session && GB_MAX(own.seq, own.after) >= other.seq;
}

/* A short read may see a change's objects as they were before it, since nobody has been told of the
 * change yet, unless its own client has put the read after it. One that uses all objects asks what
 * the service has applied. */
static bool reads_past(const gb_long_call *call, const gb_long_call *change)
{
    return !call->is_long && !call->is_change && change->pacer.whole && !change->replayed &&
           !share_connection(call, change) && !follows_in_session(call, change) &&
           !gb_uses_all(&call->uses);
}

static bool is_new_to_its_session(const gb_long_call *call)
{
    return call->sequencing.seq >
           gb_sessions_last(call->calls->out->sessions, call->sequencing.session);
}

/* Of a change that is in the journal. */
static bool is_blocked(const gb_long_calls *calls, const gb_long_call *call)
{
    const uint64_t place = call->accepted ? call->accepted : UINT64_MAX;
    bool earlier = true;
    for (size_t i = 0; i < calls->all.count; i++) {
        const gb_long_call *other = call_at(calls, i);
        earlier &= other != call;
        const bool precedes = other->fiber || (other->accepted ? other->accepted < place
                                                               : earlier && !other->is_change &&
                                                                     share_connection(call, other));
        if (precedes && gb_uses_conflict(&call->uses, &other->uses))
            return true;
    }
    return has_no_fiber_left(calls);
}

typedef enum { RUNS, MAY_QUEUE, WAITS } verdict;

/* Which waiting calls a long one lets go first, so that long calls can't keep them out for ever. */
typedef enum { YIELDS_TO_NONE, YIELDS_TO_NARROW, YIELDS_TO_ALL } yielding;

static yielding yielding_of(const gb_long_calls *calls, const gb_long_call *call)
{
    yielding result = call->is_long ? YIELDS_TO_ALL : YIELDS_TO_NONE;
    for (size_t i = 0; result != YIELDS_TO_NONE && i < calls->all.count; i++) {
        const gb_long_call *other = call_at(calls, i);
        if (other->accepted && !other->fiber) /* it may wait for this one, and close a circle */
            result = YIELDS_TO_NONE;
        else if (other->seconds > LASTING_SECONDS) /* one that uses all objects must wait anyway */
            result = YIELDS_TO_NARROW;
    }
    return result;
}

static bool yields(yielding how, const gb_long_call *call, const gb_uses *waiting)
{
    return how >= (gb_uses_all(waiting) ? YIELDS_TO_ALL : YIELDS_TO_NARROW) &&
           gb_uses_conflict(&call->uses, waiting);
}

/* Of a call that came before. */
static verdict judge_order(const gb_long_call *call, const gb_long_call *other, yielding how)
{
    const bool same_client = share_connection(call, other);
    /* Without an id, only its place tells a reply from others. */
    if (same_client && !gb_has(gb_root(call->request), "id"))
        return WAITS;
    if (same_client && call->is_change && other->uses.keeps_place)
        return WAITS;
    if (follows_in_session(call, other) && is_new_to_its_session(other))
        return WAITS;
    return !has_begun(other) && yields(same_client ? YIELDS_TO_ALL : how, call, &other->uses)
               ? MAY_QUEUE
               : RUNS;
}

/* Replies that are still being made count against no connection. */
static bool hold_many_replies(const gb_long_calls *calls)
{
    size_t bytes = 0;
    for (size_t i = 0; i < calls->all.count; i++)
        bytes += call_at(calls, i)->reply_bytes;
    return bytes >= gb_service_capacity()->reply_bytes / 8;
}

static verdict judge(const gb_long_calls *calls, const gb_long_call *call)
{
    if (call->is_long && !call->is_change && hold_many_replies(calls))
        return WAITS;
    const yielding how = yielding_of(calls, call);
    verdict result = RUNS;
    if ((call->is_long && has_no_fiber_left(calls)) || yields(how, call, &calls->wanted))
        result = MAY_QUEUE;
    bool earlier = true;
    for (size_t i = 0; result != WAITS && i < calls->all.count; i++) {
        const gb_long_call *other = call_at(calls, i);
        earlier &= other != call;
        const verdict by_order = earlier ? judge_order(call, other, how) : RUNS;
        result = GB_MAX(result, by_order);
        const bool holds = other->fiber || (other->accepted && (earlier || call->is_change));
        if (holds && !reads_past(call, other) && gb_uses_conflict(&call->uses, &other->uses))
            /* One that is yet to be journaled must get there first. */
            result = other->is_change && !other->accepted ? WAITS : GB_MAX(result, MAY_QUEUE);
    }
    return result;
}

static void remove_call(gb_long_calls *calls, gb_long_call *call)
{
    gb_list_remove(&calls->all, call);
    calls->bytes -= call->bytes;
    calls->out->unfinished_changes -= call->accepted != 0;
    gb_uses_release(&call->uses);
    calls->steps->destroy(call);
}

static void look_again(gb_long_calls *calls)
{
    calls->looks = true;
    calls->next_look = 0;
}

void gb_long_call_accept(gb_long_call *call)
{
    call->accepted = ++call->calls->accepted;
    call->calls->out->unfinished_changes++;
    look_again(call->calls);
}

double gb_long_call_seconds(const gb_long_call *call)
{
    return call->seconds + gb_now_seconds() - call->resumed;
}

static void pause_call(gb_pacer *pacer)
{
    gb_long_call *call = (gb_long_call *)pacer;
    call->calls->steps->pausing(call);
    gb_fiber_yield(call->fiber);
}

static void run_on_fiber(void *context)
{
    gb_long_call *call = context;
    call->calls->steps->run(call);
}

static bool limit_memory(const gb_long_calls *calls, bool enforced)
{
    return calls->limit_memory && calls->limit_memory(enforced);
}

static void give_slice(gb_long_calls *calls, gb_long_call *call, bool is_first)
{
    const bool limited = limit_memory(calls, call->limited);
    if (is_first && !call->accepted)
        limit_memory(calls, limited);
    call->resumed = gb_now_seconds();
    call->pacer.due = call->resumed + SLICE_SECONDS;
    gb_pace_with(&call->pacer);
    const bool done =
        is_first ? gb_fiber_run(call->fiber, run_on_fiber, call) : gb_fiber_resume(call->fiber);
    gb_pace_with(NULL);
    call->limited = limit_memory(calls, limited);
    if (!done) {
        call->seconds = gb_long_call_seconds(call);
        return;
    }
    gb_fiber_destroy(&calls->spare);
    calls->spare = GB_MOVE(call->fiber);
    calls->under_way--;
    remove_call(calls, call);
    if (!is_first)
        look_again(calls);
}

static void start(gb_long_calls *calls, gb_long_call *call)
{
    if (call->is_long || call->accepted)
        call->fiber = calls->spare ? GB_MOVE(calls->spare) : gb_fiber_new();
    if (call->fiber) {
        calls->under_way++;
        call->pacer.pause = pause_call;
        give_slice(calls, call, true);
        return;
    }
    call->resumed = gb_now_seconds();
    calls->steps->run(call);
    remove_call(calls, call);
}

/* Returns whether it is still there, and waits. */
static bool try_to_start(gb_long_calls *calls, gb_long_call *call)
{
    const bool journaled = call->accepted || call->replayed;
    const verdict result = !journaled ? judge(calls, call) : is_blocked(calls, call) ? WAITS : RUNS;
    if (result == RUNS) {
        start(calls, call);
        return false;
    }
    const bool queues = call->replayed || (result == MAY_QUEUE && call->uses.may_queue &&
                                           is_new_to_its_session(call));
    if (call->accepted || !queues || calls->steps->queue(call))
        return true;
    remove_call(calls, call);
    return false;
}

bool gb_long_calls_are_many(const gb_long_calls *calls)
{
    return calls->all.count > MOST_WAITING ||
           (calls->all.count > 2 && calls->bytes > gb_service_capacity()->relayed_bytes);
}

bool gb_long_calls_add(gb_long_calls *calls, gb_long_call *call)
{
    call->calls = calls;
    call->pacer.whole = true;
    const gb_extent extent = gb_msg_extent(call->request);
    call->bytes = extent.bytes + extent.values * sizeof(msgpack_object);
    calls->bytes += call->bytes;
    gb_list_append(&calls->all, call);
    if (!try_to_start(calls, call) || call->accepted || !gb_long_calls_are_many(calls))
        return true;
    remove_call(calls, call);
    return false;
}

bool gb_long_calls_admit(gb_long_calls *calls, gb_uses uses)
{
    bool waits = gb_uses_conflict(&uses, &calls->wanted);
    for (size_t i = 0; !waits && i < calls->all.count; i++)
        waits = has_begun(call_at(calls, i)) && gb_uses_conflict(&uses, &call_at(calls, i)->uses);
    for (size_t i = 0; waits && i < uses.count; i++)
        gb_uses_add(&calls->wanted, uses.items[i]);
    if (!waits && uses.count)
        look_again(calls);
    gb_uses_release(&uses);
    return !waits;
}

void gb_long_calls_forget_wanted(gb_long_calls *calls)
{
    if (calls->wanted.count)
        gb_uses_release(&calls->wanted);
}

/* It goes on where it left off, unless a call has ended since that had begun earlier. Starting a
 * call can free only those after it. */
static void start_waiting(gb_long_calls *calls)
{
    const double due = gb_now_seconds() + SLICE_SECONDS;
    while (calls->next_look < calls->all.count) {
        gb_long_call *call = call_at(calls, calls->next_look);
        const size_t index = calls->next_look, count = calls->all.count;
        const bool was_accepted = call->accepted;
        const bool stays = call->fiber || try_to_start(calls, call) || calls->all.count == count;
        if (!stays && was_accepted)
            look_again(calls);
        else if (calls->next_look == index)
            calls->next_look += stays;
        if (gb_now_seconds() >= due)
            return;
    }
    calls->looks = false;
}

void gb_long_calls_advance(gb_long_calls *calls)
{
    if (!calls->looks && !calls->under_way)
        look_again(calls);
    if (calls->looks)
        start_waiting(calls);
    for (size_t tried = 0; calls->under_way && tried < calls->all.count; tried++) {
        gb_long_call *call = call_at(calls, calls->next_slice++ % calls->all.count);
        if (call->fiber) {
            give_slice(calls, call, false);
            return;
        }
    }
}

void gb_long_calls_finish(gb_long_calls *calls)
{
    for (size_t i = calls->all.count; i-- > 0;)
        if (!has_begun(call_at(calls, i)))
            remove_call(calls, call_at(calls, i));
    gb_uses_release(&calls->wanted);
    look_again(calls);
    while (calls->all.count)
        gb_long_calls_advance(calls);
    gb_list_clear(&calls->all, NULL);
    gb_fiber_destroy(&calls->spare);
}

bool gb_outbox_is_changing(const gb_outbox *out)
{
    return out->unfinished_changes > 0;
}

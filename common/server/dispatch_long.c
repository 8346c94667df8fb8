/* The path of requests and records through long_calls.h. */
#include "common/server/dispatch.h"

#include "common/base/clock.h"
#include "common/server/dispatch_private.h"
#include "protocol/reader.h"

#include <stdlib.h>

typedef struct {
    gb_long_call call; /* first, so that a pointer to it leads to the rest */
    gb_job work;
    gb_access access;
} scheduled;

/* The room for replies may have gone while the call waited. */
static gb_status serve(scheduled *taken, gb_error *err)
{
    const gb_dispatcher *dispatcher = taken->work.dispatcher;
    GB_TRY(dispatcher->check_room(dispatcher->context, &taken->call.route, err));
    return gb_job_serve(&taken->work, taken->access, err);
}

static void run(gb_long_call *call)
{
    gb_job *work = &((scheduled *)call)->work;
    work->call.now_ms = gb_now_ms();
    gb_error err;
    if (!call->replayed) {
        const gb_status status =
            call->accepted ? gb_job_apply(work, &err) : serve((scheduled *)call, &err);
        gb_job_answer(work, &call->route, status, &err);
    } else if (gb_job_replay(work, &err) != GB_OK) {
        gb_explain(&err, "can't replay a record from the primary");
        gb_outbox_abandon(work->dispatcher->out, &err);
    }
}

static bool queue(gb_long_call *call)
{
    gb_job *work = &((scheduled *)call)->work;
    if (call->replayed) {
        gb_job_accept(work);
        return true;
    }
    gb_error err;
    work->call.now_ms = gb_now_ms();
    work->only_queues = true;
    const gb_status status = gb_job_serve(work, ((scheduled *)call)->access, &err);
    if (!call->accepted)
        gb_job_answer(work, &call->route, status, &err);
    return call->accepted != 0;
}

static void pausing(gb_long_call *call)
{
    gb_job *work = &((scheduled *)call)->work;
    if (work->journaled && !call->accepted)
        gb_job_accept(work);
    call->reply_bytes = work->reply ? gb_msg_payload_bytes(work->reply) : 0;
}

static void destroy(gb_long_call *call)
{
    gb_job_end(&((scheduled *)call)->work);
    gb_msg_destroy(&call->request);
    free(call);
}

void gb_dispatch_allow_pauses(gb_dispatcher *dispatcher)
{
    static const gb_long_call_steps steps = {run, queue, pausing, destroy};
    if (dispatcher->service->describe_uses)
        dispatcher->long_calls =
            (gb_long_calls){&steps, dispatcher->out, dispatcher->service->limit_memory};
}

static bool is_services(const gb_job *work)
{
    return work->op && work->state == work->dispatcher->state;
}

static bool is_long(const gb_job *work)
{
    return is_services(work) && work->op->flags & GB_OP_MAY_BE_LONG &&
           work->dispatcher->service->is_long(work->state, &work->call);
}

static gb_uses uses_of(const gb_job *work, bool changes)
{
    gb_uses uses = {0};
    if (is_services(work))
        work->dispatcher->service->describe_uses(work->state, &work->call, changes, &uses);
    return uses;
}

/* Returns NULL if it can simply be run. */
static scheduled *take(gb_job *work)
{
    const gb_long_calls *calls = &work->dispatcher->long_calls;
    const bool takes_long = calls->steps && is_long(work);
    if (!takes_long && !calls->all.count)
        return NULL;
    scheduled *taken = gb_alloc(1, sizeof *taken);
    const bool changes = work->journaled || (work->op && gb_job_is_change(work));
    taken->call = (gb_long_call){.request = gb_msg_share(work->request),
                                 .uses = uses_of(work, changes),
                                 .is_long = takes_long,
                                 .is_change = changes};
    gb_error ignored; /* until it is served */
    if (gb_sequencing_read(work->call.request, &taken->call.sequencing, &ignored) != GB_OK)
        taken->call.sequencing = (gb_sequencing){0};
    taken->work = *work;
    taken->work.long_call = &taken->call;
    work->reply = NULL;
    return taken;
}

bool gb_job_schedule(gb_job *work, const gb_route *route, gb_access access)
{
    scheduled *taken = take(work);
    if (!taken)
        return false;
    taken->call.route = *route;
    taken->access = access;
    gb_error err;
    if (!gb_long_calls_add(&work->dispatcher->long_calls, &taken->call))
        gb_job_answer(work, route,
                      gb_fail(&err, GB_UNAVAILABLE, "many requests are waiting for a long call"),
                      &err);
    return true;
}

bool gb_job_schedule_replay(gb_job *work)
{
    scheduled *taken = gb_outbox_is_following(work->dispatcher->out) ? take(work) : NULL;
    if (!taken)
        return false;
    taken->call.replayed = true;
    gb_long_calls *calls = &work->dispatcher->long_calls;
    gb_long_calls_add(calls, &taken->call);
    while (gb_long_calls_are_many(calls))
        gb_long_calls_advance(calls);
    return true;
}

bool gb_job_has_way(gb_job *work)
{
    gb_long_calls *calls = &work->dispatcher->long_calls;
    return !calls->all.count || gb_long_calls_admit(calls, uses_of(work, true));
}

void gb_dispatch_list_long_calls(const gb_dispatcher *dispatcher, const gb_route *route,
                                 gb_node list)
{
    for (size_t i = 0; i < dispatcher->long_calls.all.count; i++) {
        const gb_long_call *call = dispatcher->long_calls.all.items[i];
        const gb_node id = gb_field(gb_root(call->request), "id");
        if (!call->replayed && gb_route_equal(&call->route, route) && gb_is_request_id(id) &&
            !gb_field_is_str(gb_root(call->request), "op", "hello"))
            gb_put_copy(list, NULL, id);
    }
}

bool gb_dispatch_is_busy(const gb_dispatcher *dispatcher)
{
    return dispatcher->long_calls.all.count > 0;
}

void gb_dispatch_advance(gb_dispatcher *dispatcher)
{
    if (gb_dispatch_is_busy(dispatcher))
        gb_long_calls_advance(&dispatcher->long_calls);
}

void gb_dispatch_finish(gb_dispatcher *dispatcher)
{
    const bool closed = dispatcher->closed;
    dispatcher->closed = true;
    gb_long_calls_finish(&dispatcher->long_calls);
    dispatcher->closed = closed;
}

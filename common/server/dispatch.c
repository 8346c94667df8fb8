#include "common/server/dispatch.h"

#include "common/base/clock.h"
#include "common/server/dispatch_private.h"
#include "common/system/log.h"
#include "protocol/constants.h"
#include "protocol/reader.h"

#include <inttypes.h>

/* The kinds of journal record. Their numbers are stored. */
enum {
    RECORD_LEGACY_REQUEST = 1, /* as 1.0.0 wrote them */
    RECORD_REFUSAL = 2, /* a reply with an error, and the numbers of the request that got it */
    RECORD_READ = 3,    /* only the numbers of a request that changed nothing */
    RECORD_REQUEST = 4,
};

_Static_assert(RECORD_REQUEST < GB_RECORD_EPOCH, "the store has kinds of its own");

enum { MOST_CLOSED_AT_ONCE = 500 };

static gb_status hello(void *context, gb_call *call, gb_error *err)
{
    (void)err;
    const gb_dispatcher *dispatcher = context;
    gb_put_str(call->reply, "role", dispatcher->service->role);
    gb_put_str(call->reply, "release", GB_VERSION);
    gb_put_u64(call->reply, "min_version", GB_PROTOCOL_VERSION);
    gb_put_u64(call->reply, "max_version", GB_PROTOCOL_VERSION);
    const gb_node limits = gb_put_map(call->reply, "limits");
    gb_put_u64(limits, "message_bytes", GB_MAX_MESSAGE_BYTES);
    gb_put_u64(limits, "value_bytes", GB_MAX_VALUE_BYTES);
    gb_put_u64(limits, "frames", GB_MAX_FRAMES);
    gb_put_u64(limits, "header_values", GB_MAX_HEADER_VALUES);
    gb_put_u64(limits, "map_fields", GB_MAX_FIELDS);
    gb_put_u64(limits, "nesting", GB_MAX_NESTING);
    gb_put_u64(limits, "name_bytes", GB_MAX_NAME_BYTES);
    gb_put_u64(limits, "objects", GB_MAX_OBJECTS);
    gb_put_u64(limits, "sessions", GB_MAX_SESSIONS);
    gb_put_u64(limits, "unacknowledged", GB_MAX_UNACKNOWLEDGED);
    dispatcher->service->hello(dispatcher->state, call->reply);
    gb_outbox_describe_copy(dispatcher->out, call->reply);
    return GB_OK;
}

void gb_dispatch_hello(gb_dispatcher *dispatcher, gb_node reply)
{
    hello(dispatcher, &(gb_call){.reply = reply}, NULL);
}

static gb_status open_session(void *context, gb_call *call, gb_error *err)
{
    uint64_t id;
    GB_TRY(gb_sessions_open(((gb_dispatcher *)context)->out->sessions, &id, err));
    gb_put_u64(call->reply, "session", id);
    return GB_OK;
}

static gb_status close_session(void *context, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t id = gb_need_u64(&in, "session", 1, UINT64_MAX);
    GB_TRY(in.status);
    gb_sessions_close(((gb_dispatcher *)context)->out->sessions, id);
    return GB_OK;
}

static gb_status read_view(void *context, gb_call *call, gb_error *err)
{
    return gb_state_views_read(&((gb_dispatcher *)context)->out->views, call, err);
}

static gb_status close_view(void *context, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t id = gb_need_u64(&in, "view", 1, UINT64_MAX);
    GB_TRY(in.status);
    gb_state_views_close(&((gb_dispatcher *)context)->out->views, id);
    return GB_OK;
}

/* A request that waives the wait only starts the sync, and a later one learns how far it got. */
static gb_status sync_journal(void *context, gb_call *call, gb_error *err)
{
    (void)err;
    gb_outbox *out = ((gb_dispatcher *)context)->out;
    const bool waits = !gb_outbox_waives_sync(out, call->request);
    if (waits)
        gb_outbox_require_sync(out);
    out->sync_wanted = out->store ? gb_store_end(out->store) : 0;
    gb_put_u64(call->reply, "position", out->sync_wanted);
    gb_put_u64(call->reply, "synced", waits ? out->sync_wanted : gb_outbox_progress(out).synced);
    return GB_OK;
}

static const gb_op own_ops[] = {
    {"hello", hello, GB_OP_READS},
    {"open_session", open_session, GB_OP_CHANGES | GB_OP_URGENT},
    {"close_session", close_session, GB_OP_CHANGES | GB_OP_URGENT},
    /* The pieces of this service's file of a checkpoint; see views.h. */
    {"read_view", read_view},
    {"close_view", close_view},
    /* The `position` at which the journal ends, and how far it is `synced`. */
    {"sync", sync_journal},
    {0},
};

static gb_job job_for(gb_dispatcher *dispatcher, gb_msg *request, int64_t now_ms)
{
    gb_msg *reply = gb_msg_new();
    const gb_call call = {gb_root(request), gb_root(reply), {0, dispatcher->next_ticket++}, now_ms};
    return (gb_job){dispatcher, request, reply, .call = call};
}

void gb_job_end(gb_job *work)
{
    gb_msg_destroy(&work->reply);
    gb_outbox_settle(work->dispatcher->out);
}

static gb_status read_sequencing(gb_job *work, gb_error *err)
{
    GB_TRY(gb_sequencing_read(work->call.request, &work->sequencing, err));
    if (work->sequencing.seq)
        work->call.ticket = (gb_ticket){work->sequencing.session, work->sequencing.seq};
    return GB_OK;
}

static const gb_op *op_named(const gb_op *ops, const char *name)
{
    while (ops->name && strcmp(ops->name, name) != 0)
        ops++;
    return ops->name ? ops : NULL;
}

bool gb_dispatch_knows(const gb_dispatcher *dispatcher, const char *op)
{
    return op_named(dispatcher->service->ops, op) || op_named(own_ops, op);
}

static gb_status find_op(gb_job *work, bool trusted, gb_error *err)
{
    gb_dispatcher *dispatcher = work->dispatcher;
    if (work->op)
        return GB_OK;
    gb_reader in = gb_read(work->call.request, err);
    const char *name = gb_need_str(&in, "op");
    GB_TRY(in.status);
    const gb_op *op = op_named(dispatcher->service->ops, name);
    work->state = op ? dispatcher->state : dispatcher;
    op = op ? op : op_named(own_ops, name);
    if (!op || (op->flags & GB_OP_INTERNAL && !trusted))
        return gb_fail(err, GB_UNKNOWN_OP, "a %s has no operation '%.80s'",
                       dispatcher->service->role, name);
    work->op = op;
    work->call.op = op->name;
    return GB_OK;
}

static gb_outcome outcome_of_success(gb_job *work)
{
    gb_outcome outcome = {.waiting = work->call.deferred};
    if (work->sequencing.seq && !outcome.waiting && !work->op->repeat &&
        gb_length(work->call.reply))
        outcome.reply = gb_msg_from(work->call.reply);
    if (work->call.memo) {
        gb_put_bool(gb_root(work->call.memo), "memo", true);
        outcome.reply = GB_MOVE(work->call.memo);
    }
    return outcome;
}

/* Its record can't be taken back, and a replay would not be refused for lack of memory. So it goes
 * past the limit, and waits if even the machine has none. */
static gb_status insist(gb_job *work, gb_status status, gb_error *err)
{
    gb_long_call *call = work->long_call;
    for (size_t tries = 0;
         status == GB_OUT_OF_MEMORY || (gb_status_is_retryable(status) && !call->replayed);
         tries++) {
        if (tries == 1)
            gb_log(GB_LOG_ERROR, "a '%s' that is in the journal waits: %s", work->op->name,
                   err->text);
        if (!call->fiber || (tries && work->dispatcher->closed)) {
            gb_outbox_abandon(work->dispatcher->out, err);
            return err->code = GB_UNAVAILABLE;
        }
        call->pacer.pause(&call->pacer);
        work->dispatcher->service->limit_memory(false);
        status = work->op->run(work->state, &work->call, err);
    }
    return status;
}

/* Runs a change, and if it succeeds uses up its number. One that was accepted has used it up. */
gb_status gb_job_apply(gb_job *work, gb_error *err)
{
    gb_outbox *out = work->dispatcher->out;
    work->journaled = true;
    gb_pace_whole(false);
    gb_status status = work->op->run(work->state, &work->call, err);
    if (!gb_job_is_accepted(work)) {
        if (status == GB_OK)
            gb_sessions_record(out->sessions, work->sequencing, outcome_of_success(work));
        return status;
    }
    status = insist(work, status, err);
    gb_outcome outcome =
        status == GB_OK ? outcome_of_success(work) : (gb_outcome){.reply = gb_refusal_new(err)};
    gb_outcome *kept =
        gb_sessions_outcome(out->sessions, work->sequencing.session, work->sequencing.seq);
    if (kept && work->sequencing.seq)
        *kept = outcome;
    else
        gb_msg_destroy(&outcome.reply);
    if (out->store)
        gb_store_applied(out->store, gb_long_call_seconds(work->long_call));
    return status;
}

static gb_status append(gb_job *work, uint8_t kind, gb_msg *record, gb_error *err)
{
    if (work->dispatcher->closed)
        return gb_fail(err, GB_UNAVAILABLE, "this %s is stopping", work->dispatcher->service->role);
    const gb_status status = gb_store_append(work->dispatcher->out->store, kind, record, err);
    if (status != GB_OK && status != GB_DISK_FULL)
        return err->code = GB_UNAVAILABLE;
    return status;
}

static void note_applied(gb_job *work, double seconds)
{
    gb_outbox *out = work->dispatcher->out;
    gb_store_applied(out->store, seconds);
    if (!gb_outbox_waives_sync(out, work->call.request))
        gb_outbox_require_sync(out);
}

static bool is_services(const gb_job *work)
{
    return work->state == work->dispatcher->state;
}

void gb_job_accept(gb_job *work)
{
    const gb_service *service = work->dispatcher->service;
    gb_outbox *out = work->dispatcher->out;
    gb_long_call_accept(work->long_call);
    gb_sessions_record(out->sessions, work->sequencing, (gb_outcome){.waiting = true});
    if (work->long_call->replayed)
        return;
    if (out->store)
        note_applied(work, 0);
    if (is_services(work) && service->after_change)
        service->after_change(work->state, &work->call);
}

static gb_status apply_or_queue(gb_job *work, gb_error *err)
{
    if (!work->only_queues)
        return gb_job_apply(work, err);
    gb_job_accept(work);
    return GB_OK;
}

static gb_status journal_and_apply(gb_job *work, gb_error *err)
{
    gb_store *store = work->dispatcher->out->store;
    if (!store) {
        if (work->dispatcher->warns_of_loss && !(work->op->flags & GB_OP_URGENT)) {
            gb_log(GB_LOG_WARNING, "there is no --data-dir, so all data ends with this process");
            work->dispatcher->warns_of_loss = false;
        }
        return apply_or_queue(work, err);
    }
    if (!(work->op->flags & GB_OP_URGENT) && gb_store_is_behind(store))
        return gb_fail(err, GB_UNAVAILABLE, "changes are waiting for a snapshot to finish");
    GB_TRY(append(work, RECORD_REQUEST, work->request, err));
    const double start = gb_now_seconds();
    const gb_status status = apply_or_queue(work, err);
    if (gb_job_is_accepted(work))
        return status;
    if (status == GB_OK)
        note_applied(work, gb_now_seconds() - start);
    else
        gb_store_retract(store);
    return status;
}

static void record_refusal(gb_job *work, const gb_error *refusal)
{
    gb_sessions_record(work->dispatcher->out->sessions, work->sequencing,
                       (gb_outcome){.reply = gb_refusal_new(refusal)});
}

/* Journals that the request has used up its number, in place of the request itself. */
static gb_status append_sequencing(gb_job *work, uint8_t kind, gb_msg *record, gb_error *err)
{
    if (!work->dispatcher->out->store)
        return GB_OK;
    gb_put_u64(gb_root(record), "session", work->sequencing.session);
    gb_put_u64(gb_root(record), "seq", work->sequencing.seq);
    gb_put_u64(gb_root(record), "acked", work->sequencing.acked);
    GB_TRY(append(work, kind, record, err));
    note_applied(work, 0);
    return GB_OK;
}

/* A final refusal uses up its number. It is journaled itself, as a replay might not refuse. */
static gb_status refuse(gb_job *work, gb_error *err)
{
    if (!work->sequencing.seq || gb_status_is_retryable(err->code) || gb_job_is_accepted(work))
        return err->code;
    GB_AUTO_MSG *record = gb_refusal_new(err);
    GB_TRY(append_sequencing(work, RECORD_REFUSAL, record, err));
    record_refusal(work, err);
    return err->code;
}

static gb_status admit(gb_job *work, gb_error *err)
{
    return work->op->admit ? work->op->admit(work->state, &work->call, err) : GB_OK;
}

bool gb_job_is_change(const gb_job *work)
{
    return work->op->changes ? work->op->changes(work->state, work->call.request)
                             : work->op->flags & GB_OP_CHANGES;
}

static void record_read(gb_job *work)
{
    gb_sessions_record(work->dispatcher->out->sessions, work->sequencing,
                       (gb_outcome){.read = true});
}

/* No outcome of a read is kept, so once its number is used up it goes on as if it had none. */
static void forget_number(gb_job *work)
{
    work->sequencing.seq = 0;
    work->call.ticket = (gb_ticket){0, work->dispatcher->next_ticket++};
}

static gb_status number_read(gb_job *work, gb_error *err)
{
    GB_AUTO_MSG *record = gb_msg_new();
    GB_TRY(append_sequencing(work, RECORD_READ, record, err));
    record_read(work);
    forget_number(work);
    return GB_OK;
}

static gb_status read_again(gb_job *work, gb_error *err)
{
    const uint64_t seq = work->sequencing.seq;
    forget_number(work);
    GB_TRY(admit(work, err));
    if (gb_job_is_change(work))
        return gb_fail(err, GB_INVALID_ARGUMENT, "'seq' %" PRIu64 " was used by a read before",
                       seq);
    return work->op->run(work->state, &work->call, err);
}

/* While its admission paused, its session may have been closed, or its writes held back. */
static gb_status admit_again(gb_job *work, gb_error *err)
{
    const gb_service *service = work->dispatcher->service;
    if (!work->long_call || work->long_call->seconds == 0)
        return GB_OK;
    const gb_outcome *outcome;
    work->call.now_ms = gb_now_ms();
    GB_TRY(gb_sessions_check(work->dispatcher->out->sessions, work->sequencing, &outcome, err));
    if (outcome)
        return gb_fail(err, GB_UNAVAILABLE, "another request has taken its number");
    return service->admit_change ? service->admit_change(work->state, &work->call, err) : GB_OK;
}

static gb_status run_change(gb_job *work, gb_error *err)
{
    const gb_service *service = work->dispatcher->service;
    if (is_services(work) && service->admit_change)
        GB_TRY(service->admit_change(work->state, &work->call, err));
    const gb_status status = admit(work, err) == GB_OK && admit_again(work, err) == GB_OK
                                 ? journal_and_apply(work, err)
                                 : err->code;
    if (is_services(work) && service->after_change && !gb_job_is_accepted(work) &&
        !gb_status_is_retryable(status))
        service->after_change(work->state, &work->call);
    return status;
}

static gb_status run_fresh(gb_job *work, gb_error *err)
{
    GB_TRY(find_op(work, false, err));
    if (gb_job_is_change(work))
        return run_change(work, err);
    if (work->sequencing.seq)
        GB_TRY(number_read(work, err));
    GB_TRY(admit(work, err));
    return work->op->run(work->state, &work->call, err);
}

static gb_status run_repeat(gb_job *work, const gb_outcome *outcome, gb_error *err)
{
    work->dispatcher->repeats += !outcome->read;
    /* The session may forget the outcome while a long repeat pauses. */
    GB_AUTO_MSG *memo = NULL;
    if (gb_field_is_true(gb_root(outcome->reply), "memo")) {
        memo = gb_msg_share(outcome->reply);
        work->call.memo = memo;
    } else if (outcome->reply) {
        gb_put_fields(work->call.reply, gb_root(outcome->reply));
        return GB_OK;
    }
    GB_TRY(find_op(work, false, err));
    if (outcome->read)
        return read_again(work, err);
    if (!outcome->waiting)
        return work->op->repeat ? work->op->repeat(work->state, &work->call, err) : GB_OK;
    /* Only to tell the client what the request waits for: it stays accepted. */
    const gb_status obstacle = admit(work, err);
    if (obstacle == GB_DATA_LOST || gb_status_is_retryable(obstacle))
        return err->code = GB_UNAVAILABLE;
    work->call.deferred = true;
    return GB_OK;
}

static gb_status check_envelope(gb_job *work, gb_error *err)
{
    const gb_node request = work->call.request;
    if (!gb_field_is_u64(request, "v", GB_PROTOCOL_VERSION) &&
        !gb_field_is_str(request, "op", "hello"))
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "field 'v' must be a protocol version that this service speaks: %d",
                       GB_PROTOCOL_VERSION);
    if (!gb_is_request_id(gb_field(request, "id")))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "field 'id' must be a number or a string, within the limit of %d bytes",
                       GB_MAX_NAME_BYTES);
    gb_reader in = gb_read(request, err);
    gb_opt_bool(&in, "plain");
    gb_opt_bool(&in, "sync");
    GB_TRY(in.status);
    GB_TRY(read_sequencing(work, err));
    return work->dispatcher->service->check(work->dispatcher->state, &work->call, err);
}

/* Naming a session is enough to keep it open, use up its numbers or read its outcomes. */
static gb_status authorize(gb_job *work, gb_access access, gb_error *err)
{
    if (access == GB_ACCESS_WRITE)
        return GB_OK;
    if (access != GB_ACCESS_READ)
        return gb_fail(err, GB_PERMISSION_DENIED, "this key was revoked");
    GB_TRY(find_op(work, false, err));
    if (!(work->op->flags & GB_OP_READS) || gb_job_is_change(work) ||
        gb_has(work->call.request, "session"))
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "this key is read-only, and can't change anything (here by '%s')",
                       work->op->name);
    return GB_OK;
}

gb_status gb_job_serve(gb_job *work, gb_access access, gb_error *err)
{
    const gb_outcome *outcome;
    GB_TRY(authorize(work, access, err));
    GB_TRY(check_envelope(work, err));
    GB_TRY(gb_sessions_check(work->dispatcher->out->sessions, work->sequencing, &outcome, err));
    if (outcome)
        return run_repeat(work, outcome, err);
    return run_fresh(work, err) == GB_OK ? GB_OK : refuse(work, err);
}

void gb_job_answer(gb_job *work, const gb_route *route, gb_status status, const gb_error *err)
{
    gb_outbox *out = work->dispatcher->out;
    if (status == GB_OK && work->op && work->op->run == hello) {
        const gb_node waiting = gb_put_list(work->call.reply, "waiting");
        gb_outbox_list_waiting(out, route, waiting);
        gb_dispatch_list_long_calls(work->dispatcher, route, waiting);
    }
    if (status != GB_OK)
        gb_outbox_answer(out, route, work->call.request, gb_refusal_new(err));
    else if (work->call.deferred)
        gb_outbox_await(out, work->call.ticket, route, work->call.request);
    else
        gb_outbox_answer(out, route, work->call.request, GB_MOVE(work->reply));
}

void gb_dispatch_request(gb_dispatcher *dispatcher, gb_msg *request, const gb_route *route,
                         gb_access access, int64_t now_ms)
{
    GB_AUTO(gb_job_end) gb_job work = job_for(dispatcher, request, now_ms);
    gb_error err;
    find_op(&work, false, &err); /* its error comes in its turn */
    if (!gb_job_schedule(&work, route, access))
        gb_job_answer(&work, route, gb_job_serve(&work, access, &err), &err);
}

void gb_dispatch_submitted(gb_dispatcher *dispatcher, int64_t now_ms)
{
    gb_list *queue = &dispatcher->out->submitted;
    gb_long_calls_forget_wanted(&dispatcher->long_calls);
    for (size_t next = 0; next < queue->count;) {
        GB_AUTO(gb_job_end) gb_job work = job_for(dispatcher, queue->items[next], now_ms);
        gb_error err;
        if (find_op(&work, true, &err) == GB_OK && !gb_job_has_way(&work)) {
            next++;
            continue;
        }
        if (!work.op || journal_and_apply(&work, &err) != GB_OK) {
            if (gb_status_is_retryable(err.code))
                return;
            gb_log(GB_LOG_WARNING, "%s: %s", work.op ? work.op->name : "?", err.text);
        }
        gb_msg *done = gb_list_remove_at(queue, next);
        gb_msg_destroy(&done);
    }
    gb_outbox_settle(dispatcher->out);
}

static void submit_closing(gb_outbox *out, uint64_t session)
{
    gb_msg *request = gb_request_new("close_session");
    gb_put_u64(gb_root(request), "session", session);
    gb_outbox_submit(out, request);
}

void gb_dispatch_tick(gb_dispatcher *dispatcher, int64_t now_ms)
{
    gb_outbox *out = dispatcher->out;
    dispatcher->service->tick(dispatcher->state, now_ms);
    gb_state_views_tick(&out->views, now_ms);
    if (out->sync_due_ms && now_ms >= out->sync_due_ms) {
        out->sync_wanted = gb_store_end(out->store);
        out->sync_due_ms = 0;
    }
    for (uint64_t idle; out->submitted.count < MOST_CLOSED_AT_ONCE &&
                        (idle = gb_sessions_find_idle(out->sessions, now_ms));)
        submit_closing(out, idle);
    uint64_t hoarders[MOST_CLOSED_AT_ONCE];
    for (size_t i = gb_sessions_find_hoarders(out->sessions, hoarders, GB_COUNT(hoarders)); i > 0;
         i--)
        submit_closing(out, hoarders[i - 1]);
}

gb_status gb_job_replay(gb_job *work, gb_error *err)
{
    const gb_status status = gb_job_apply(work, err);
    /* These two may have succeeded before, with more memory or another plugin. Any other refusal is
     * the one that the request got the first time, after a pause or just before a kill. */
    if (status == GB_OUT_OF_MEMORY ||
        (status == GB_UNKNOWN_FUNCTION && work->op->flags & GB_OP_USES_PLUGINS))
        return status;
    if (status != GB_OK && !gb_status_is_retryable(status) && !gb_job_is_accepted(work))
        record_refusal(work, err);
    const gb_service *service = work->dispatcher->service;
    if (is_services(work) && service->after_change && !gb_status_is_retryable(status))
        service->after_change(work->state, &work->call);
    return GB_OK;
}

static gb_status replay(void *context, uint8_t kind, gb_msg *record, bool set_aside, gb_error *err)
{
    GB_AUTO(gb_job_end) gb_job work = job_for(context, record, gb_now_ms());
    GB_TRY(read_sequencing(&work, err));
    if (kind == RECORD_REFUSAL && gb_reply_status(record, err) != GB_OK) {
        record_refusal(&work, err);
        return GB_OK;
    }
    if (kind == RECORD_READ) {
        record_read(&work);
        return GB_OK;
    }
    GB_TRY(find_op(&work, true, err));
    work.call.legacy = kind == RECORD_LEGACY_REQUEST;
    work.journaled = true;
    if (!set_aside)
        return gb_job_schedule_replay(&work) ? GB_OK : gb_job_replay(&work, err);
    gb_error_set(err, GB_FAILED, "this '%s' kept crashing the %s, and was set aside", work.op->name,
                 work.dispatcher->service->role);
    record_refusal(&work, err);
    return GB_OK;
}

static void save(void *context, gb_sink *sink)
{
    const gb_dispatcher *dispatcher = context;
    gb_sessions_save(dispatcher->out->sessions, sink);
    dispatcher->service->save(dispatcher->state, sink);
}

static gb_status load(void *context, gb_source *source, gb_error *err)
{
    const gb_dispatcher *dispatcher = context;
    GB_TRY(gb_sessions_load(dispatcher->out->sessions, source, err));
    return dispatcher->service->load(dispatcher->state, source, err);
}

static void note_loss(void *context)
{
    const gb_dispatcher *dispatcher = context;
    if (dispatcher->service->note_loss)
        dispatcher->service->note_loss(dispatcher->state);
}

gb_status gb_dispatch_recover(gb_dispatcher *dispatcher, gb_store_options options, gb_error *err)
{
    options.context = dispatcher;
    options.save = save;
    options.load = load;
    options.replay = replay;
    options.note_loss = note_loss;
    return gb_store_open(&options, &dispatcher->out->store, err);
}

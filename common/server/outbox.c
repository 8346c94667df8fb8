#include "common/server/outbox.h"

#include "protocol/constants.h"
#include "protocol/reader.h"

#include <stdlib.h>

/* A deferred reply, or with `route` the request that waits for one. */
typedef struct {
    gb_ticket ticket;
    gb_msg *msg;
    gb_route route;
    bool unkept;
} held;

gb_outbox *gb_outbox_new(uint64_t entropy)
{
    gb_outbox *out = gb_alloc(1, sizeof *out);
    out->sessions = gb_sessions_new(entropy);
    return out;
}

void gb_effect_destroy(void *effect)
{
    gb_msg_destroy(&((gb_effect *)effect)->msg);
    free(((gb_effect *)effect)->endpoint);
    free(effect);
}

static void destroy_held(void *item)
{
    gb_msg_destroy(&((held *)item)->msg);
    free(item);
}

static void release(gb_outbox *out)
{
    gb_list_clear(&out->effects, gb_effect_destroy);
    gb_list_clear(&out->submitted, gb_msg_destroy_item);
    gb_list_clear(&out->finished, destroy_held);
    gb_list_clear(&out->waiters, destroy_held);
    gb_state_views_release(&out->views);
    gb_sessions_destroy(&out->sessions);
}

void gb_outbox_destroy(gb_outbox **outp)
{
    if (!*outp)
        return;
    release(*outp);
    gb_replica_destroy(&(*outp)->replica);
    gb_store_destroy(&(*outp)->store);
    gb_free(outp);
}

void gb_outbox_clear(gb_outbox *out, uint64_t entropy)
{
    release(out);
    *out = (gb_outbox){.sessions = gb_sessions_new(entropy),
                       .endpoint = out->endpoint,
                       .store = out->store,
                       .replica = out->replica,
                       .sync_always = out->sync_always};
}

gb_progress gb_outbox_progress(const gb_outbox *out)
{
    if (out->replica)
        return gb_replica_progress(out->replica);
    return out->store ? gb_progress_of(out->store) : (gb_progress){0};
}

static void queue(gb_outbox *out, const gb_effect *effect)
{
    gb_effect *copy = gb_resize(NULL, 1, sizeof *copy);
    *copy = *effect;
    if (out->live)
        gb_list_append(&out->effects, copy);
    else
        gb_effect_destroy(copy);
}

bool gb_is_request_id(gb_node id)
{
    if (id.value && (id.value->type == MSGPACK_OBJECT_STR || id.value->type == MSGPACK_OBJECT_BIN))
        return id.value->via.str.size <= GB_MAX_NAME_BYTES;
    return !gb_is_map(id) && !gb_is_list(id);
}

static void repeat_id(gb_node request, gb_msg *reply)
{
    const gb_node id = gb_field(request, "id");
    if (gb_is_request_id(id))
        gb_put_copy(gb_root(reply), "id", id);
}

gb_msg *gb_reply_to(gb_node request, gb_msg *reply)
{
    repeat_id(request, reply);
    return reply;
}

static gb_status make_ready(gb_node request, gb_msg *reply, gb_error *err)
{
    if (gb_field_is_true(request, "plain"))
        GB_TRY(gb_msg_make_plain(reply, err));
    repeat_id(request, reply);
    return gb_extent_check(gb_msg_extent(reply), err);
}

bool gb_outbox_waives_sync(const gb_outbox *out, gb_node request)
{
    return !out->sync_always && gb_has(request, "sync") && !gb_field_is_true(request, "sync") &&
           !gb_field_is_u64(request, "session", GB_MERGER_SESSION);
}

void gb_outbox_require_sync(gb_outbox *out)
{
    if (out->store)
        out->sync_required = out->sync_wanted = gb_store_end(out->store);
}

void gb_outbox_sync_soon(gb_outbox *out, int64_t now_ms, gb_node reply)
{
    enum { DELAY_MS = 250 };
    const uint64_t end = out->store ? gb_store_end(out->store) : 0;
    const uint64_t synced = gb_outbox_progress(out).synced;
    if (synced < end && !out->sync_due_ms)
        out->sync_due_ms = now_ms + DELAY_MS;
    gb_put_u64(reply, "position", end);
    gb_put_u64(reply, "synced", synced);
}

bool gb_is_probe(gb_node request)
{
    return gb_field_is_str(request, "op", "hello") && !gb_field_is_true(request, "relayed");
}

void gb_outbox_answer(gb_outbox *out, const gb_route *route, gb_node request, gb_msg *reply)
{
    gb_error err;
    if (make_ready(request, reply, &err) != GB_OK) {
        gb_explain(&err, "the reply is too large");
        gb_msg_destroy(&reply);
        reply = gb_reply_to(request, gb_refusal_new(&err));
    }
    /* A probe that waited would hold up the replies behind it. */
    const bool is_probe = gb_is_probe(request);
    queue(out, &(gb_effect){GB_EFFECT_REPLY, reply, .route = *route,
                            .prompt = is_probe || gb_outbox_waives_sync(out, request),
                            .local = is_probe});
}

static held *hold(gb_list *list, gb_ticket ticket, gb_msg *msg)
{
    held *item = gb_alloc(1, sizeof *item);
    item->ticket = ticket;
    item->msg = msg;
    gb_list_append(list, item);
    return item;
}

static held *take_waiter(gb_outbox *out, gb_ticket ticket)
{
    for (size_t i = 0; i < out->waiters.count; i++) {
        const held *waiter = out->waiters.items[i];
        if (waiter->ticket.session == ticket.session && waiter->ticket.number == ticket.number)
            return gb_list_remove_at(&out->waiters, i);
    }
    return NULL;
}

void gb_outbox_await(gb_outbox *out, gb_ticket ticket, const gb_route *route, gb_node request)
{
    held *earlier = take_waiter(out, ticket);
    if (earlier)
        destroy_held(earlier);
    gb_msg *envelope = gb_msg_new();
    repeat_id(request, envelope);
    gb_put_bool(gb_root(envelope), "plain", gb_field_is_true(request, "plain"));
    gb_put_bool(gb_root(envelope), "sync", !gb_outbox_waives_sync(out, request));
    hold(&out->waiters, ticket, envelope)->route = *route;
}

void gb_outbox_list_waiting(const gb_outbox *out, const gb_route *route, gb_node list)
{
    for (size_t i = 0; i < out->waiters.count; i++) {
        const held *waiter = out->waiters.items[i];
        if (!waiter->ticket.session && gb_route_equal(&waiter->route, route))
            gb_put_copy(list, NULL, gb_field(gb_root(waiter->msg), "id"));
    }
}

void gb_outbox_reply(gb_outbox *out, gb_ticket ticket, gb_msg *reply)
{
    hold(&out->finished, ticket, reply);
}

void gb_outbox_reply_unkept(gb_outbox *out, gb_ticket ticket, gb_msg *reply)
{
    hold(&out->finished, ticket, reply)->unkept = true;
}

void gb_outbox_settle(gb_outbox *out)
{
    while (out->finished.count) {
        held *done = gb_list_remove_at(&out->finished, 0);
        gb_outcome *outcome =
            gb_sessions_outcome(out->sessions, done->ticket.session, done->ticket.number);
        const bool keeps = !done->unkept && gb_length(gb_root(done->msg));
        if (outcome && outcome->waiting)
            *outcome = (gb_outcome){.reply = keeps ? gb_msg_from(gb_root(done->msg)) : NULL};
        held *waiter = take_waiter(out, done->ticket);
        if (waiter) {
            gb_outbox_answer(out, &waiter->route, gb_root(waiter->msg), GB_MOVE(done->msg));
            destroy_held(waiter);
        }
        destroy_held(done);
    }
}

void gb_outbox_submit(gb_outbox *out, gb_msg *request)
{
    if (out->live)
        gb_list_append(&out->submitted, request);
    else
        gb_msg_destroy(&request);
}

void gb_outbox_publish(gb_outbox *out, gb_msg *event)
{
    queue(out, &(gb_effect){GB_EFFECT_PUBLISH, event});
}

void gb_outbox_connect(gb_outbox *out, uint32_t peer, const char *endpoint)
{
    queue(out, &(gb_effect){GB_EFFECT_CONNECT, .peer = peer, .endpoint = gb_strdup(endpoint)});
}

void gb_outbox_ask(gb_outbox *out, uint32_t peer, uint64_t tag, gb_msg *request)
{
    /* A peer must never have a numbered command that a power loss could take back from us. */
    if (gb_has(gb_root(request), "seq"))
        gb_outbox_require_sync(out);
    queue(out, &(gb_effect){GB_EFFECT_ASK, request, peer, tag,
                            .prompt = gb_outbox_waives_sync(out, gb_root(request))});
}

void gb_outbox_withdraw(gb_outbox *out, uint32_t peer, uint64_t tag)
{
    queue(out, &(gb_effect){GB_EFFECT_WITHDRAW, NULL, peer, tag});
}

void gb_outbox_abandon(gb_outbox *out, const gb_error *why)
{
    out->abandoned = *why;
}

gb_status gb_outbox_open_view(gb_outbox *out, uint64_t id, gb_state_view_writer *write,
                              const void *context, gb_error *err)
{
    return out->live ? gb_state_views_open(&out->views, id, write, context, err) : GB_OK;
}

const char *gb_outbox_endpoint(const gb_outbox *out)
{
    return out->endpoint.text;
}

void gb_outbox_report_sessions(const gb_outbox *out, gb_node map)
{
    gb_sessions_report(out->sessions, map);
}

uint64_t gb_outbox_last_command(gb_outbox *out)
{
    return gb_sessions_last(out->sessions, GB_MERGER_SESSION);
}

uint64_t gb_outbox_durable_position(const gb_outbox *out)
{
    return gb_outbox_progress(out).durable;
}

bool gb_outbox_lacks_session(const gb_outbox *out, uint64_t id)
{
    const gb_outcome *outcome;
    gb_error ignored;
    return gb_sessions_check(out->sessions, (gb_sequencing){.session = id}, &outcome, &ignored) ==
           GB_DATA_LOST;
}

void gb_outbox_close_session(gb_outbox *out, uint64_t id)
{
    gb_sessions_close(out->sessions, id);
}

bool gb_outbox_is_live(const gb_outbox *out)
{
    return out->live;
}

void gb_outbox_replicate(gb_outbox *out)
{
    out->wants_copies = true;
}

bool gb_outbox_is_replicated(const gb_outbox *out)
{
    return out->store && gb_store_history(out->store)->count;
}

bool gb_outbox_is_following(const gb_outbox *out)
{
    return out->replica && gb_replica_is_following(out->replica);
}

void gb_outbox_note_drift(gb_outbox *out, const gb_error *why)
{
    if (gb_outbox_is_following(out))
        gb_replica_note_drift(out->replica, why);
}

void gb_outbox_describe_copy(const gb_outbox *out, gb_node map)
{
    if (out->replica)
        gb_replica_describe(out->replica, map);
}

void gb_outbox_report_copies(const gb_outbox *out, gb_node map)
{
    if (!out->replica)
        return;
    gb_replica_report(out->replica, gb_put_list(map, "copies"));
    const gb_error *obstacle = gb_replica_authority_obstacle(out->replica);
    gb_put_opt_str(map, "authority_problem", obstacle ? obstacle->text : NULL);
}

void gb_outbox_report(const gb_outbox *out, gb_node map)
{
    typedef gb_store_stats stats;
    static const gb_member schema[] = {
        GB_REQUIRED(stats, journal_records),   GB_REQUIRED(stats, journal_bytes),
        GB_REQUIRED(stats, journal_budget),    GB_REQUIRED(stats, replay_seconds),
        GB_REQUIRED(stats, replay_budget),     GB_REQUIRED(stats, replayed_records),
        GB_REQUIRED(stats, set_aside_records), GB_REQUIRED(stats, snapshots),
        GB_REQUIRED(stats, snapshot_bytes),    GB_REQUIRED(stats, snapshot_running),
        GB_OPTIONAL(stats, snapshot_error),    {0}};
    gb_put_u64(map, "sessions", gb_sessions_count(out->sessions));
    gb_put_u64(map, "views", out->views.open.count);
    gb_outbox_report_copies(out, map);
    if (!out->store)
        return;
    const stats storage = gb_store_measure(out->store);
    gb_encode(gb_put_map(map, "storage"), schema, &storage);
}

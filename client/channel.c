#include "client/channel.h"

#include "client/channel_private.h"
#include "common/base/clock.h"
#include "protocol/constants.h"
#include "protocol/reader.h"
#include "protocol/table.h"
#include "protocol/wire.h"

#include <stdio.h>
#include <stdlib.h>

gb_channel *gb_channel_new(const gb_dialer *dialer, int shard, gb_refused *refused)
{
    gb_channel *channel = gb_alloc(1, sizeof *channel);
    channel->link = gb_link_new(dialer, false);
    channel->shard = shard;
    channel->refused = refused;
    return channel;
}

void gb_channel_destroy(gb_channel **channelp)
{
    gb_channel *channel = *channelp;
    if (!channel)
        return;
    gb_channel_fail(channel, &(gb_error){GB_INTERRUPTED, "the client was closed"});
    gb_list_clear(&channel->calls, NULL);
    gb_pending_destroy(&channel->inquiry);
    gb_link_destroy(&channel->link);
    gb_free(channelp);
}

gb_link *gb_channel_link(gb_channel *channel)
{
    return channel->link;
}

gb_msg *gb_pending_take(gb_pending *pending)
{
    return GB_MOVE(pending->reply);
}

void gb_pending_destroy(gb_pending **pendingp)
{
    gb_pending *pending = GB_MOVE(*pendingp);
    if (!pending)
        return;
    pending->unwanted = true;
    gb_msg_destroy(&pending->reply);
    if (!pending->request)
        free(pending);
}

gb_node gb_pending_request(const gb_pending *pending)
{
    return gb_root(pending->request);
}

uint64_t gb_pending_order(const gb_pending *pending)
{
    return pending->order;
}

bool gb_pending_changes(const gb_pending *pending)
{
    return pending->changes;
}

void gb_pending_settle(gb_pending *pending, gb_msg *reply)
{
    gb_msg_destroy(&pending->request);
    pending->reply = reply;
    if (pending->unwanted)
        gb_pending_destroy(&pending);
}

const gb_list *gb_channel_calls(const gb_channel *channel)
{
    return &channel->calls;
}

static void withdraw(gb_channel *channel, uint64_t *tag)
{
    gb_link_withdraw(channel->link, *tag);
    *tag = 0;
}

static gb_pending *take_out(gb_channel *channel, size_t index)
{
    gb_pending *call = gb_list_remove_at(&channel->calls, index);
    if (index < channel->launched) {
        channel->launched--;
        channel->value_reads -= call->reads_values;
    }
    /* A service with a full disk answers reads but closes nothing. The next call tries again. */
    if (channel->closing && channel->calls.count == 0)
        withdraw(channel, &channel->closing);
    return call;
}

static uint64_t acked(const gb_channel *channel)
{
    for (size_t i = 0; i < channel->launched; i++) {
        const gb_pending *call = channel->calls.items[i];
        if (call->changes && call->session == channel->session)
            return call->seq - 1;
    }
    return channel->last_seq;
}

/* Opens a session, or closes the abandoned one, on behalf of `call`. Returns the tag. */
static uint64_t send_own(gb_channel *channel, const gb_pending *call, int64_t now_ms)
{
    gb_msg *request = gb_request_new(channel->abandoned ? "close_session" : "open_session");
    gb_put_copy(gb_root(request), "cluster", gb_field(gb_root(call->request), "cluster"));
    gb_put_copy(gb_root(request), "shard", gb_field(gb_root(call->request), "shard"));
    if (channel->abandoned)
        gb_put_u64(gb_root(request), "session", channel->abandoned);
    gb_link_send(channel->link, ++channel->last_tag, request, now_ms);
    return channel->last_tag;
}

static bool may_share_object(gb_node a, gb_node b)
{
    return gb_has(a, "tables") || gb_has(b, "tables") ||
           gb_node_equal(gb_field(a, "object"), gb_field(b, "object"));
}

/* If the reply to such a read were lost, its repeat would see the change. */
static bool must_await_read(const gb_channel *channel, const gb_pending *change)
{
    for (size_t i = 0; channel->value_reads && i < channel->launched; i++) {
        const gb_pending *read = channel->calls.items[i];
        if (read->reads_values && !(read->changes && change->reads_values) &&
            may_share_object(gb_root(read->request), gb_root(change->request)))
            return true;
    }
    return false;
}

static void forget_numbering(gb_node request)
{
    static const char *const fields[] = {"session", "seq", "after", "acked"};
    for (size_t i = 0; i < GB_COUNT(fields); i++)
        gb_put_nil(request, fields[i]);
}

static void launch(gb_channel *channel, int64_t now_ms)
{
    for (; channel->launched < channel->calls.count && !channel->opening; channel->launched++) {
        gb_pending *call = channel->calls.items[channel->launched];
        if (channel->abandoned && !channel->closing)
            channel->closing = send_own(channel, call, now_ms);
        if (call->changes && (channel->abandoned || must_await_read(channel, call)))
            return;
        if (call->changes && !channel->session) {
            channel->opening = send_own(channel, call, now_ms);
            return;
        }
        const uint64_t answered = acked(channel);
        if (channel->launched >= GB_MAX_UNACKNOWLEDGED ||
            channel->last_seq - answered >= GB_MAX_UNACKNOWLEDGED)
            return;
        const gb_node request = gb_root(call->request);
        if (call->session) /* it had a place in another */
            forget_numbering(request);
        if (channel->session) {
            channel->last_seq += call->changes;
            gb_put_u64(request, "session", channel->session);
            gb_put_u64(request, call->changes ? "seq" : "after", channel->last_seq);
            gb_put_u64(request, "acked", answered);
        }
        call->tag = ++channel->last_tag;
        call->session = channel->session;
        call->seq = channel->last_seq;
        call->launched_ms = now_ms;
        call->resends = gb_link_resends(channel->link);
        channel->value_reads += call->reads_values;
        gb_link_send(channel->link, call->tag, gb_msg_share(call->request), now_ms);
    }
}

/* A service would refuse it unread or hang up, and the session would be left with a gap. */
static gb_status check_size(const gb_msg *request, gb_error *err)
{
    enum { ENVELOPE_VALUES = 10, ENVELOPE_BYTES = 128 }; /* an id and the numbering */
    gb_extent extent = gb_msg_extent(request);
    extent.values += ENVELOPE_VALUES;
    extent.bytes += ENVELOPE_BYTES;
    return gb_extent_check(extent, err);
}

static gb_pending *new_call(gb_channel *channel, gb_msg *request, bool changes)
{
    gb_pending *call = gb_alloc(1, sizeof *call);
    call->channel = channel;
    call->request = request;
    call->order = ++channel->refused->last_order;
    call->changes = changes;
    call->reads_values = gb_field_is_str(gb_root(request), "op", "get") ||
                         gb_field_is_str(gb_root(request), "op", "pull");
    return call;
}

void gb_channel_take_over(gb_channel *channel, gb_pending *call, int64_t now_ms)
{
    call->channel = channel;
    channel->changes += call->changes;
    gb_error err;
    if (check_size(call->request, &err) != GB_OK) {
        gb_pending_settle(call, gb_refusal_new(&err));
        return;
    }
    gb_list_append(&channel->calls, call);
    launch(channel, now_ms);
}

gb_pending *gb_channel_call(gb_channel *channel, gb_msg *request, bool changes, int64_t now_ms)
{
    gb_pending *call = new_call(channel, request, changes);
    gb_channel_take_over(channel, call, now_ms);
    return call;
}

gb_pending *gb_channel_bypass(gb_channel *channel, gb_msg *request, bool changes)
{
    gb_pending *call = new_call(channel, request, changes);
    gb_list_append(&channel->refused->calls, call);
    return call;
}

void gb_channel_recall(gb_channel *channel)
{
    while (channel->launched)
        gb_link_withdraw(channel->link,
                         ((gb_pending *)channel->calls.items[--channel->launched])->tag);
    withdraw(channel, &channel->opening);
    withdraw(channel, &channel->closing);
    channel->session = channel->last_seq = channel->value_reads = 0;
    channel->disowned.code = GB_OK;
}

void gb_channel_fail(gb_channel *channel, const gb_error *why)
{
    if (channel->session)
        channel->abandoned = channel->session;
    gb_channel_recall(channel);
    while (channel->calls.count)
        gb_pending_settle(take_out(channel, channel->calls.count - 1), gb_refusal_new(why));
}

static const char *doubt(const gb_channel *channel)
{
    for (size_t i = 0; i < channel->launched; i++)
        if (((gb_pending *)channel->calls.items[i])->changes)
            return "; the outcome of the change is unknown";
    return "";
}

void gb_channel_fail_in_doubt(gb_channel *channel, const gb_error *cause)
{
    gb_error why;
    gb_error_set(&why, cause->code, "%s%s", cause->text, doubt(channel));
    gb_channel_fail(channel, &why);
}

void gb_channel_time_out(gb_channel *channel, double seconds)
{
    char who[32] = "the merger";
    if (channel->shard >= 0)
        snprintf(who, sizeof who, "shard %d", channel->shard);
    const char *endpoint = gb_link_endpoint(channel->link);
    const gb_error *refusal = gb_link_refusal(channel->link);
    gb_error why;
    gb_error_set(&why, GB_TIMEOUT, "gave up on %s at %s after %g s: %s", who,
                 *endpoint ? endpoint : "an unknown address", seconds,
                 refusal ? refusal->text : "no answer");
    gb_channel_fail_in_doubt(channel, &why);
    if (*endpoint) /* the fault may be the connection's */
        gb_link_redial(channel->link, gb_now_ms());
}

/* A change that went out only once, and not before the call that found the session gone, was
 * certainly not applied. */
static bool can_start_over(const gb_channel *channel, size_t refused)
{
    for (size_t i = 0; i < channel->launched; i++) {
        const gb_pending *call = channel->calls.items[i];
        if (call->changes && (i < refused || call->resends != gb_link_resends(channel->link)))
            return false;
    }
    return true;
}

/* These may come before the service counts a request, which would leave a gap for ever. */
static bool ends_session(gb_status status)
{
    return status == GB_SESSION_EXPIRED || status == GB_DATA_LOST || status == GB_WRONG_CLUSTER ||
           status == GB_UNSUPPORTED_VERSION || status == GB_PERMISSION_DENIED;
}

void gb_channel_read_again(gb_channel *channel, gb_pending *call)
{
    static const char *const changing[] = {"keys", "changes"};
    const gb_node request = gb_root(call->request);
    const bool exchanges = gb_field_is_str(request, "op", "exchange");
    size_t count;
    gb_error err = {GB_FAILED, "the keys were created, but their shard has moved since, and the "
                               "reply that told which were there before is lost"};
    if (!exchanges && !call->reads_values) {
        gb_pending_settle(call, gb_msg_new());
        return;
    }
    if (gb_has(request, "keep_found") || gb_table_items_count(request, &count, &err) != GB_OK) {
        gb_pending_settle(call, gb_refusal_new(&err));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        gb_put_bool(gb_table_item(request, i), exchanges ? "more" : "create", exchanges);
        for (size_t k = 0; exchanges && k < GB_COUNT(changing); k++)
            gb_put_nil(gb_table_item(request, i), changing[k]);
    }
    call->changes = false;
    gb_list_append(&channel->refused->calls, call);
}

static void settle(gb_channel *channel, size_t index, gb_status status, gb_msg **reply)
{
    gb_pending *call = take_out(channel, index);
    const bool direct = channel->shard >= 0;
    if (direct && status == GB_MOVED)
        gb_list_append(&channel->refused->calls, call);
    else if (direct && call->changes && gb_field_is_true(gb_root(*reply), "moved"))
        gb_channel_read_again(channel, call);
    else
        gb_pending_settle(call, GB_MOVE(*reply));
}

static void take_reply(gb_channel *channel, uint64_t tag, gb_msg **reply)
{
    gb_error err;
    const gb_status status = gb_reply_status(*reply, &err);
    if (tag == channel->closing) {
        /* A service that refuses to close it, as one that has expired, refuses its changes too. */
        channel->closing = channel->abandoned = 0;
        return;
    }
    if (tag == channel->opening) {
        channel->opening = 0;
        gb_error fault;
        gb_reader in = gb_read(gb_root(*reply), &fault);
        channel->session = gb_need_u64(&in, "session", 0, UINT64_MAX);
        if (!channel->session)
            gb_channel_fail(channel, status ? &err : &(gb_error){GB_MALFORMED, "got no session"});
        return;
    }
    for (size_t i = 0; i < channel->launched; i++) {
        const gb_pending *call = channel->calls.items[i];
        if (call->tag != tag)
            continue;
        if (!call->session || !ends_session(status))
            settle(channel, i, status, reply);
        else if (status == GB_DATA_LOST && channel->shard >= 0)
            channel->disowned = err; /* see removal.h */
        else if (status == GB_SESSION_EXPIRED && can_start_over(channel, i))
            gb_channel_recall(channel);
        else
            gb_channel_fail_in_doubt(channel, &err);
        return;
    }
}

/* Only by `acked` can a service tell that the gap is a change which it has answered, and lost. */
static void renew_acked_after_gap(gb_channel *channel)
{
    const gb_error *refusal = gb_link_refusal(channel->link);
    if (!refusal || refusal->code != GB_SEQUENCE_GAP)
        return;
    const uint64_t answered = acked(channel);
    for (size_t i = 0; i < channel->launched; i++) {
        const gb_pending *call = channel->calls.items[i];
        if (call->session)
            gb_put_u64(gb_root(call->request), "acked", answered);
    }
}

void gb_channel_advance(gb_channel *channel, bool readable, int64_t now_ms)
{
    uint64_t tag;
    for (gb_msg *reply; readable && (reply = gb_link_receive(channel->link, &tag, now_ms));) {
        take_reply(channel, tag, &reply);
        gb_msg_destroy(&reply);
        /* Looking into an empty socket costs a system call. */
        readable = channel->launched > 0;
    }
    launch(channel, now_ms);
    renew_acked_after_gap(channel);
    gb_link_advance(channel->link, now_ms);
    const gb_error *denial = gb_link_take_denial(channel->link);
    if (denial)
        gb_channel_fail_in_doubt(channel, denial);
}

bool gb_channel_only_waits(const gb_channel *channel)
{
    return channel->launched == channel->calls.count && gb_link_only_waits(channel->link) &&
           !channel->inquiry && channel->disowned.code == GB_OK;
}

void gb_pending_wait(const gb_pending *pending)
{
    gb_channel *channel = pending->channel;
    uint64_t tag;
    GB_AUTO_MSG *reply = gb_link_await(channel->link, &tag);
    if (reply)
        take_reply(channel, tag, &reply);
    if (channel->launched < channel->calls.count)
        launch(channel, gb_now_ms());
}

uint64_t gb_channel_abandoned(const gb_channel *channel)
{
    return channel->abandoned;
}

bool gb_channel_has_unwanted_change(const gb_channel *channel)
{
    for (size_t i = 0; i < channel->calls.count; i++) {
        const gb_pending *call = channel->calls.items[i];
        if (call->changes && call->unwanted)
            return true;
    }
    return false;
}

uint64_t gb_channel_changes(const gb_channel *channel)
{
    return channel->changes;
}

gb_pending *gb_channel_close(gb_channel *channel, int64_t now_ms)
{
    const uint64_t session = channel->session ? channel->session : channel->abandoned;
    if (!session || gb_channel_has_unwanted_change(channel))
        return NULL;
    gb_channel_fail(channel, &(gb_error){GB_INTERRUPTED, "the client was closed"});
    channel->abandoned = 0;
    gb_msg *request = gb_request_new("close_session");
    gb_put_u64(gb_root(request), "session", session);
    return gb_channel_call(channel, request, false, now_ms);
}

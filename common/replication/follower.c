#include "common/replication/follower.h"

#include "common/base/clock.h"
#include "common/net/link.h"
#include "common/storage/intake.h"
#include "common/system/log.h"
#include "common/system/process.h"
#include "protocol/schema.h"

enum { AFTER_REFUSAL_MS = 50, AFTER_FAILURE_MS = 1000 };

struct gb_follower {
    gb_store *store;
    gb_following *news;
    gb_link *link;
    gb_intake *intake;
    gb_pull pull;      /* as it was last sent */
    uint64_t open_tag; /* of the pull that awaits its reply, or 0 */
    int64_t resume_ms;
    uint64_t sync_to;
};

typedef struct {
    uint64_t stamp, end, sync_to, place;
    gb_node journal, large, base, piece;
    bool more, in_sync, resigned, again, anew, twin;
} pulled;

static const gb_member reply_schema[] = {
    GB_OPTIONAL(pulled, stamp),    GB_OPTIONAL(pulled, end),     GB_OPTIONAL(pulled, sync_to),
    GB_OPTIONAL(pulled, place),    GB_OPTIONAL(pulled, journal), GB_OPTIONAL(pulled, base),
    GB_OPTIONAL(pulled, piece),    GB_OPTIONAL(pulled, more),    GB_OPTIONAL(pulled, in_sync),
    GB_OPTIONAL(pulled, resigned), GB_OPTIONAL(pulled, again),   GB_OPTIONAL(pulled, anew),
    GB_OPTIONAL(pulled, twin),     GB_OPTIONAL(pulled, large),   {0}};

gb_follower *gb_follower_new(gb_store *store, const gb_dialer *dialer, const gb_copy *self,
                             const gb_group *group, gb_following *news)
{
    gb_follower *follower = gb_alloc(1, sizeof *follower);
    *follower = (gb_follower){store, news, gb_link_new(dialer, false), gb_intake_new(store),
                              .pull = {*self, gb_random_id(), .follows = group->epoch}};
    gb_link_expect_waits(follower->link, 2 * GB_HEARTBEAT_MS);
    gb_link_connect(follower->link, group->members[0].endpoint.text, gb_now_ms());
    return follower;
}

void gb_follower_destroy(gb_follower **followerp)
{
    if (!*followerp)
        return;
    gb_link_destroy(&(*followerp)->link);
    gb_intake_destroy(&(*followerp)->intake);
    gb_free(followerp);
}

/* Returns the tag. */
static uint64_t send_pull(gb_follower *follower, bool report, gb_time time)
{
    gb_pull *pull = &follower->pull;
    pull->number++;
    pull->last = gb_history_last(gb_store_history(follower->store));
    pull->records = gb_store_end(follower->store);
    pull->synced = gb_store_synced(follower->store);
    pull->durable = gb_store_durable(follower->store);
    pull->unfit = follower->news->unfit;
    pull->report = report;
    gb_msg *request = gb_pull_request(pull);
    if (gb_intake_has_base(follower->intake))
        gb_intake_ask(follower->intake, gb_put_map(gb_root(request), "base"));
    pull->damaged = false;
    gb_link_send(follower->link, pull->number, request, time.now_ms);
    return pull->number;
}

/* The next pull says the same, so a report that is lost need not go again. */
static void send_report(gb_follower *follower, gb_time time)
{
    gb_link_withdraw(follower->link, send_pull(follower, true, time));
}

static void start_anew(gb_follower *follower)
{
    gb_link_withdraw(follower->link, follower->open_tag);
    follower->open_tag = follower->pull.place = 0;
    gb_intake_destroy(&follower->intake);
    follower->intake = gb_intake_new(follower->store);
}

static gb_status take_bytes(gb_follower *follower, const pulled *reply, gb_time time, gb_error *err)
{
    gb_array bytes;
    if (reply->base.value) {
        gb_log(GB_LOG_INFO, "taking a snapshot from the primary at %s",
               gb_link_endpoint(follower->link));
        start_anew(follower);
        return gb_intake_open_base(follower->intake, reply->base, err);
    }
    if (reply->piece.value && gb_intake_has_base(follower->intake)) {
        GB_TRY(gb_node_array(reply->piece, GB_UINT8, &bytes, err));
        return gb_intake_take_piece(follower->intake, bytes, &follower->news->has_base, err);
    }
    if (!reply->place)
        return GB_OK;
    follower->pull.place = reply->place;
    /* So that the next bytes travel while these are replayed. */
    if (reply->more)
        follower->open_tag = send_pull(follower, false, time);
    if (reply->large.value)
        return gb_intake_take_large(follower->intake, reply->large, err);
    GB_TRY(gb_node_array(reply->journal, GB_UINT8, &bytes, err));
    return gb_intake_take_journal(follower->intake, bytes, err);
}

static void give_up_for_now(gb_follower *follower, const gb_error *why, gb_time time)
{
    gb_error failure = *why;
    gb_explain(&failure, "can't follow the primary at %s", gb_link_endpoint(follower->link));
    if (strcmp(failure.text, follower->news->failure.text) != 0)
        gb_log(GB_LOG_ERROR, "%s", failure.text);
    follower->news->failure = failure;
    start_anew(follower);
    follower->resume_ms = time.now_ms + AFTER_FAILURE_MS;
}

static gb_status take_reply(gb_follower *follower, gb_msg *message, gb_time time, gb_error *err)
{
    gb_following *news = follower->news;
    pulled reply = {0};
    follower->open_tag = 0;
    if (gb_reply_status(message, err) != GB_OK ||
        gb_decode(gb_root(message), reply_schema, &reply, err) != GB_OK) {
        give_up_for_now(follower, err, time);
        return GB_OK;
    }
    news->has_twin = reply.twin;
    if (reply.anew)
        start_anew(follower);
    if (!reply.stamp) {
        follower->resume_ms = reply.again ? 0 : time.now_ms + AFTER_REFUSAL_MS;
        return GB_OK;
    }
    news->heard_ms = time.awake_ms;
    news->in_sync = reply.in_sync;
    news->resigned = reply.resigned;
    follower->pull.stamp = reply.stamp;
    follower->sync_to = reply.sync_to;
    const gb_status status = take_bytes(follower, &reply, time, err);
    if (status == GB_FAILED)
        return gb_explain(err, "can't replay a record from the primary");
    if (status != GB_OK)
        give_up_for_now(follower, err, time);
    follower->pull.damaged = status == GB_MALFORMED;
    const uint64_t end = gb_intake_has_base(follower->intake) ? 0 : gb_store_end(follower->store);
    news->lag = reply.end - GB_MIN(end, reply.end);
    if (!news->lag && news->failure.code != GB_OK && status == GB_OK)
        news->failure = (gb_error){0};
    return GB_OK;
}

gb_status gb_follower_advance(gb_follower *follower, gb_time time, gb_error *err)
{
    gb_store *store = follower->store;
    uint64_t tag;
    GB_AUTO_MSG *reply = gb_link_receive(follower->link, &tag, time.now_ms);
    if (reply)
        GB_TRY(take_reply(follower, reply, time, err));
    if (follower->news->has_base)
        return GB_OK;
    gb_store_start_sync(store, GB_MIN(follower->sync_to, gb_store_end(store)));
    if (!follower->open_tag && time.now_ms >= follower->resume_ms)
        follower->open_tag = send_pull(follower, false, time);
    else if (follower->open_tag && (follower->pull.records != gb_store_end(store) ||
                                    follower->pull.synced != gb_store_synced(store)))
        send_report(follower, time);
    gb_link_advance(follower->link, time.now_ms);
    const gb_error *denial = gb_link_take_denial(follower->link);
    if (denial)
        gb_log(GB_LOG_ERROR, "%s", denial->text);
    return GB_OK;
}

bool gb_follower_poll_item(const gb_follower *follower, zmq_pollitem_t *item)
{
    return gb_link_poll_item(follower->link, item);
}

bool gb_follower_leave(gb_follower *follower, gb_time time)
{
    if (!follower->pull.leaving) {
        follower->pull.leaving = true;
        send_report(follower, time);
    }
    return follower->news->in_sync && !follower->news->resigned &&
           time.awake_ms - follower->news->heard_ms < 2 * GB_HEARTBEAT_MS;
}

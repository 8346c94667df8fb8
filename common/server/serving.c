#include "common/server/serving.h"

#include "common/base/clock.h"
#include "protocol/reader.h"

static gb_status check_ready(void *context, int64_t now_ms, gb_error *err)
{
    const gb_dispatcher *dispatcher = ((gb_serving *)context)->dispatcher;
    const gb_replica *replica = dispatcher->out->replica;
    if (replica && !gb_replica_serves(replica))
        return gb_replica_check_standby(replica, err);
    return dispatcher->service->shown.check_ready(dispatcher->state, now_ms, err);
}

static void overview(void *context, gb_node map, int64_t now_ms)
{
    const gb_dispatcher *dispatcher = ((gb_serving *)context)->dispatcher;
    dispatcher->service->shown.overview(dispatcher->state, map, now_ms);
    gb_outbox_report_copies(dispatcher->out, map);
    const gb_replica *replica = dispatcher->out->replica;
    if (!replica || gb_replica_serves(replica))
        return;
    gb_error why;
    if (gb_replica_check_standby(replica, &why) == GB_OK)
        gb_error_set(&why, GB_OK, "the primary is at %s", gb_replica_primary(replica));
    gb_explain(&why, "this copy is a follower, and sees no shards or workers");
    gb_put_str(map, "problem", why.text);
}

static void expose_copy(const gb_outbox *out, gb_exposition *text)
{
    const gb_copy_figures now = gb_replica_measure(out->replica);
    gb_expose(text, GB_GAUGE, "copy_primary", "Whether this copy is the primary.", now.primary);
    gb_expose(text, GB_GAUGE, "copy_in_sync", "Whether it has all that was acknowledged.",
              now.in_sync);
    gb_expose(text, GB_GAUGE, "copy_lag_records", "How many of the primary's records it lacks.",
              (double)now.lag);
    gb_expose(text, GB_GAUGE, "copy_epoch", "How many primaries there have been.",
              (double)now.epoch);
    gb_expose(text, GB_GAUGE, "copies_in_sync", "The copies in sync, with the primary.",
              (double)now.copies_in_sync);
    gb_expose(text, GB_GAUGE, "copy_authority_up", "Whether a failover could be recorded now.",
              !gb_replica_authority_obstacle(out->replica));
}

static void expose_storage(gb_store_stats now, gb_exposition *text)
{
    gb_expose(text, GB_GAUGE, "journal_records", "Records since the last snapshot.",
              (double)now.journal_records);
    gb_expose(text, GB_GAUGE, "journal_bytes", "Their size.", (double)now.journal_bytes);
    gb_expose(text, GB_GAUGE, "journal_budget_bytes", "The most that it may be.",
              (double)now.journal_budget);
    gb_expose(text, GB_GAUGE, "journal_replay_seconds", "How long a replay would take.",
              now.replay_seconds);
    gb_expose(text, GB_GAUGE, "journal_set_aside_records", "Records that the last replay left out.",
              (double)now.set_aside_records);
    gb_expose(text, GB_COUNTER, "snapshots_total", "Snapshots written.", (double)now.snapshots);
    gb_expose(text, GB_GAUGE, "snapshot_bytes", "The size of the last snapshot.",
              (double)now.snapshot_bytes);
    gb_expose(text, GB_GAUGE, "snapshot_failing", "Whether the last attempt at a snapshot failed.",
              now.snapshot_error != NULL);
}

static void expose(void *context, gb_exposition *text, int64_t now_ms)
{
    const gb_serving *serving = context;
    const gb_dispatcher *dispatcher = serving->dispatcher;
    gb_expose_family(text, GB_COUNTER, "requests_total", "Requests answered.");
    gb_tally_expose_counts(serving->requests, text);
    gb_expose_family(text, GB_HISTOGRAM, "request_duration_seconds",
                     "Time from reading a request to sending its reply.");
    gb_tally_expose_durations(serving->requests, text);
    gb_expose(text, GB_COUNTER, "repeated_requests_total",
              "Changes that came again, and were not applied again.", (double)dispatcher->repeats);

    gb_expose(text, GB_GAUGE, "sessions", "Open sessions.",
              (double)gb_sessions_count(dispatcher->out->sessions));
    if (dispatcher->out->store)
        expose_storage(gb_store_measure(dispatcher->out->store), text);
    if (dispatcher->out->replica)
        expose_copy(dispatcher->out, text);
    dispatcher->service->shown.expose(dispatcher->state, text, now_ms);
}

gb_status gb_serving_start(gb_serving *serving, gb_dispatcher *dispatcher,
                           const gb_monitor_options *options, gb_error *err)
{
    if (!options->address)
        return GB_OK;
    *serving = (gb_serving){.dispatcher = dispatcher, .requests = gb_tally_new()};
    const gb_subject subject = {check_ready, expose, dispatcher->service->shown.page, overview};
    return gb_monitor_start(options, dispatcher->service->role, subject, serving, &serving->monitor,
                            err);
}

void gb_serving_release(gb_serving *serving)
{
    gb_monitor_destroy(&serving->monitor);
    gb_tally_destroy(&serving->requests);
}

void gb_serving_request(gb_serving *serving, gb_msg *request, gb_route *route)
{
    if (!serving->monitor)
        return;
    const char *op;
    gb_error ignored; /* a request without one counts as unknown */
    gb_node_str(gb_field(gb_root(request), "op"), &op, &ignored);
    route->tally_row = gb_tally_row(
        serving->requests,
        gb_dispatch_knows(serving->dispatcher, op) || strcmp(op, "follow") == 0 ? op : "unknown");
    route->arrived = gb_now_seconds();
}

void gb_serving_reply(gb_serving *serving, gb_msg *reply, const gb_route *route)
{
    if (serving->monitor)
        gb_tally_count(serving->requests, route->tally_row, reply,
                       gb_now_seconds() - route->arrived);
}

/* Has the merger set a lost shard aside, refills it from a checkpoint, and hands it back. Every
 * step can be done again, so a restore that was cut short is simply run anew. */
#include "backup/checkpoint.h"
#include "backup/checkpoint/shard_load.h"
#include "common/base/clock.h"
#include "common/system/process.h"
#include "supervisor/shards.h"

enum { POLL_MS = 50 };

static const char *fate_of(const shard_target *target, missing_rule missing)
{
    static const char *const fates[] = {
        [MISSING_REFUSE] = "missing", [MISSING_KEEP] = "kept", [MISSING_DROP] = "dropped"};
    return target->source ? "restored" : fates[target->pending ? MISSING_DROP : missing];
}

static gb_msg *summarize(const char *path, const gb_list *targets,
                         const shard_restore_options *options)
{
    static const char *const fates[] = {"restored", "kept", "dropped", "missing"};
    gb_msg *summary = gb_msg_new();
    gb_put_opt_str(gb_root(summary), "directory", path);
    gb_put_u64(gb_root(summary), "shard", options->shard);
    for (size_t k = 0; k < GB_COUNT(fates); k++) {
        const gb_node names = gb_put_list(gb_root(summary), fates[k]);
        for (size_t i = 0; i < targets->count; i++) {
            const shard_target *target = targets->items[i];
            if (strcmp(fate_of(target, options->missing), fates[k]) == 0)
                gb_put_str(names, NULL, target->name);
        }
    }
    return summary;
}

static gb_status check_none_missing(gb_node names, gb_error *err)
{
    const char *first;
    if (!gb_length(names))
        return GB_OK;
    GB_TRY(gb_node_str(gb_item(names, 0), &first, err));
    return gb_fail(err, GB_NOT_FOUND,
                   "the checkpoint lacks '%.60s'%s. Give --missing keep to go on with the other "
                   "shards' parts, or --missing drop",
                   first, gb_length(names) > 1 ? " and more, which --dry-run lists" : "");
}

static gb_msg *order_for(const char *op, const shard_load_order *order)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "shard", order->shard);
    gb_put_u64(gb_root(request), "restore", order->restore);
    return request;
}

/* Waits until the shard knows what the merger has decided, and notes which others are intact. */
static gb_status await_state(shard_load_order *order, const char *wanted, double timeout,
                             gb_error *err)
{
    for (const double deadline = gb_now_seconds() + timeout;;) {
        SHARD_REPORTS shards = {0};
        GB_TRY(shard_reports_ask(order->client, "shards", &shards, err));
        if (order->shard >= shards.count)
            return gb_fail(err, GB_OUT_OF_RANGE, "there is no shard %u", order->shard);
        for (size_t i = 0; i < shards.count; i++)
            order->intact[i] = i != order->shard &&
                               (shards.items[i].up || strcmp(shards.items[i].state, "away") == 0);
        const shard_report *report = &shards.items[order->shard];
        if (!report->joining && strcmp(report->state, wanted) == 0)
            return GB_OK;
        if (!report->joining && report->up)
            return gb_fail(err, GB_FAILED, "shard %u has come back with its data, and keeps it",
                           order->shard);
        if (gb_now_seconds() > deadline)
            return gb_fail(err, GB_TIMEOUT, "shard %u is not answering; is it running?",
                           order->shard);
        GB_TRY(gb_pause(POLL_MS, err));
    }
}

static gb_msg *ending(const shard_load_order *order, missing_rule missing)
{
    gb_msg *request = order_for("end_shard_restore", order);
    const gb_node restored = gb_put_list(gb_root(request), "restored");
    const gb_node origins = gb_put_list(gb_root(request), "origins");
    const gb_node dropped = gb_put_list(gb_root(request), "drop");
    for (size_t i = 0; i < order->targets->count; i++) {
        const shard_target *target = order->targets->items[i];
        if (target->source) {
            gb_put_u64(restored, NULL, target->id);
            gb_put_u64(origins, NULL, target->source->origin.checkpoint);
            gb_put_u64(origins, NULL, target->source->origin.object);
        } else if (target->pending || missing == MISSING_DROP) {
            gb_put_u64(dropped, NULL, target->id);
        }
    }
    return request;
}

static gb_status refill(shard_load_order *order, const saved_checkpoint *saved,
                        const shard_restore_options *options, gb_error *err)
{
    GB_TRY(gb_client_change(order->client, order_for("begin_shard_restore", order), NULL, err));
    GB_TRY(await_state(order, "restoring", options->timeout, err));
    if (shard_load(order, saved, err) != GB_OK ||
        gb_client_change(order->client, ending(order, options->missing), NULL, err) != GB_OK)
        return gb_explain(err, "shard %u is half restored, so run this again", order->shard);
    return await_state(order, "up", options->timeout, err);
}

gb_status checkpoint_restore_shard(gb_client *client, const char *path,
                                   const shard_restore_options *options, gb_msg **summary,
                                   gb_error *err)
{
    GB_AUTO(checkpoint_release) saved_checkpoint saved = {0};
    GB_AUTO(shard_plan_release) gb_list targets = {0};
    if (path)
        GB_TRY(checkpoint_open(&saved, path, err));
    GB_TRY(shard_plan_make(client, &saved, options->shard, &targets, err));
    GB_AUTO_MSG *result = summarize(path, &targets, options);
    if (!options->dry_run)
        GB_TRY(check_none_missing(gb_field(gb_root(result), "missing"), err));
    if (path)
        GB_TRY(checkpoint_visit(&saved, &(checkpoint_visitor){0}, err));
    shard_load_order order = {client, options->shard, gb_random_id(), &targets,
                              options->missing == MISSING_KEEP};
    if (!options->dry_run)
        GB_TRY(refill(&order, &saved, options, err));
    *summary = GB_MOVE(result);
    return GB_OK;
}

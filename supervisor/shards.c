#include "supervisor/shards.h"

#include "common/base/clock.h"
#include "common/system/process.h"
#include "protocol/schema.h"

#include <inttypes.h>

enum { POLL_MS = 50 };

static const gb_member report_schema[] = {
    GB_REQUIRED(shard_report, state),      GB_OPTIONAL(shard_report, endpoint),
    GB_OPTIONAL(shard_report, problem),    GB_OPTIONAL(shard_report, joining),
    GB_OPTIONAL(shard_report, readmitted), GB_OPTIONAL(shard_report, replicas),
    GB_OPTIONAL(shard_report, in_sync),    {0}};

static gb_status read_report(gb_node item, shard_report *shard, gb_error *err)
{
    *shard = (shard_report){"", "", ""};
    GB_TRY(gb_decode(item, report_schema, shard, err));
    shard->up = strcmp(shard->state, "up") == 0;
    return GB_OK;
}

static gb_status find_report(const shard_reports *shards, uint64_t shard, shard_report *report,
                             gb_error *err)
{
    const gb_node list =
        gb_field(gb_root(shards->reply), shard < shards->count ? "shards" : "spares");
    for (size_t i = 0; i < gb_length(list); i++)
        if (gb_field_is_u64(gb_item(list, i), "shard", shard))
            return read_report(gb_item(list, i), report, err);
    return gb_fail(err, GB_OUT_OF_RANGE, "there is no shard %" PRIu64, shard);
}

gb_status shard_reports_ask(gb_client *client, const char *op, shard_reports *shards, gb_error *err)
{
    GB_TRY(gb_client_read(client, gb_request_new(op), &shards->reply, err));
    gb_reader in = gb_read(gb_root(shards->reply), err);
    const gb_node list = gb_need_list(&in, "shards");
    shards->count = GB_MIN(gb_length(list), GB_MAX_SHARDS);
    for (size_t i = 0; i < shards->count; i++)
        GB_TRY(read_report(gb_item(list, i), &shards->items[i], err));
    return in.status;
}

void shard_reports_release(shard_reports *shards)
{
    gb_msg_destroy(&shards->reply);
}

gb_status shard_reports_add_details(gb_client *client, shard_reports *shards, gb_error *err)
{
    static const char *const details[] = {"kernels", "sessions", "storage", "slices"};
    gb_pending *asked[GB_MAX_SHARDS] = {0};
    for (size_t i = 0; i < shards->count; i++)
        if (shards->items[i].up)
            asked[i] = gb_client_send(client, (int)i, gb_request_new("status"), false);
    const gb_node root = gb_root(shards->reply);
    GB_AUTO_MSG *before = gb_msg_from(root);
    const gb_node list = gb_put_list(root, "shards");
    for (size_t i = 0; i < shards->count; i++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_fields(item, gb_item(gb_field(gb_root(before), "shards"), i));
        GB_AUTO_MSG *reply = NULL;
        if (asked[i] && gb_client_await(client, &asked[i], &reply, err) != GB_OK)
            gb_put_str(item, "problem", err->text);
        for (size_t k = 0; k < GB_COUNT(details); k++)
            gb_put_copy(item, details[k], gb_field(gb_root(reply), details[k]));
    }
    return gb_client_check(client, err);
}

static gb_msg *readmit_request(uint64_t shard, bool dry_run)
{
    gb_msg *request = gb_request_new("readmit");
    gb_put_u64(gb_root(request), "shard", shard);
    gb_put_bool(gb_root(request), "dry_run", dry_run);
    return request;
}

gb_status shard_readmit_dry_run(gb_client *client, uint64_t shard, gb_msg **cost, gb_error *err)
{
    return gb_client_read(client, readmit_request(shard, true), cost, err);
}

gb_status shard_readmit(gb_client *client, uint64_t shard, double timeout, gb_msg **cost,
                        gb_error *err)
{
    /* The merger holds its reply for some seconds, which may be more than the client's timeout, and
     * less than a shard needs that is stopped or starting. */
    const gb_status status = gb_client_change(client, readmit_request(shard, false), NULL, err);
    if (status != GB_OK && status != GB_TIMEOUT)
        return status;
    for (const double deadline = gb_now_seconds() + timeout;;) {
        SHARD_REPORTS shards = {0};
        GB_TRY(shard_reports_ask(client, "shards", &shards, err));
        shard_report report;
        GB_TRY(find_report(&shards, shard, &report, err));
        if (report.up && !report.joining) {
            *cost = gb_msg_from(report.readmitted);
            return GB_OK;
        }
        if (!report.joining && !report.readmitted.value)
            return gb_fail(err, GB_FAILED, "%s", report.problem);
        if (gb_now_seconds() > deadline)
            return gb_fail(
                err, GB_TIMEOUT,
                "shard %" PRIu64 " is not answering; it is readmitted when it next starts", shard);
        GB_TRY(gb_pause(POLL_MS, err));
    }
}

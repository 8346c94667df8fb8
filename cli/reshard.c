#include "cli/cli.h"
#include "cli/commands.h"
#include "protocol/schema.h"
#include "supervisor/supervisor.h"

#include <inttypes.h>

enum { POLL_MS = 50, PERCENT_A_LINE = 10 };

/* As the merger reports it. */
typedef struct {
    uint64_t move, from, to, moved_bytes, total_bytes;
    const char *phase, *problem, *code, *reason;
} move_report;

static const gb_member report_schema[] = {
    GB_REQUIRED(move_report, move),        GB_REQUIRED(move_report, from),
    GB_REQUIRED(move_report, to),          GB_REQUIRED(move_report, moved_bytes),
    GB_REQUIRED(move_report, total_bytes), GB_REQUIRED(move_report, phase),
    GB_OPTIONAL(move_report, problem),     GB_OPTIONAL(move_report, code),
    GB_OPTIONAL(move_report, reason),      {0}};

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

/* What the last line said, so that one comes only with news. */
typedef struct {
    char *state;
    uint64_t percent;
} progress;

static void release_progress(progress *shown)
{
    gb_free(&shown->state);
}

static void show_progress(const move_report *report, progress *shown)
{
    const uint64_t percent = 100 * report->moved_bytes / GB_MAX(report->total_bytes, 1);
    const char *problem = report->problem ? report->problem : "";
    const bool copying = strcmp(report->phase, "copying") == 0;
    GB_AUTO(gb_free) char *state = gb_format("%s %s", report->phase, problem);
    if (shown->state && strcmp(state, shown->state) == 0 &&
        !(copying && percent >= shown->percent + PERCENT_A_LINE))
        return;
    fprintf(stderr, "%" PRIu64 " to %" PRIu64 " shards: %s", report->from, report->to,
            report->phase);
    if (copying && report->total_bytes)
        fprintf(stderr, ", %" PRIu64 "%% of %.1f MiB", percent, mebibytes(report->total_bytes));
    fprintf(stderr, "%s%s\n", *problem ? "; waiting, as " : "", problem);
    release_progress(shown);
    *shown = (progress){GB_MOVE(state), percent};
}

/* Leaves the merger's `shards` in `reply`, once that move is no longer under way. */
static gb_status follow(cli_cluster *cluster, uint64_t move, gb_msg **reply, gb_error *err)
{
    GB_AUTO(release_progress) progress shown = {0};
    for (;;) {
        gb_msg_destroy(reply);
        GB_TRY(gb_client_read(cluster->client, gb_request_new("shards"), reply, err));
        const gb_node current = gb_field(gb_root(*reply), "move");
        if (!gb_field_is_u64(current, "move", move))
            return GB_OK;
        move_report report = {0};
        GB_TRY(gb_decode(current, report_schema, &report, err));
        show_progress(&report, &shown);
        GB_TRY(gb_pause(POLL_MS, err));
    }
}

static gb_status conclude(gb_node shards, uint64_t move, uint64_t count, gb_node result,
                          gb_error *err)
{
    move_report report = {.from = count};
    const gb_node last = gb_field(shards, "last_move");
    if (gb_field_is_u64(last, "move", move))
        GB_TRY(gb_decode(last, report_schema, &report, err));
    const size_t has = gb_length(gb_field(shards, "shards"));
    if (has != count)
        return gb_fail(err, gb_status_from_name(report.code ? report.code : ""),
                       "the move was undone, and the cluster has %zu shard%s: %s", has,
                       cli_plural(has), report.reason ? report.reason : "another has begun since");
    gb_put_u64(result, "shards", count);
    gb_put_u64(result, "from", report.from);
    gb_put_u64(result, "moved_bytes", report.moved_bytes);
    return GB_OK;
}

static gb_status print_result(gb_node result, bool is_local, gb_error *err)
{
    gb_reader in = gb_read(result, err);
    const uint64_t count = gb_need_u64(&in, "shards", 1, GB_MAX_SHARDS);
    const uint64_t from = gb_need_u64(&in, "from", 1, GB_MAX_SHARDS);
    printf("The cluster has %" PRIu64 " shard%s", count, cli_plural(count));
    if (from != count)
        printf("; %.1f MiB moved", mebibytes(gb_need_u64(&in, "moved_bytes", 0, UINT64_MAX)));
    if (from == count + 1 && !is_local)
        printf(". Shard %" PRIu64 " can be stopped", count);
    else if (from > count && !is_local)
        printf(". Shards %" PRIu64 " to %" PRIu64 " can be stopped", count, from - 1);
    puts(".");
    return in.status;
}

static gb_status reshard(cli_cluster *cluster, uint64_t count, gb_node result, gb_error *err)
{
    GB_TRY(cli_connect(cluster, err));
    const bool is_local = supervisor_run_shards(cluster->merger, count, true);
    gb_msg *request = gb_request_new("reshard");
    gb_put_u64(gb_root(request), "shards", count);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(cluster->client, request, &reply, err));
    gb_reader in = gb_read(gb_field(gb_root(reply), "move"), err);
    const uint64_t move = gb_opt_u64(&in, "move", 1, UINT64_MAX, 0);
    if (follow(cluster, move, &reply, err) != GB_OK)
        return gb_explain(
            err, "the move goes on, and 'gradbus reshard %" PRIu64 "' follows it again", count);
    if (is_local && !gb_has(gb_root(reply), "move"))
        supervisor_run_shards(cluster->merger, gb_length(gb_field(gb_root(reply), "shards")),
                              false);
    GB_TRY(conclude(gb_root(reply), move, count, result, err));
    return cluster->json ? GB_OK : print_result(result, is_local, err);
}

int cli_reshard(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {
        "gradbus reshard",
        "N [OPTION]...",
        "Moves a running cluster's data to shards 0 to N - 1, and returns when it has moved.\n"
        "Start new shards first, and stop removed ones afterwards, unless 'gradbus up' runs them.\n"
        "Run it again to follow a move that is under way, or with the old number to cancel it.",
        .options = {cli_cluster_flags(&cluster)},
        .least_arguments = 1,
        .most_arguments = 1};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    const uint64_t count = cli_whole_number(&command, "N", arguments.items[0]);
    if (count < 1 || count > GB_MAX_SHARDS)
        gb_usage_error(&command, "N must be from 1 to %d, not %" PRIu64, GB_MAX_SHARDS, count);
    GB_AUTO_MSG *result = gb_msg_new();
    gb_error err;
    const gb_status status = reshard(&cluster, count, gb_root(result), &err);
    return cli_conclude(&cluster, status, result, &err);
}

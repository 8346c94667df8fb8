#include "cli/cli.h"
#include "cli/commands.h"
#include "common/net/endpoint_list.h"
#include "supervisor/shards.h"

#include <inttypes.h>

static const double shard_timeout = 2;

static void print_copies(gb_node copies)
{
    for (size_t i = 0; i < gb_length(copies); i++) {
        gb_error ignored;
        gb_reader in = gb_read(gb_item(copies, i), &ignored);
        printf("       %-8s  %s ", gb_need_str(&in, "role"), gb_need_str(&in, "endpoint"));
        cli_print_fields(in.map, (const char *const[]){"role", "endpoint", NULL});
        putchar('\n');
    }
}

static gb_status check_copies(const shard_reports *shards, gb_error *err)
{
    for (size_t i = 0; i < shards->count; i++)
        if (shards->items[i].in_sync < shards->items[i].replicas)
            return gb_fail(err, GB_UNAVAILABLE,
                           "the cluster is serving, but shard %zu has only %" PRIu64 " of %" PRIu64
                           " copies in sync",
                           i, shards->items[i].in_sync, shards->items[i].replicas);
    return GB_OK;
}

/* Only the list of endpoints says how many copies the merger should have. */
static gb_status check_merger_copies(const char *merger, gb_node status, gb_error *err)
{
    gb_reader in = gb_read(status, err);
    const char *problem = gb_opt_str(&in, "authority_problem", NULL);
    GB_TRY(in.status);
    if (problem) {
        GB_AUTO(gb_free) char *text = gb_format("the merger can't fail over now: %s", problem);
        cli_warn(text);
    }
    const gb_node copies = gb_field(status, "copies");
    size_t in_sync = 0;
    for (size_t i = 0; i < gb_length(copies); i++)
        in_sync += gb_field_is_true(gb_item(copies, i), "in_sync");
    GB_AUTO(gb_endpoints_release) gb_list named = gb_endpoints_split(merger);
    const size_t wanted = GB_MAX(named.count, gb_length(copies));
    if (gb_length(copies) && in_sync < wanted)
        return gb_fail(err, GB_UNAVAILABLE,
                       "the cluster is serving, but the merger has only %zu of %zu copies in sync",
                       in_sync, wanted);
    return GB_OK;
}

static void print_shards(const shard_reports *shards, gb_node details)
{
    static const char *const only_in_json[] = {
        "journal_records",  "journal_budget", "replay_seconds",   "replay_budget",
        "replayed_records", "snapshots",      "snapshot_running", NULL};
    puts("\nShards");
    for (size_t i = 0; i < shards->count; i++) {
        const gb_node shard = gb_item(details, i);
        printf("  %zu  %s  %s ", i, shards->items[i].state, shards->items[i].endpoint);
        cli_print_fields(shard, (const char *const[]){"shard", "state", "endpoint", "slices",
                                                      "storage", "readmitted", "copies", NULL});
        cli_print_fields(gb_field(shard, "storage"), only_in_json);
        putchar('\n');
        print_copies(gb_field(shard, "copies"));
    }
}

static gb_status print_slice(size_t shard, gb_node slices, uint64_t object, gb_error *err)
{
    for (size_t i = 0; i < gb_length(slices); i++) {
        gb_reader in = gb_read(gb_item(slices, i), err);
        if (gb_need_u64(&in, "object", 0, UINT64_MAX) == object) {
            printf("\n    shard %zu:", shard);
            cli_print_fields(in.map, (const char *const[]){"object", NULL});
            break;
        }
        GB_TRY(in.status);
    }
    return GB_OK;
}

static gb_status print_objects(gb_node objects, gb_node shards, gb_error *err)
{
    for (size_t i = 0; i < gb_length(objects); i++) {
        const gb_node fields = gb_item(objects, i);
        object_description object;
        printf("%s  ", i ? "" : "\nObjects\n");
        GB_TRY(cli_print_object(fields, ": ", &object, err));
        if (gb_has(fields, "settings")) {
            printf("\n    settings:");
            cli_print_fields(gb_field(fields, "settings"), NULL);
        }
        for (size_t shard = 0; shard < gb_length(shards); shard++)
            GB_TRY(print_slice(shard, gb_field(gb_item(shards, shard), "slices"), object.id, err));
        putchar('\n');
    }
    return GB_OK;
}

static void print_section(const char *title, gb_node list)
{
    if (gb_length(list))
        printf("\n%s\n", title);
    for (size_t i = 0; i < gb_length(list); i++) {
        putchar(' ');
        cli_print_fields(gb_item(list, i),
                         (const char *const[]){"settings", "owns", "model", "copies", NULL});
        putchar('\n');
        print_copies(gb_field(gb_item(list, i), "copies"));
    }
}

static gb_status print_status(const char *merger, const shard_reports *shards, gb_error *err)
{
    const gb_node status = gb_root(shards->reply);
    gb_reader in = gb_read(status, err);
    printf("Merger at %s: %s; events on %s\n", merger,
           gb_opt_bool(&in, "ready") ? "ready" : "not ready", gb_need_str(&in, "publish"));
    GB_TRY(in.status);
    print_copies(gb_field(status, "copies"));
    print_shards(shards, gb_field(status, "shards"));
    print_section("Spare shards", gb_field(status, "spares"));
    if (gb_has(status, "move")) {
        printf("\nMove\n ");
        cli_print_fields(gb_field(status, "move"), (const char *const[]){"move", NULL});
        putchar('\n');
    }
    print_section("Workers", gb_field(status, "workers"));
    print_section("Jobs", gb_field(status, "jobs"));
    print_section("Pending commands", gb_field(status, "pending"));
    return print_objects(gb_field(status, "objects"), gb_field(status, "shards"), err);
}

static gb_status show_status(cli_cluster *cluster, gb_error *err)
{
    GB_TRY(cli_connect(cluster, err));
    SHARD_REPORTS shards = {0};
    GB_TRY(shard_reports_ask(cluster->client, "status", &shards, err));
    gb_client_set_timeout(cluster->client, shard_timeout);
    GB_TRY(shard_reports_add_details(cluster->client, &shards, err));
    if (cluster->json)
        cli_print_json(shards.reply);
    else
        GB_TRY(print_status(cluster->merger, &shards, err));
    fflush(stdout);
    for (size_t i = 0; i < shards.count; i++)
        if (!shards.items[i].up)
            return gb_fail(err, GB_UNAVAILABLE, "the cluster is not ready: %s",
                           shards.items[i].problem);
    GB_TRY(check_merger_copies(cluster->merger, gb_root(shards.reply), err));
    return check_copies(&shards, err);
}

int cli_status(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {"gradbus status", "[OPTION]...",
                                "Shows a cluster's shards, workers, jobs and objects.\nIt exits "
                                "with 1 unless every shard is up, and all copies are in sync.",
                                .options = {cli_cluster_flags(&cluster)}};
    gb_options_parse(&command, argc, argv);
    gb_error err;
    return cli_exit_code(show_status(&cluster, &err), &err);
}

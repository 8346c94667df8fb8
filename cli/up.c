#include "cli/cli.h"
#include "cli/commands.h"
#include "common/net/endpoint.h"
#include "common/net/endpoint_list.h"
#include "common/system/process.h"
#include "supervisor/state_dir.h"
#include "supervisor/supervisor.h"
#include "trainers/input_sources.h"

#include <inttypes.h>

static void show_log_line(const char *line)
{
    fputs(line, stderr);
}

static void report(const local_plan *plan, const supervised *cluster, bool json)
{
    const pid_file *processes = &cluster->processes;
    if (!json) {
        printf("%s is up, with %" PRIu64 " shard%s and %" PRIu64 " worker%s\n", plan->listen,
               plan->shards, cli_plural(plan->shards), plan->workers, cli_plural(plan->workers));
        if (plan->replicas > 1)
            printf("Each shard has %" PRIu64 " copies\n", plan->replicas);
        printf("Its data is in %s%s\n", cluster->data_dir,
               plan->data_dir ? "" : ", until 'gradbus down' removes it");
        printf("Its log is %s\n", cluster->paths.log);
        return;
    }
    GB_AUTO_MSG *message = gb_msg_new();
    const gb_node result = gb_root(message);
    gb_put_str(result, "merger", plan->listen);
    gb_put_str(result, "data_dir", cluster->data_dir);
    gb_put_str(result, "log", cluster->paths.log);
    gb_put_u64(result, "supervisor", (uint64_t)processes->supervisor.pid);
    const gb_node pids = gb_put_list(result, "pids");
    for (size_t i = 0; i < processes->count; i++)
        gb_put_u64(pids, NULL, (uint64_t)processes->services[i].pid);
    cli_print_json(message);
}

static gb_status bring_up(const gb_command *command, local_plan plan, bool temporary, bool json,
                          gb_error *err)
{
    GB_AUTO(gb_free) char *default_dir = NULL;
    if (!temporary && !plan.data_dir) {
        if (state_dir_default(plan.listen, &default_dir, err) != GB_OK ||
            state_dir_make(default_dir, err) != GB_OK)
            return gb_explain(err, "no place for the data; give --data-dir or --temporary");
        plan.data_dir = default_dir;
    }
    if (plan.data_dir)
        GB_TRY(state_dir_adopt(&plan, gb_option_source_of(command, "shards") != GB_FROM_DEFAULT,
                               gb_option_source_of(command, "replicas") != GB_FROM_DEFAULT, err));
    cli_check_http(command, &plan, "--keys or --insecure");
    gb_catch_stop_signals();
    supervised cluster;
    GB_TRY(supervisor_start(&plan, show_log_line, &cluster, err));
    report(&plan, &cluster, json);
    return GB_OK;
}

int cli_up(int argc, char **argv)
{
    local_plan plan = {GB_DEFAULT_MERGER, .shards = 2, .workers = 2, .replicas = 1};
    bool json = false, temporary = false;
    gb_strings work_dirs = {0}, read_from = {0};
    gb_option flags[] = {
        {"shards", "N", "how many shards, if the data is new", .integer = &plan.shards, .least = 1,
         .most = GB_MAX_SHARDS},
        {"replicas", "N", "how many copies of each shard, unless the data has more",
         .integer = &plan.replicas, .least = 1, .most = LOCAL_MOST_REPLICAS},
        {"workers", "N", "how many workers", .integer = &plan.workers, .most = LOCAL_MOST_WORKERS},
        {"data-dir", "DIR", "keep the data here (default: under ~/.local/state/gradbus)",
         .text = &plan.data_dir},
        {"temporary", NULL, "keep the data only until 'gradbus down'", .on = &temporary},
        {"max-memory", "SIZE", "limit the data of each shard, and of the merger, to this size",
         .bytes = &plan.max_memory, .no_default = true},
        {"listen", "ENDPOINT", "where the merger serves", .text = &plan.listen,
         .check = gb_endpoint_check},
        {"http", "HOST:PORT", "the merger's page and metrics; the others take the next ports",
         .text = &plan.http},
        {"keys", "DIR", "encrypt, and accept only the keys here", .text = &plan.keys},
        {"insecure", NULL, "without keys, let in other users and listen beyond loopback",
         .on = &plan.insecure, .exported = true},
        {"work-dir", "DIR", "where workers cache jobs' data (default: $TMPDIR, or else /var/tmp)",
         .texts = &work_dirs, .exported = true},
        {"read-from", "DIR|URL", "let jobs have the workers read their input under here",
         .texts = &read_from, .check = input_place_check, .has_urls = true, .exported = true},
        {"json", NULL, "print the result as JSON", .on = &json},
        {0},
    };
    const gb_command command = {
        "gradbus up", "[OPTION]...",
        "Starts a cluster in the background, with the data that it had before, and returns once "
        "it\n"
        "is ready. A supervisor restarts any service that ends. The services inherit the\n"
        "environment, so GRADBUS_PLUGIN, GRADBUS_SYNC and GRADBUS_LOG_FORMAT reach them.",
        .options = {flags}};
    gb_options_parse(&command, argc, argv);
    gb_error err;
    if (!plan.keys && !plan.insecure && gb_endpoint_check_private(plan.listen, &err) != GB_OK)
        gb_usage_error(&command, "--listen: %s", err.text);
    if (temporary && plan.data_dir) {
        const gb_option_source of_directory = gb_option_source_of(&command, "data-dir");
        if (of_directory == gb_option_source_of(&command, "temporary"))
            gb_usage_error(&command, "give either --data-dir or --temporary");
        temporary = of_directory != GB_FROM_FLAG;
        plan.data_dir = temporary ? NULL : plan.data_dir;
    }
    return cli_exit_code(bring_up(&command, plan, temporary, json, &err), &err);
}

int cli_down(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {
        "gradbus down", "[OPTION]...",
        "Stops the cluster that 'gradbus up' started, once its services have saved their state.",
        .options = {cli_cluster_flags(&cluster)}};
    cli_cluster_flag(&cluster, "merger")->help = "what 'gradbus up' was given as --listen";
    cli_cluster_flag(&cluster, "timeout")->help = "how long to wait for them";
    cli_cluster_flag(&cluster, "key")->help = "changes nothing: it stops them with a signal";
    cluster.timeout = 600; /* a service with much state takes a while to save it */
    gb_options_parse(&command, argc, argv);
    size_t stopped = 0;
    gb_error err;
    GB_AUTO(gb_endpoints_release) gb_list endpoints = gb_endpoints_split(cluster.merger);
    gb_status status = GB_NOT_FOUND;
    for (size_t i = 0; i < endpoints.count && status == GB_NOT_FOUND; i++)
        status =
            supervisor_stop(endpoints.items[i], cluster.timeout, show_log_line, &stopped, &err);
    GB_AUTO_MSG *result = gb_msg_new();
    gb_put_u64(gb_root(result), "stopped", stopped);
    return cli_conclude(&cluster, status, result, &err);
}

#include "cli/cli.h"

#include "common/monitor/address.h"
#include "common/net/endpoint_list.h"
#include "common/system/file.h"
#include "supervisor/connect.h"

#include <inttypes.h>
#include <sys/stat.h>

gb_option *cli_cluster_flags(cli_cluster *cluster)
{
    *cluster = (cli_cluster){
        .merger = GB_DEFAULT_MERGER,
        .table =
            {
                {"merger", "ENDPOINT", "the cluster's merger, or its copies with commas between",
                 .text = &cluster->merger, .check = gb_endpoints_check},
                {"timeout", "SECONDS", "how long to wait for a service (default 60; 5 at first)",
                 .real = &cluster->timeout, .least = 0.001},
                {"key", "FILE", "the key to connect with", .text = &cluster->key, .exported = true},
                {"json", NULL, "print the result as JSON", .on = &cluster->json},
            },
    };
    return cluster->table;
}

gb_option *cli_cluster_flag(cli_cluster *cluster, const char *name)
{
    gb_option *flag = cluster->table;
    while (strcmp(flag->name, name) != 0)
        flag++;
    return flag;
}

gb_status cli_connect(cli_cluster *cluster, gb_error *err)
{
    if (cluster->client)
        return GB_OK;
    gb_catch_stop_signals();
    return gb_client_open(cluster->merger, cluster->timeout, &cluster->client, err);
}

gb_status cli_connect_for_backup(cli_cluster *cluster, const char *draft, backup_hooks *hooks,
                                 gb_error *err)
{
    const cleanup_options options = {cluster->merger, draft, draft ? gb_remove_tree : NULL,
                                     cli_warn, backup_clean_cluster};
    GB_TRY(cleanup_start(&cluster->cleanup, &options, err));
    *hooks = (backup_hooks){cluster->cleanup.list, cli_warn};
    return cli_connect(cluster, err);
}

void cli_disconnect(cli_cluster *cluster)
{
    cleanup_finish(&cluster->cleanup);
    gb_client_destroy(&cluster->client);
}

gb_status cli_read(cli_cluster *cluster, gb_msg *request, gb_msg **reply, gb_error *err)
{
    GB_AUTO_MSG *taken = request;
    GB_TRY(cli_connect(cluster, err));
    return gb_client_read(cluster->client, GB_MOVE(taken), reply, err);
}

/* A name that looks like a path is taken for a mistyped one, unless --merger says otherwise. */
bool cli_model_is_in_cluster(const gb_command *command, const char *model)
{
    const gb_option_source merger = gb_option_source_of(command, "merger");
    struct stat info;
    const bool is_file = stat(model, &info) == 0 && !S_ISDIR(info.st_mode);
    return merger == GB_FROM_FLAG ||
           (!is_file && strcmp(model, "-") != 0 &&
            (merger == GB_FROM_ENVIRONMENT
                 ? !strchr(model, '/') && !gb_has_extension(model, ".safetensors")
                 : !strpbrk(model, "./")));
}

gb_status cli_lookup_contents(cli_cluster *cluster, const char *name, gb_msg **reply, gb_error *err)
{
    gb_msg *request = gb_request_named("lookup", name);
    gb_put_bool(gb_root(request), "contents", true);
    return cli_read(cluster, request, reply, err);
}

int cli_conclude(const cli_cluster *cluster, gb_status status, gb_msg *reply, const gb_error *err)
{
    if (status == GB_OK && cluster->json)
        cli_print_json(reply);
    return cli_exit_code(status, err);
}

uint64_t cli_whole_number(const gb_command *command, const char *what, const char *text)
{
    gb_number number;
    gb_error err;
    if (gb_number_parse(text, &number, &err) != GB_OK || !number.is_integer || number.integer < 0)
        gb_usage_error(command, "%s must be a whole number, not '%s'", what, text);
    return (uint64_t)number.integer;
}

void cli_check_http(const gb_command *command, const local_plan *plan, const char *remedy)
{
    if (!plan->http)
        return;
    const gb_address first =
        gb_address_of_flag(command, plan->http, plan->keys || plan->insecure, remedy);
    const uint64_t last_allowed = UINT16_MAX + 1 - local_service_count(plan, 0);
    if (first.port == 0 || first.port > last_allowed)
        gb_usage_error(command, "--http: each service takes the next port, so give 1 to %" PRIu64,
                       last_allowed);
}

int cli_run_change(cli_cluster *cluster, gb_msg *request)
{
    GB_AUTO_MSG *taken = request;
    GB_AUTO_MSG *reply = NULL;
    gb_error err;
    gb_status status = cli_connect(cluster, &err);
    if (status == GB_OK)
        status = gb_client_change(cluster->client, GB_MOVE(taken), &reply, &err);
    return cli_conclude(cluster, status, reply, &err);
}

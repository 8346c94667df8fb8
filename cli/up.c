#include "cli/commands.h"
#include "cli/roster.h"
#include "common/endpoint.h"
#include "common/process.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>
#include <zmq.h>

/* Otherwise the new shards would go and register with whichever merger has the address. */
static gb_status check_address_is_free(const char *endpoint, gb_error *err)
{
    void *context = gb_allocated(zmq_ctx_new());
    void *socket = gb_allocated(gb_socket_new(context, ZMQ_ROUTER, endpoint));
    gb_endpoint reachable;
    const gb_status status = gb_socket_listen(socket, endpoint, &reachable, err);
    zmq_close(socket);
    zmq_ctx_term(context);
    return status;
}

static gb_status bring_up(local_plan *plan, gb_node result, gb_error *err)
{
    GB_AUTO(gb_free) char *roster = NULL;
    GB_AUTO(gb_free) char *log_path = NULL;
    GB_AUTO(local_stop) local_cluster local = {0};
    if (plan->keys)
        GB_TRY(gb_cluster_identity_read(plan->keys, &(gb_identity){0}, err));
    GB_TRY(roster_path(plan->listen, "pids", &roster, err));
    GB_TRY(roster_path(plan->listen, "log", &log_path, err));
    local_cluster earlier;
    roster_read(roster, &earlier);
    if (earlier.count)
        return gb_fail(err, GB_ALREADY_EXISTS,
                       "a cluster at %s is running already; 'gradbus down' stops it", plan->listen);
    GB_TRY(check_address_is_free(plan->listen, err));
    plan->log_path = log_path;
    GB_TRY(local_spawn(&local, plan, err));
    /* Before the wait, which may be long, so that `down` finds them even if `up` is killed. */
    GB_TRY(roster_write(roster, &local, err));
    const gb_status status = local_await(&local, plan, err);
    roster_show_errors(log_path, 0);
    if (status != GB_OK) {
        local_stop(&local);
        unlink(roster);
        return status;
    }
    gb_put_str(result, "merger", plan->listen);
    gb_put_str(result, "log", log_path);
    gb_put_plain_array(result, "pids", (gb_array){GB_INT32, local.count, local.pids});
    local.count = 0;
    return GB_OK;
}

int cli_up(int argc, char **argv)
{
    local_plan plan = {GB_DEFAULT_MERGER, .shards = 2, .workers = 2};
    bool json = false;
    gb_strings work_dirs = {0};
    gb_option flags[] = {
        {"shards", "N", "how many shards", .integer = &plan.shards, .least = 1,
         .most = GB_MAX_SHARDS},
        {"workers", "N", "how many workers", .integer = &plan.workers, .most = LOCAL_MOST_WORKERS},
        {"data-dir", "DIR", "keep the cluster's state here", .text = &plan.data_dir},
        {"max-memory", "SIZE", "limit the data of each shard, and of the merger, to this size",
         .bytes = &plan.max_memory, .no_default = true},
        {"listen", "ENDPOINT", "where the merger serves", .text = &plan.listen,
         .check = gb_endpoint_check},
        {"http", "HOST:PORT", "the merger's page and metrics; the others take the next ports",
         .text = &plan.http},
        {"keys", "DIR", "encrypt, and accept only the keys here", .text = &plan.keys},
        {"insecure", NULL, "listen beyond loopback without keys", .on = &plan.insecure,
         .exported = true},
        {"work-dir", "DIR", "let workers read prepared data here, and not in /tmp and /var/tmp",
         .texts = &work_dirs, .exported = true},
        {"json", NULL, "print the result as JSON", .on = &json},
        {0},
    };
    const gb_command command = {
        "gradbus up", "[OPTION]...",
        "Starts a cluster in the background, and returns once it is ready. The services inherit\n"
        "the environment, so GRADBUS_PLUGIN, GRADBUS_SYNC and GRADBUS_LOG_FORMAT reach them.",
        .options = {flags}};
    gb_options_parse(&command, argc, argv);
    gb_error err;
    if (!plan.keys && !plan.insecure && gb_endpoint_check_private(plan.listen, &err) != GB_OK)
        gb_usage_error(&command, "--listen: %s", err.text);
    local_check_http(&command, &plan, "--keys or --insecure");
    gb_catch_stop_signals();
    GB_AUTO_MSG *result = gb_msg_new();
    const gb_status status = bring_up(&plan, gb_root(result), &err);
    if (status == GB_OK && json)
        cli_print_json(result);
    else if (status == GB_OK)
        printf("%s is up, with %" PRIu64 " shard%s and %" PRIu64 " worker%s; its log is %s\n",
               plan.listen, plan.shards, plan.shards == 1 ? "" : "s", plan.workers,
               plan.workers == 1 ? "" : "s", gb_str(gb_root(result), "log"));
    return cli_exit_code(status, &err);
}

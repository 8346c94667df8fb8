#include "cli/cli.h"
#include "cli/commands.h"
#include "common/base/clock.h"
#include "common/net/finder.h"
#include "common/system/json.h"
#include "protocol/wire.h"

#include <zmq.h>

static const double default_timeout = 10;

static gb_status parse_request(const char *text, gb_msg **request, gb_error *err)
{
    GB_AUTO(gb_free) char *input = NULL;
    size_t size = strlen(text);
    if (strcmp(text, "-") == 0) {
        size_t room = 0;
        const ssize_t got = getdelim(&input, &room, '\0', stdin);
        size = (size_t)GB_MAX(got, 0);
        text = size ? input : "";
    }
    if (gb_json_parse(text, size, request, err) != GB_OK)
        return gb_explain(err, "the request");
    if (!gb_has(gb_root(*request), "v"))
        gb_put_u64(gb_root(*request), "v", GB_PROTOCOL_VERSION);
    return gb_extent_check(gb_msg_extent(*request), err);
}

static bool wait_for(void *socket, int64_t deadline_ms)
{
    zmq_pollitem_t item = {socket, 0, ZMQ_POLLIN, 0};
    return zmq_poll(&item, 1, GB_MAX(deadline_ms - gb_now_ms(), 0)) > 0;
}

static gb_status await_connection(const gb_dialer *dialer, const char *endpoint,
                                  int64_t deadline_ms, void **socket, gb_error *err)
{
    GB_AUTO(gb_finder_destroy) gb_finder *finder = gb_finder_new(dialer, endpoint);
    while (gb_now_ms() < deadline_ms) {
        GB_TRY(gb_finder_advance(finder, gb_now_ms(), socket, err));
        if (*socket)
            break;
        zmq_pollitem_t item = gb_finder_poll_item(finder);
        zmq_poll(&item, 1, GB_LINK_STEP_MS);
    }
    return GB_OK;
}

static void close_socket(void **socket)
{
    if (*socket)
        zmq_close(*socket);
}

/* The request goes as it is written, and only once: without a session a retry could apply twice. */
static gb_status exchange(const gb_dialer *dialer, const char *endpoint, double timeout,
                          gb_msg *request, gb_msg **reply, gb_error *err)
{
    const int64_t deadline_ms = gb_now_ms() + (int64_t)GB_MIN(timeout * 1000, INT32_MAX);
    GB_AUTO(close_socket) void *socket = NULL;
    GB_TRY(await_connection(dialer, endpoint, deadline_ms, &socket, err));
    if (!socket || !gb_msg_send(request, socket, NULL))
        return gb_fail(err, GB_TIMEOUT, "could not connect to %s in %g s", endpoint, timeout);
    gb_error_set(err, GB_TIMEOUT, "no reply from %s in %g s; the outcome is unknown", endpoint,
                 timeout);
    return wait_for(socket, deadline_ms) ? gb_msg_receive(socket, NULL, reply, err) : GB_TIMEOUT;
}

static gb_status call(const cli_cluster *cluster, const char *text, gb_error *err)
{
    GB_AUTO_MSG *request = NULL;
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(parse_request(text, &request, err));
    GB_AUTO(gb_dialer_close) gb_dialer dialer = {0};
    GB_TRY(gb_dialer_open(NULL, &dialer, err));
    GB_TRY(exchange(&dialer, cluster->merger, cluster->timeout, request, &reply, err));
    gb_json_print(gb_root(reply), stdout);
    return gb_reply_status(reply, err);
}

int cli_call(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {
        "gradbus call",
        "REQUEST [OPTION]...",
        "Sends one request, a JSON object or - for standard input, and prints the reply. It adds\n"
        "the protocol version, and never retries.\n"
        "For example: gradbus call '{\"op\": \"get\", \"name\": \"w\", \"rows\": [0]}'",
        .options = {cli_cluster_flags(&cluster)},
        .least_arguments = 1,
        .most_arguments = 1};
    cli_cluster_flag(&cluster, "merger")->help = "the cluster's merger, or a shard";
    cli_cluster_flag(&cluster, "timeout")->help = "how long to wait for the reply";
    cli_cluster_flag(&cluster, "json")->help = "changes nothing: the reply is always JSON";
    cluster.timeout = default_timeout;
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    gb_error err;
    return cli_exit_code(call(&cluster, arguments.items[0], &err), &err);
}

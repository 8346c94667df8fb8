#include "cli/cli.h"

#include "common/json.h"
#include "common/process.h"
#include "protocol/text.h"

#include <inttypes.h>
#include <poll.h>

/* A cluster that is there may take a while to restart. One that never answered is likely a typo. */
static const double usual_timeout = 60;
static const double first_contact_timeout = 5;

gb_option *cli_cluster_flags(cli_cluster *cluster)
{
    *cluster = (cli_cluster){
        .merger = GB_DEFAULT_MERGER,
        .table =
            {
                {"merger", "ENDPOINT", "the cluster's merger", .text = &cluster->merger},
                {"timeout", "SECONDS", "how long to wait for a service (default 60; 5 at first)",
                 .real = &cluster->timeout, .least = 0.001},
                {"key", "FILE", "the key to connect with", .text = &cluster->key, .exported = true},
                {"json", NULL, "print the result as JSON", .on = &cluster->json},
            },
    };
    return cluster->table;
}

gb_status cli_check_interrupt(void *unused, gb_error *err)
{
    (void)unused;
    return gb_stop_signal() ? gb_fail(err, GB_INTERRUPTED, "interrupted") : GB_OK;
}

gb_status cli_pause(int milliseconds, gb_error *err)
{
    GB_TRY(cli_check_interrupt(NULL, err));
    poll(NULL, 0, milliseconds);
    return cli_check_interrupt(NULL, err);
}

gb_status cli_connect(cli_cluster *cluster, gb_error *err)
{
    if (cluster->client)
        return GB_OK;
    const double given = cluster->timeout;
    gb_catch_stop_signals();
    GB_TRY(gb_client_new(cluster->merger, given ? given : usual_timeout, &cluster->client, err));
    gb_client_on_wait(cluster->client, cli_check_interrupt, NULL);
    return gb_client_greet(cluster->client, given ? given : first_contact_timeout, err);
}

void cli_disconnect(cli_cluster *cluster)
{
    gb_client_destroy(&cluster->client);
}

gb_status cli_read(cli_cluster *cluster, gb_msg *request, gb_msg **reply, gb_error *err)
{
    GB_AUTO_MSG *taken = request;
    GB_TRY(cli_connect(cluster, err));
    return gb_client_read(cluster->client, GB_MOVE(taken), reply, err);
}

gb_status cli_change(cli_cluster *cluster, gb_msg *request, gb_msg **reply, gb_error *err)
{
    GB_AUTO_MSG *taken = request;
    GB_TRY(cli_connect(cluster, err));
    return gb_client_change(cluster->client, GB_MOVE(taken), reply, err);
}

gb_status cli_lookup_contents(cli_cluster *cluster, const char *name, gb_msg **reply, gb_error *err)
{
    gb_msg *request = gb_request_named("lookup", name);
    gb_put_bool(gb_root(request), "contents", true);
    return cli_read(cluster, request, reply, err);
}

gb_status cli_check_name_is_free(cli_cluster *cluster, const char *name, gb_error *err)
{
    const gb_status status = cli_read(cluster, gb_request_named("lookup", name), NULL, err);
    if (status == GB_OK)
        return gb_fail(err, GB_ALREADY_EXISTS, "the cluster already has something named '%s'",
                       name);
    return status == GB_NOT_FOUND ? GB_OK : status;
}

int cli_exit_code(gb_status status, const gb_error *err)
{
    if (status == GB_OK)
        return GB_EXIT_DONE;
    fprintf(stderr, "gradbus: %s\n", err->text);
    return GB_EXIT_FAILED;
}

int cli_conclude(const cli_cluster *cluster, gb_status status, gb_msg *reply, const gb_error *err)
{
    if (status == GB_OK && cluster->json)
        cli_print_json(reply);
    return cli_exit_code(status, err);
}

static const char *key_at(gb_node map, size_t index)
{
    const char *key;
    gb_error ignored;
    gb_node_str(gb_key(map, index), &key, &ignored);
    return key;
}

void cli_print_json(gb_msg *reply)
{
    GB_AUTO_MSG *shown = gb_msg_new();
    const gb_node map = gb_root(reply);
    for (size_t i = 0; i < gb_length(map); i++)
        if (strcmp(key_at(map, i), "id") != 0)
            gb_put_copy(gb_root(shown), key_at(map, i), gb_item(map, i));
    gb_json_print(gb_root(shown), stdout);
}

void cli_print_fields(gb_node map, const char *const *skipped)
{
    for (size_t i = 0; i < gb_length(map); i++) {
        const char *const *skip = skipped;
        while (skip && *skip && strcmp(*skip, key_at(map, i)) != 0)
            skip++;
        if (skip && *skip)
            continue;
        GB_AUTO(gb_free) char *value = gb_json_text(gb_item(map, i));
        GB_AUTO(gb_free) char *field = gb_format(" %s=%s", key_at(map, i), value);
        gb_text_make_printable(field);
        fputs(field, stdout);
    }
}

void cli_print_shape(gb_node object)
{
    if (strcmp(gb_str(object, "kind"), "model") == 0) {
        printf("model, %s, %zu arrays, %" PRIu64 " merges%s", gb_str(object, "dtype"),
               gb_length(gb_field(object, "sizes")), gb_u64(object, "merges"),
               gb_bool(object, "converged") ? ", converged" : "");
        return;
    }
    if (strcmp(gb_str(object, "kind"), "table") == 0) {
        printf("table, dim %" PRIu64 ", %s, lr %g%s", gb_u64(object, "dim"),
               gb_str(object, "optimizer"), gb_f64(object, "lr"),
               gb_bool(object, "pending") ? ", being created" : "");
        return;
    }
    printf("%s matrix, %s, %" PRIu64 " x ", gb_bool(object, "sparse") ? "sparse" : "dense",
           gb_str(object, "dtype"), gb_u64(object, "rows"));
    if (gb_has(object, "cols"))
        printf("%" PRIu64, gb_u64(object, "cols"));
    else
        printf("2^64");
    if (gb_bool(object, "pending"))
        printf(", being created");
}

uint64_t cli_whole_number(const gb_command *command, const char *what, const char *text)
{
    gb_number number;
    gb_error err;
    if (gb_number_parse(text, &number, &err) != GB_OK || !number.is_integer || number.integer < 0)
        gb_usage_error(command, "%s must be a whole number, not '%s'", what, text);
    return (uint64_t)number.integer;
}

int cli_run_change(cli_cluster *cluster, gb_msg *request)
{
    GB_AUTO_MSG *reply = NULL;
    gb_error err;
    const gb_status status = cli_change(cluster, request, &reply, &err);
    return cli_conclude(cluster, status, reply, &err);
}

gb_msg *cli_job_request(const char *op, uint64_t job)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "job", job);
    return request;
}

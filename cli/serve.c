#include "serve/serve.h"

#include "cli/cli.h"
#include "cli/commands.h"
#include "common/monitor/monitor.h"
#include "common/system/cpu.h"
#include "common/system/log.h"

static const char summary[] =
    "Answers /predict, /recommend and /similar over HTTP, and follows the model as it changes.\n"
    "MODEL is a file, or with --merger a name in the cluster. Beyond loopback it needs a token,\n"
    "from --token-file or " SERVE_TOKEN_VARIABLE ".";

/* The flags that every service has, with what they mean here. */
static gb_option *http_flags(gb_monitor_options *options)
{
    gb_option *flags = gb_monitor_flags(options);
    options->address = "127.0.0.1:8700";
    flags[0].help = "where to listen";
    flags[1].help = "without a token, also answer this user of the machine";
    return flags;
}

static gb_option *cluster_flags(cli_cluster *cluster)
{
    gb_option *flags = cli_cluster_flags(cluster);
    cluster->timeout = 5;
    cli_cluster_flag(cluster, "timeout")->help = "how long to wait for a service";
    *cli_cluster_flag(cluster, "json") = (gb_option){0};
    return flags;
}

int cli_serve(int argc, char **argv)
{
    serve_settings settings = {
        .max_body = 8 << 20, .max_rows = 10000, .max_connections = 1024, .request_timeout = 10};
    bool quiet = false;
    gb_option flags[] = {
        {"token-file", "FILE", "answer only those who send a token that is a line of this file",
         .text = &settings.token_file},
        {"positive", "LABEL", "the class that a click model scores (default: as in training)",
         .text = &settings.positive},
        {"reconstruct", NULL, "give an auto-encoder's output, and not its code",
         .on = &settings.reconstruct},
        {"max-body", "BYTES", "the largest request", .bytes = &settings.max_body, .least = 1,
         .most = 1 << 30},
        {"max-rows", "N", "the most rows in a request", .integer = &settings.max_rows, .least = 1},
        {"max-connections", "N", "the most open connections", .integer = &settings.max_connections,
         .least = 1, .most = 16384},
        {"request-timeout", "SECONDS",
         "for a client to send a request, and again to take the answer",
         .real = &settings.request_timeout, .least = 0.1, .most = 3600},
        {"threads", "N", "how many requests are worked on at once (default: 4 for each core)",
         .integer = &settings.threads, .least = 1, .most = 16384},
        {"max-memory", "BYTES",
         "read a live model from the shards if its copy is larger (default: a third of the memory)",
         .bytes = &settings.max_memory, .no_default = true},
        {"quiet", NULL, "log only warnings and errors", .on = &quiet},
        {0},
    };
    gb_monitor_options http;
    cli_cluster cluster;
    const gb_command command = {"gradbus serve",
                                "MODEL [OPTION]...",
                                summary,
                                .options = {http_flags(&http), flags, cluster_flags(&cluster)},
                                .least_arguments = 1,
                                .most_arguments = 1};
    settings.model = gb_options_parse(&command, argc, argv).items[0];
    gb_log_setup("serve", quiet);
    gb_monitor_apply_flags(&http, &command, true, NULL);
    settings.address = gb_address_of_flag(&command, http.address, true, NULL);
    settings.user = http.user;
    /* Without --merger, waiting for a cluster would hide a mistyped path. */
    if (gb_option_source_of(&command, "merger") != GB_FROM_DEFAULT &&
        cli_model_is_in_cluster(&command, settings.model))
        settings.merger = cluster.merger;
    settings.timeout = cluster.timeout;
    if (settings.threads == 0)
        settings.threads = UINT64_C(4) * gb_cpu_count();
    if (gb_option_source_of(&command, "max-memory") == GB_FROM_DEFAULT)
        settings.max_memory = gb_memory_limit() / 3;

    GB_AUTO(access_rules_clear) access_rules access = {0};
    gb_error err;
    gb_status status = access_rules_init(&access, &settings, &err);
    if (status == GB_OK && access.tokens.count == 0 && !gb_address_is_loopback(settings.address))
        gb_usage_error(&command,
                       "--http: %s is beyond loopback, where anyone could ask the model: give a "
                       "token in --token-file or " SERVE_TOKEN_VARIABLE,
                       http.address);
    if (status == GB_OK)
        status = serve_run(&settings, &access, &err);
    if (status == GB_IO_ERROR && !settings.merger &&
        cli_model_is_in_cluster(&command, settings.model)) {
        const gb_error absence = err;
        gb_error_set(&err, status, "%s; for a model in a cluster, give --merger", absence.text);
    }
    return cli_exit_code(status, &err);
}

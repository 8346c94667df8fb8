#include "services/merger/merger.h"

#include "common/etcd/authority.h"
#include "common/net/endpoint.h"
#include "common/server/server.h"
#include "common/system/process.h"

static gb_authority *open_etcd(const gb_command *command, const gb_server_options *options,
                               gb_etcd_options *etcd)
{
    if (!etcd->urls) {
        for (const gb_option *flag = etcd->table; flag->name; flag++)
            if (flag->source == GB_FROM_FLAG)
                gb_usage_error(command, "--%s needs --etcd", flag->name);
        return NULL;
    }
    if (!options->data_dir)
        gb_usage_error(command, "--etcd needs --data-dir, with a directory for each copy");
    etcd->insecure = options->insecure;
    gb_authority *authority;
    gb_error err;
    if (gb_etcd_open(etcd, &authority, &err) != GB_OK)
        gb_usage_error(command, "%s", err.text);
    return authority;
}

int main(int argc, char **argv)
{
    merger_state merger = {0};
    gb_server_options options;
    gb_etcd_options etcd;
    uint64_t shards = 0;
    gb_option flags[] = {
        {"shards", "N", "how many shards a new cluster has; 'gradbus reshard' changes that",
         .integer = &shards, .least = 1, .most = GB_MAX_SHARDS, .required = true},
        {"replicas", "N",
         "how many copies of each shard to keep in sync (default: as before, or 1)",
         .integer = &merger.replicas_flag, .least = 1, .most = GB_MAX_COPIES, .no_default = true},
        {"advertise", "ENDPOINT", "where its other copies reach it, if not where it listens",
         .text = &options.advertise, .check = gb_endpoint_check},
        {"publish", "ENDPOINT", "where to publish events (default: any free port)",
         .text = &options.publish},
        {"advertise-publish", "ENDPOINT", "where subscribers reach that, if not at --publish",
         .text = &merger.advertise_publish},
        {"max-memory", "SIZE", "limit models and row names to this size (default: half the memory)",
         .bytes = &merger.max_memory, .no_default = true},
        {"public-page", NULL, "with --http, show the page to other machines too; it has no login",
         .on = &options.monitor.public_page},
        {0},
    };
    const gb_command command = {
        "gradbus-merger",
        "--shards N [OPTION]...",
        "Keeps a cluster's catalog, relays requests to its shards, merges updates and runs jobs.",
        .options = {flags, gb_server_flags(&options, GB_DEFAULT_MERGER), options.monitor.table,
                    gb_etcd_flags(&etcd)},
    };
    gb_options_parse(&command, argc, argv);
    gb_error err;
    if (merger.advertise_publish && gb_endpoint_check(merger.advertise_publish, &err) != GB_OK)
        gb_usage_error(&command, "%s", err.text);
    const gb_endpoint beside = gb_endpoint_beside(options.listen, "events");
    if (!options.publish)
        options.publish = beside.text;
    options.authority = open_etcd(&command, &options, &etcd);

    GB_AUTO(gb_server_destroy) gb_server *server = gb_server_new("merger", &command, &options);
    merger.cluster = gb_random_id();
    merger.shard_count = merger.shards_flag = (uint32_t)shards;
    merger.owner_only = !options.keys && !options.insecure;
    merger.watched = options.monitor.address != NULL;
    merger.out = gb_server_outbox(server);
    const int exit_code = gb_server_run(server, &merger_service, &merger);
    merger_release(&merger);
    return exit_code;
}

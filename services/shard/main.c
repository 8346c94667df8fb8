#include "services/shard/shard.h"

#include "common/net/endpoint.h"
#include "common/net/endpoint_list.h"
#include "common/server/server.h"
#include "common/system/log.h"
#include "common/system/process.h"
#include "engine/memory/pages.h"

int main(int argc, char **argv)
{
    GB_AUTO(shard_release) shard_state shard = {.merger = GB_DEFAULT_MERGER};
    uint64_t id = 0;
    gb_strings plugins = {0};
    gb_server_options options;
    gb_option flags[] = {
        {"merger", "ENDPOINT", "the cluster's merger, or its copies with commas between",
         .text = &shard.merger, .check = gb_endpoints_check},
        {"id", "K", "which shard this is, from 0", .integer = &id, .most = GB_MAX_SHARDS - 1,
         .required = true},
        {"advertise", "ENDPOINT", "where others reach it, if not where it listens",
         .text = &options.advertise, .check = gb_endpoint_check},
        {"advertise-loopback", "ENDPOINT", "the same, for those who reach the merger on loopback",
         .text = &shard.advertise_loopback, .check = gb_endpoint_check},
        {"max-memory", "SIZE", "refuse changes that would take the data past this size",
         .bytes = &shard.max_memory, .no_default = true},
        {"plugin", "FILE", "a shared object with more functions", .texts = &plugins},
        {0},
    };
    const gb_command command = {
        "gradbus-shard",
        "--merger ENDPOINT --id K [OPTION]...",
        "Holds one slice of every matrix, and runs functions on it.",
        .options = {flags, gb_server_flags(&options, "tcp://127.0.0.1:0"), options.monitor.table},
    };
    gb_options_parse(&command, argc, argv);

    shard.files.folder = options.data_dir;
    shard.id = (uint32_t)id;
    gb_pages_set_limit(shard.max_memory);
    GB_AUTO(gb_free) char *name = gb_format("shard %u", shard.id);
    GB_AUTO(gb_server_destroy) gb_server *server = gb_server_new(name, &command, &options);
    shard.out = gb_server_outbox(server);
    shard.files.out = shard.out;
    shard.functions = gb_psf_table_new();
    for (size_t i = 0; i < plugins.count; i++) {
        gb_error err;
        if (gb_psf_table_load_plugin(shard.functions, plugins.items[i], &err) != GB_OK) {
            gb_log(GB_LOG_ERROR, "%s", err.text);
            return GB_EXIT_FAILED;
        }
    }
    shard.incarnation = gb_random_id();
    shard.boot = gb_random_id();
    return gb_server_run(server, &shard_service, &shard);
}

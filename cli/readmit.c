#include "cli/cli.h"
#include "cli/commands.h"

int cli_readmit(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {
        "gradbus readmit",
        "SHARD [OPTION]...",
        "Lets a shard that the merger has refused join as it now is. Each object whose slice it\n"
        "lacks is dropped from the cluster, and each slice that the merger doesn't know is erased.",
        .options = {cli_cluster_flags(&cluster)},
        .least_arguments = 1,
        .most_arguments = 1};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    const uint64_t shard = cli_whole_number(&command, "SHARD", arguments.items[0]);
    gb_msg *request = gb_request_new("readmit");
    gb_put_u64(gb_root(request), "shard", shard);
    return cli_run_change(&cluster, request);
}

#include "cli/cli.h"
#include "cli/commands.h"

int cli_rename(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    bool replace = false;
    gb_option flags[] = {{"replace", NULL, "drop what has the new name", .on = &replace}, {0}};
    const gb_command command = {
        "gradbus rename",
        "OLD NEW [OPTION]...",
        "Renames an object. Whoever looks up NEW meanwhile finds the old or the new.",
        .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 2,
        .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    gb_msg *request = gb_request_named("rename", arguments.items[0]);
    gb_put_str(gb_root(request), "to", arguments.items[1]);
    gb_put_bool(gb_root(request), "replace", replace);
    return cli_run_change(&cluster, request);
}

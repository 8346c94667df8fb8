#include "cli/cli.h"
#include "cli/commands.h"

int cli_drop(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {"gradbus drop",
                                "NAME [OPTION]...",
                                "Removes a matrix, a table or a model, and frees its memory.",
                                .options = {cli_cluster_flags(&cluster)},
                                .least_arguments = 1,
                                .most_arguments = 1};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    return cli_run_change(&cluster, gb_request_named("drop", arguments.items[0]));
}

#include "cli/cli.h"
#include "cli/commands.h"

int cli_ls(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {"gradbus ls", "[OPTION]...",
                                "Lists a cluster's matrices, tables and models.",
                                .options = {cli_cluster_flags(&cluster)}};
    gb_options_parse(&command, argc, argv);
    GB_AUTO_MSG *reply = NULL;
    gb_error err;
    const gb_status status = cli_read(&cluster, gb_request_new("list"), &reply, &err);
    const gb_node objects = gb_field(gb_root(reply), "objects");
    for (size_t i = 0; !cluster.json && i < gb_length(objects); i++) {
        printf("%s\t", gb_str(gb_item(objects, i), "name"));
        cli_print_shape(gb_item(objects, i));
        putchar('\n');
    }
    return cli_conclude(&cluster, status, reply, &err);
}

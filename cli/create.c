#include "cli/cli.h"
#include "cli/commands.h"

int cli_create(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    gb_shape shape = {0};
    const char *dtype = "float32";
    bool exist_ok = false;
    gb_option flags[] = {
        {"rows", "N", "how many rows", .integer = &shape.rows, .least = 1, .required = true},
        {"cols", "N", "how many columns; a sparse matrix has 2^64 without it",
         .integer = &shape.cols, .least = 1},
        {"dtype", "TYPE", "float32, float64, int32 or int64", .text = &dtype},
        {"sparse", NULL, "store only the columns that are written", .on = &shape.sparse},
        {"exist-ok", NULL, "accept a matrix of this name and shape", .on = &exist_ok},
        {0},
    };
    const gb_command command = {
        "gradbus create",           "NAME --rows N --cols N [OPTION]...",
        "Makes a matrix of zeros.", .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 1,       .most_arguments = 1};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    gb_error err;
    if (gb_dtype_from_name(dtype, &shape.dtype, &err) != GB_OK)
        gb_usage_error(&command, "--dtype: %s", err.text);
    if (!shape.cols && !shape.sparse)
        gb_usage_error(&command, "a dense matrix needs --cols");
    gb_msg *request = gb_request_named("create_matrix", arguments.items[0]);
    gb_shape_write(&shape, gb_root(request));
    gb_put_bool(gb_root(request), "exist_ok", exist_ok);
    return cli_run_change(&cluster, request);
}

#include "cli/cli.h"
#include "cli/commands.h"
#include "cli/scoring.h"
#include "cli/tabular.h"

static gb_status predict(scoring *run, gb_error *err)
{
    const scorer *kind;
    GB_TRY(scoring_open(run, &kind, err));
    if (!kind->predict)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is not a model that predicts; for vectors, see 'gradbus similar'",
                       run->model_path);
    GB_TRY(kind->predict(run, err));
    scoring_print_end(run);
    return GB_OK;
}

int cli_predict(int argc, char **argv)
{
    GB_AUTO(scoring_close) scoring run = {0};
    tabular_flags table = {0};
    gb_option flags[] = {
        {"reconstruct", NULL, "print an auto-encoder's output, and not its code",
         .on = &run.reconstruct},
        TABULAR_FORMAT_OPTIONS(table),
        {"json", NULL, "print one JSON object", .on = &run.json},
        {0},
    };
    const gb_command command = {
        "gradbus predict",
        "MODEL INPUT [OPTION]...",
        "Prints a line for each row of INPUT, with the prediction first. It needs no cluster.",
        .options = {flags},
        .least_arguments = 2,
        .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    run.model_path = arguments.items[0];
    run.input = arguments.items[1];
    run.format = tabular_format(&table, &command);
    gb_error err;
    return cli_exit_code(predict(&run, &err), &err);
}

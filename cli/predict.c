#include "cli/commands.h"
#include "cli/report.h"
#include "cli/scoring.h"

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
    gb_option flags[] = {
        {"reconstruct", NULL, "print an auto-encoder's output, and not its code",
         .on = &run.reconstruct},
        {"json", NULL, "print one JSON object", .on = &run.json},
        {0},
    };
    scoring_parse(
        &run, "gradbus predict",
        "Prints a line for each row of INPUT, with the prediction first. It needs no cluster.",
        flags, argc, argv);
    gb_error err;
    return cli_exit_code(predict(&run, &err), &err);
}

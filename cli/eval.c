#include "cli/commands.h"
#include "cli/report.h"
#include "cli/scoring.h"

int cli_eval(int argc, char **argv)
{
    GB_AUTO(scoring_close) scoring run = {.vocabulary = 300000};
    gb_option flags[] = {
        {"label", "COLUMN", "the labels' column, if not the same as in training",
         .text = &run.label},
        {"labels", "IDX_FILE", "the labels of an IDX input", .text = &run.labels},
        {"vocabulary", "N", "for vectors: use only the model's first N words",
         .integer = &run.vocabulary, .least = 1},
        {"case-sensitive", NULL, "for vectors: tell Paris from paris", .on = &run.case_sensitive},
        {"json", NULL, "changes nothing: the result is always JSON", .on = &run.json},
        {0},
    };
    scoring_parse(&run, "gradbus eval",
                  "Prints a model's metrics on INPUT as one JSON object. It needs no cluster.\n"
                  "For word vectors, INPUT lists scored pairs of words, or analogies.",
                  flags, argc, argv);
    GB_AUTO_MSG *result = gb_msg_new();
    const scorer *kind;
    gb_error err;
    gb_status status = scoring_open(&run, &kind, &err);
    if (status == GB_OK)
        status = kind->eval(&run, gb_root(result), &err);
    if (status == GB_OK)
        cli_print_json(result);
    return cli_exit_code(status, &err);
}

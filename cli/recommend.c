#include "trainers/click/recommend.h"

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/rows.h"
#include "formats/tabular/flags.h"
#include "serve/json_answer.h"
#include "trainers/registry.h"

static gb_status print_lines(void *run, const gb_recommendation *found, gb_error *err)
{
    const bool shows_queries = ((const gb_recommending *)run)->queries.path;
    const gb_array scores = found->scores;
    for (size_t i = 0; i < scores.count; i++) {
        for (size_t cell = 0; shows_queries && cell < found->query.count; cell++) {
            cli_print_cell(found->query.items[cell], strlen(found->query.items[cell]));
            putchar_unlocked('\t');
        }
        const gb_view value = gb_value_list_text(found->values, found->numbers[i]);
        cli_print_cell(value.data, value.size);
        cli_print_line("", (gb_array){scores.dtype, 1,
                                      (const char *)scores.data + i * gb_dtype_size(scores.dtype)});
    }
    return ferror(stdout) ? gb_fail_errno(err, "can't write the recommendations") : GB_OK;
}

int cli_recommend(int argc, char **argv)
{
    bool json = false;
    gb_recommending run = {
        .top = 10, .emit = print_lines, .listener = &run, .note = cli_print_note};
    gb_option flags[] = {
        {"top", "N", "how many values to list for each query", .integer = &run.top, .least = 1},
        {"queries", "FILE", "a table with a query in each row", .text = &run.queries.path},
        {"candidates", "FILE", "a table of the values to choose from (default: those of training)",
         .text = &run.candidates.path},
        {"include-seen", NULL, "also list values that the user has been seen with",
         .on = &run.include_seen},
        {"seen", "FILE", "a table of more pairs to leave out", .text = &run.seen.path},
        {"seen-by", "COLUMN", "the user's column (default: the query's with the most values)",
         .text = &run.seen_by},
        {"positive", "LABEL", "the class to rank by (default: as in training)",
         .text = &run.positive},
        {"json", NULL, "print one JSON object", .on = &json},
        {0},
    };
    gb_option format_flags[] = {GB_READ_FLAGS(run.format), {0}};
    const gb_command command = {
        "gradbus recommend",
        "MODEL COLUMN [NAME=VALUE]... [OPTION]...",
        "Lists the values of COLUMN that a model of 'train fm' scores highest beside the given\n"
        "ones, as in 'movieId userId=7', and leaves out pairs already seen. It needs no cluster.",
        .options = {flags, format_flags},
        .least_arguments = 2,
        .most_arguments = SIZE_MAX};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    run.model_path = arguments.items[0];
    run.column = arguments.items[1];
    run.given = (gb_strings){arguments.items + 2, arguments.count - 2};
    if (run.queries.path && run.given.count > 0)
        gb_usage_error(&command, "give either NAME=VALUE or --queries, and not both");
    if (run.include_seen && (run.seen.path || run.seen_by))
        gb_usage_error(&command, "--include-seen can't be used with --seen or --seen-by");
    const trainer *kind;
    gb_error err;
    gb_status status = trainer_of_model(run.model_path, &kind, &err);
    if (status == GB_OK && strcmp(kind->format, trainer_named("fm")->format) != 0)
        status =
            gb_fail(&err, GB_UNSUPPORTED,
                    "%s is not a model that recommends; see 'gradbus train fm'", run.model_path);
    json_answer answer = {stdout};
    if (json) {
        run.emit = json_answer_recommendation;
        run.listener = &answer;
    }
    if (status == GB_OK)
        status = gb_recommend_from_file(&run, &err);
    if (status == GB_OK && json)
        json_answer_end_recommendations(&answer);
    return cli_exit_code(status, &err);
}

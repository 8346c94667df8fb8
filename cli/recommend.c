#include "trainers/click/recommend.h"

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/rows.h"
#include "common/system/json.h"
#include "formats/tabular/flags.h"
#include "trainers/registry.h"

typedef struct {
    bool json, shows_queries;
    uint64_t queries;
} printer;

static const char json_start[] = "{\"recommendations\":[";

static void print_lines(const printer *out, const gb_recommendation *found)
{
    const gb_array scores = found->scores;
    for (size_t i = 0; i < scores.count; i++) {
        for (size_t cell = 0; out->shows_queries && cell < found->query.count; cell++) {
            cli_print_cell(found->query.items[cell], strlen(found->query.items[cell]));
            putchar_unlocked('\t');
        }
        const gb_view value = gb_value_list_text(found->values, found->numbers[i]);
        cli_print_cell(value.data, value.size);
        cli_print_line("", (gb_array){scores.dtype, 1,
                                      (const char *)scores.data + i * gb_dtype_size(scores.dtype)});
    }
}

/* One by one, since there may be more of them than a message can hold. */
static void print_item(const printer *out, const gb_recommendation *found)
{
    GB_AUTO_MSG *item = gb_msg_new();
    const gb_node values = gb_put_list(gb_root(item), "values");
    for (size_t i = 0; i < found->scores.count; i++)
        gb_value_list_put(found->values, found->numbers[i], values);
    gb_put_array(gb_root(item), "scores", found->scores);
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(item));
    printf("%s%s", out->queries ? "," : json_start, text);
}

static gb_status print(void *listener, const gb_recommendation *found, gb_error *err)
{
    printer *out = listener;
    (out->json ? print_item : print_lines)(out, found);
    out->queries++;
    return ferror(stdout) ? gb_fail_errno(err, "can't write the recommendations") : GB_OK;
}

int cli_recommend(int argc, char **argv)
{
    printer out = {0};
    gb_recommending run = {.top = 10, .emit = print, .listener = &out, .note = cli_print_note};
    gb_option flags[] = {
        {"top", "N", "how many values to list for each query", .integer = &run.top, .least = 1},
        {"queries", "FILE", "a table with a query in each row", .text = &run.queries},
        {"candidates", "FILE", "a table of the values to choose from (default: those of training)",
         .text = &run.candidates},
        {"include-seen", NULL, "also list values that the user has been seen with",
         .on = &run.include_seen},
        {"seen", "FILE", "a table of more pairs to leave out", .text = &run.seen},
        {"seen-by", "COLUMN", "the user's column (default: the query's with the most values)",
         .text = &run.seen_by},
        {"positive", "LABEL", "the class to rank by (default: as in training)",
         .text = &run.positive},
        {"json", NULL, "print one JSON object", .on = &out.json},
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
    out.shows_queries = run.queries;
    if (run.queries && run.given.count > 0)
        gb_usage_error(&command, "give either NAME=VALUE or --queries, and not both");
    if (run.include_seen && (run.seen || run.seen_by))
        gb_usage_error(&command, "--include-seen can't be used with --seen or --seen-by");
    const trainer *kind;
    gb_error err;
    gb_status status = trainer_of_model(run.model_path, &kind, &err);
    if (status == GB_OK && strcmp(kind->format, trainer_named("fm")->format) != 0)
        status =
            gb_fail(&err, GB_UNSUPPORTED,
                    "%s is not a model that recommends; see 'gradbus train fm'", run.model_path);
    if (status == GB_OK)
        status = gb_recommend(&run, &err);
    if (status == GB_OK && out.json)
        printf("%s]}\n", out.queries ? "" : json_start);
    return cli_exit_code(status, &err);
}

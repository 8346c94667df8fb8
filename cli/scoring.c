/* `gradbus eval` and `predict`. */
#include "cli/commands.h"
#include "cli/messages.h"
#include "cli/report.h"
#include "cli/rows.h"
#include "common/system/file.h"
#include "common/system/json.h"
#include "formats/tabular/flags.h"
#include "formats/tensors/npy.h"
#include "trainers/registry.h"

/* Both have the flags of an input's format besides their own. Exits on wrong usage. */
static gb_status parse(scoring *run, const char *name, const char *summary, gb_option *own_flags,
                       int argc, char **argv, const trainer **kind, gb_error *err)
{
    gb_option format_flags[] = {GB_READ_FLAGS(run->format), {0}};
    const gb_command command = {name,
                                "MODEL INPUT [OPTION]...",
                                summary,
                                .options = {own_flags, format_flags},
                                .least_arguments = 2,
                                .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    run->model_path = arguments.items[0];
    run->input = arguments.items[1];
    run->note = cli_print_note;
    if (gb_has_extension(run->input, ".safetensors") && !model_holds_tensors(run->model_path))
        gb_usage_error(&command, "the model comes first, and then the input");
    return trainer_of_model(run->model_path, kind, err);
}

int cli_eval(int argc, char **argv)
{
    scoring run = {.vocabulary = 300000};
    gb_option flags[] = {
        {"label", "COLUMN", "the labels' column, if not the same as in training",
         .text = &run.label},
        {"weight", "COLUMN", "each row counts as often as this column says", .text = &run.weight},
        {"labels", "IDX_FILE", "the labels of an IDX input", .text = &run.labels},
        {"vocabulary", "N", "for vectors: use only the model's first N words",
         .integer = &run.vocabulary, .least = 1},
        {"case-sensitive", NULL, "for vectors: tell Paris from paris", .on = &run.case_sensitive},
        {"json", NULL, "changes nothing: the result is always JSON", .on = &(bool){false}},
        {0},
    };
    const trainer *kind;
    gb_error err;
    gb_status status =
        parse(&run, "gradbus eval",
              "Prints a model's metrics on INPUT as one JSON object. It needs no cluster.\n"
              "For word vectors, INPUT lists scored pairs of words, or analogies.",
              flags, argc, argv, &kind, &err);
    GB_AUTO_MSG *result = gb_msg_new();
    if (status == GB_OK)
        status = kind->eval(&run, gb_root(result), &err);
    if (status == GB_OK)
        cli_print_json(result);
    return cli_exit_code(status, &err);
}

typedef struct {
    bool json;
    uint64_t rows;
    char *classes;   /* as a field of the JSON object */
    gb_output *file; /* of --npy */
    gb_tensor array; /* in it */
} printer;

static void print_json_start(const printer *out)
{
    printf("{%s\"predictions\":[", out->classes ? out->classes : "");
}

/* The lines have only numbers, which programs read, so people are told on stderr. */
static void announce(void *listener, const char *const *classes, size_t count)
{
    enum { SHOWN = 10 };
    printer *out = listener;
    GB_AUTO_MSG *names = cli_message_new("classes", NULL);
    const gb_node list = gb_put_list(gb_root(names), "classes");
    for (size_t i = 0; i < count; i++)
        gb_put_str(list, NULL, classes[i]);
    if (out->json) {
        GB_AUTO(gb_free) char *text = gb_json_text(list);
        out->classes = gb_format("\"classes\":%s,", text);
        return;
    }
    if (cli_messages_are_json()) {
        cli_message_send(GB_MOVE(names));
        return;
    }
    GB_AUTO(gb_free)
    char *text = gb_strdup(count == 1 ? "Predicting the probability of"
                                      : "Predicting the class, and the probabilities of");
    for (size_t i = 0; i < GB_MIN(count, SHOWN); i++) {
        GB_AUTO(gb_free) char *start = text;
        text = gb_format("%s%s '%.60s'%s", start, i ? "," : "", classes[i],
                         i + 1 == SHOWN && count > SHOWN ? ", ..." : "");
    }
    cli_print_note(NULL, text);
}

/* Row by row, since there may be more of them than a message can hold. */
static void print_item(const printer *out, const char *label, gb_array values)
{
    GB_AUTO_MSG *row = gb_msg_new();
    if (label)
        gb_put_str(gb_root(row), "label", label);
    gb_put_array(gb_root(row), "values", values);
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(row));
    if (out->rows == 0)
        print_json_start(out);
    printf("%s%s", out->rows ? "," : "", text);
}

static gb_status print_row(void *listener, const char *label, gb_array values, gb_error *err)
{
    printer *out = listener;
    if (out->json)
        print_item(out, label, values);
    else
        cli_print_line(label, values);
    out->rows++;
    return ferror(stdout) ? gb_fail_errno(err, "can't write the predictions") : GB_OK;
}

/* The header has the same size for any number of rows, so it is written again at the end. */
static gb_status store_row(void *listener, const char *label, gb_array values, gb_error *err)
{
    (void)label, (void)err;
    printer *out = listener;
    if (out->rows++ == 0) {
        out->array = (gb_tensor){NULL, values.dtype, 2, {0, values.count}};
        gb_npy_write_header(out->file, &out->array);
    }
    gb_output_write(out->file, values.data, values.count * gb_dtype_size(values.dtype));
    return GB_OK;
}

static gb_status predict_to_file(const trainer *kind, scoring run, const char *path, gb_error *err)
{
    GB_AUTO(gb_output_destroy) gb_output *file = NULL;
    GB_TRY(gb_output_open(path, &file, err));
    printer out = {.file = file, .array = {NULL, GB_FLOAT32, 2}};
    run.emit = store_row;
    run.listener = &out;
    GB_TRY(kind->predict(&run, err));
    out.array.shape[0] = out.rows;
    gb_output_seek(file, 0);
    gb_npy_write_header(file, &out.array);
    return gb_output_commit(file, err);
}

static gb_status check_npy(const char *path, gb_error *err)
{
    return gb_has_extension(path, ".npy")
               ? GB_OK
               : gb_fail(err, GB_INVALID_ARGUMENT,
                         "%s must end in .npy; for text, redirect the output", path);
}

int cli_predict(int argc, char **argv)
{
    printer out = {0};
    const char *output = NULL;
    scoring run = {.emit = print_row, .announce = announce, .listener = &out};
    gb_option flags[] = {
        {"positive", "LABEL", "the class that a click model scores (default: as in training)",
         .text = &run.positive},
        {"reconstruct", NULL, "print an auto-encoder's output, and not its code",
         .on = &run.reconstruct},
        {"json", NULL, "print one JSON object", .on = &out.json},
        {"npy", "FILE", "write the numbers to this .npy file instead", .text = &output,
         .check = check_npy},
        {0},
    };
    const trainer *kind;
    gb_error err;
    gb_status status = parse(
        &run, "gradbus predict",
        "Prints a line for each row of INPUT, with the prediction first. It needs no cluster.",
        flags, argc, argv, &kind, &err);
    if (status == GB_OK && !kind->predict)
        status = gb_fail(&err, GB_UNSUPPORTED,
                         "%s is not a model that predicts; for vectors, see 'gradbus similar'",
                         run.model_path);
    if (status == GB_OK && output)
        return cli_exit_code(predict_to_file(kind, run, output, &err), &err);
    if (status == GB_OK)
        status = kind->predict(&run, &err);
    if (status == GB_OK && out.json && out.rows == 0)
        print_json_start(&out);
    if (status == GB_OK && out.json)
        puts("]}");
    gb_free((void *)&out.classes);
    return cli_exit_code(status, &err);
}

/* `gradbus eval` and `predict`. */
#include "cli/commands.h"
#include "cli/report.h"
#include "common/base/decimal.h"
#include "common/system/file.h"
#include "common/system/json.h"
#include "formats/tabular/flags.h"
#include "trainers/registry.h"

#include <math.h>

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

/* Keeps a row on one line, and its fields apart. */
static void print_label(const char *label)
{
    for (; *label; label++)
        putchar_unlocked((unsigned char)*label < ' ' || *label == '\x7F' ? ' ' : *label);
}

static void print_line(const char *label, gb_array values)
{
    if (label)
        print_label(label);
    for (size_t i = 0; i < values.count; i++) {
        const double value = gb_array_at(values, i).real;
        char text[GB_DECIMAL_BYTES];
        if (!isfinite(value))
            snprintf(text, sizeof text, "%g", value);
        else if (values.dtype == GB_FLOAT32)
            gb_decimal_from_float((float)value, text);
        else
            gb_decimal_from_double(value, text);
        if (label || i)
            putchar_unlocked('\t');
        fputs_unlocked(text, stdout);
    }
    putchar_unlocked('\n');
}

#define JSON_START "{\"predictions\":["

/* Row by row, since there may be more of them than a message can hold. */
static void print_item(bool first, const char *label, gb_array values)
{
    GB_AUTO_MSG *row = gb_msg_new();
    if (label)
        gb_put_str(gb_root(row), "label", label);
    gb_put_array(gb_root(row), "values", values);
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(row));
    printf("%s%s", first ? JSON_START : ",", text);
}

typedef struct {
    bool json;
    uint64_t rows;
} printer;

static gb_status print_row(void *listener, const char *label, gb_array values, gb_error *err)
{
    printer *out = listener;
    if (out->json)
        print_item(out->rows == 0, label, values);
    else
        print_line(label, values);
    out->rows++;
    return ferror(stdout) ? gb_fail_errno(err, "can't write the predictions") : GB_OK;
}

int cli_predict(int argc, char **argv)
{
    printer out = {0};
    scoring run = {.emit = print_row, .listener = &out};
    gb_option flags[] = {
        {"reconstruct", NULL, "print an auto-encoder's output, and not its code",
         .on = &run.reconstruct},
        {"json", NULL, "print one JSON object", .on = &out.json},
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
    if (status == GB_OK)
        status = kind->predict(&run, &err);
    if (status == GB_OK && out.json)
        printf("%s]}\n", out.rows ? "" : JSON_START);
    return cli_exit_code(status, &err);
}

/* `gradbus eval` and `predict`. */
#include "cli/cli.h"
#include "cli/commands.h"
#include "cli/messages.h"
#include "cli/report.h"
#include "cli/rows.h"
#include "common/system/file.h"
#include "formats/tabular/flags.h"
#include "formats/tensors/npy.h"
#include "serve/json_answer.h"
#include "trainers/click/shard_scorer.h"
#include "trainers/predictor.h"
#include "trainers/registry.h"

/* Both have the flags of an input's format besides their own. Exits on wrong usage. Returns whether
 * the model is in a cluster, which it can be only with `cluster_flags`. */
static bool parse(scoring *run, const char *name, const char *summary, gb_option *own_flags,
                  gb_option *cluster_flags, int argc, char **argv)
{
    gb_option format_flags[] = {GB_READ_FLAGS(run->format), {0}};
    const gb_command command = {name,
                                "MODEL INPUT [OPTION]...",
                                summary,
                                .options = {own_flags, format_flags, cluster_flags},
                                .least_arguments = 2,
                                .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    run->model_path = arguments.items[0];
    run->input = arguments.items[1];
    run->note = cli_print_note;
    if (gb_has_extension(run->input, ".safetensors") && !model_holds_tensors(run->model_path))
        gb_usage_error(&command, "the model comes first, and then the input");
    return cluster_flags && cli_model_is_in_cluster(&command, run->model_path);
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
    parse(&run, "gradbus eval",
          "Prints a model's metrics on INPUT as one JSON object. It needs no cluster.\n"
          "For word vectors, INPUT lists scored pairs of words, or analogies.",
          flags, NULL, argc, argv);
    gb_status status = trainer_of_model(run.model_path, &kind, &err);
    GB_AUTO_MSG *result = gb_msg_new();
    if (status == GB_OK)
        status = kind->eval(&run, gb_root(result), &err);
    if (status == GB_OK)
        cli_print_json(result);
    return cli_exit_code(status, &err);
}

typedef struct {
    gb_output *file;
    uint64_t rows;
    gb_tensor array;
} npy_writer;

/* The lines have only numbers, which programs read, so people are told on stderr. */
static void announce(void *listener, const char *const *classes, size_t count)
{
    enum { SHOWN = 10 };
    (void)listener;
    if (cli_messages_are_json()) {
        gb_msg *names = cli_message_new("classes", NULL);
        const gb_node list = gb_put_list(gb_root(names), "classes");
        for (size_t i = 0; i < count; i++)
            gb_put_str(list, NULL, classes[i]);
        cli_message_send(names);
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

static gb_status print_row(void *unused, const char *label, gb_array values, gb_error *err)
{
    (void)unused;
    cli_print_line(label, values);
    return ferror(stdout) ? gb_fail_errno(err, "can't write the predictions") : GB_OK;
}

static gb_status flush(void *unused, gb_error *err)
{
    (void)unused;
    return fflush(stdout) == 0 ? GB_OK : gb_fail_errno(err, "can't write the predictions");
}

/* A model that is loaded. */
typedef struct {
    const predictor *kind;
    void *model;
} source;

static void unload(source *from)
{
    if (from->model)
        from->kind->unload(from->model);
}

static gb_status load(cli_cluster *cluster, bool in_cluster, const char *name, source *from,
                      gb_error *err)
{
    if (in_cluster) {
        from->kind = trainer_named("fm")->predictor;
        if (cli_connect(cluster, err) == GB_OK &&
            click_shard_scorer_open(cluster->client, name, &from->model, err) == GB_OK)
            return GB_OK;
        return gb_explain(err, "looking for the model '%s' in the cluster", name);
    }
    const trainer *kind;
    GB_TRY(trainer_of_model(name, &kind, err));
    if (!(from->kind = kind->predictor))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is not a model that predicts; for vectors, see 'gradbus similar'", name);
    return from->kind->load(name, &from->model, err);
}

static gb_status predict_as_json(source from, scoring run, gb_error *err)
{
    GB_AUTO(json_answer_clear) json_answer answer = {stdout};
    run.emit = json_answer_prediction;
    run.announce = json_answer_classes;
    run.listener = &answer;
    GB_TRY(predictor_run(from.kind, from.model, &run, err));
    json_answer_end_predictions(&answer);
    return GB_OK;
}

/* The header has the same size for any number of rows, so it is written again at the end. */
static gb_status store_row(void *listener, const char *label, gb_array values, gb_error *err)
{
    (void)label, (void)err;
    npy_writer *out = listener;
    if (out->rows++ == 0) {
        out->array = (gb_tensor){NULL, values.dtype, 2, {0, values.count}};
        gb_npy_write_header(out->file, &out->array);
    }
    gb_output_write(out->file, values.data, values.count * gb_dtype_size(values.dtype));
    return GB_OK;
}

static gb_status predict_to_file(source from, scoring run, const char *path, gb_error *err)
{
    GB_AUTO(gb_output_destroy) gb_output *file = NULL;
    GB_TRY(gb_output_open(path, &file, err));
    npy_writer out = {file, .array = {NULL, GB_FLOAT32, 2}};
    run.emit = store_row;
    run.listener = &out;
    run.flush = NULL;
    GB_TRY(predictor_run(from.kind, from.model, &run, err));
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
    CLI_CLUSTER cluster;
    const char *output = NULL;
    scoring run = {.emit = print_row, .announce = announce, .flush = flush};
    gb_option flags[] = {
        {"positive", "LABEL", "the class that a click model scores (default: as in training)",
         .text = &run.positive},
        {"reconstruct", NULL, "print an auto-encoder's output, and not its code",
         .on = &run.reconstruct},
        {"npy", "FILE", "write the numbers to this .npy file instead", .text = &output,
         .check = check_npy},
        {0},
    };
    const bool in_cluster = parse(
        &run, "gradbus predict",
        "Prints a line for each row of INPUT, with the prediction first, and answers an open pipe\n"
        "line by line. MODEL is a file, or with --merger the name of a click model in the cluster.",
        flags, cli_cluster_flags(&cluster), argc, argv);
    GB_AUTO(unload) source from = {0};
    gb_error err;
    gb_status status = load(&cluster, in_cluster, run.model_path, &from, &err);
    if (status == GB_OK)
        status = output         ? predict_to_file(from, run, output, &err)
                 : cluster.json ? predict_as_json(from, run, &err)
                                : predictor_run(from.kind, from.model, &run, &err);
    return cli_exit_code(status, &err);
}

#include "trainers/mlp/trainer.h"
#include "common/system/process.h"
#include "formats/tabular/flags.h"
#include "trainers/mlp/plan.h"
#include "trainers/mlp/runner.h"
#include "trainers/mlp/shape.h"
#include "trainers/mlp/storing.h"
#include "trainers/mlp/trial.h"
#include "trainers/show_input.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    const char *task_name, *schedule_name, *labels, *valid_labels;
    shape_flags shape;
    gb_column_choices choices;
    gb_mlp_plan plan;
    /* Set by `check`. */
    gb_task task;
    gb_read_options reading;
} mlp_options;

static void describe(training *run)
{
    mlp_options *own = run->options = gb_alloc(1, sizeof *own);
    *own = (mlp_options){.schedule_name = "cosine",
                         .plan = {.momentum = -1, .weight_decay = -1, .clip = 1}};
    const gb_option flags[] = {
        {"task", "TASK", "classify, regress or autoencode (default: by the labels)",
         .text = &own->task_name},
        {"hidden", "N,N...", "the sizes of the hidden layers, or none (default: 64,64)",
         .text = &own->shape.hidden},
        {"activation", "NAME",
         "relu, sigmoid, tanh or identity, or one for each layer (default: relu)",
         .text = &own->shape.activation},
        {"cost", "NAME", "softmax or binary cross entropy, or squared error (default: by the task)",
         .text = &own->shape.cost},
        {"output-activation", "NAME", "of the last layer, for --cost squared",
         .text = &own->shape.output_activation},
        {"batch", "N", "the rows of one step (default: 8 to 128, by the data)",
         .integer = &own->plan.batch, .least = 1, .most = GB_MOST_BATCH},
        {"local-batches", "N", "a worker's steps between merges (default: by the data)",
         .integer = &own->plan.local_batches, .least = 1, .most = GB_MOST_LOCAL_BATCHES},
        {"momentum", "X",
         "the share of a step that the next repeats (default: 0.9, or 0 on many workers)",
         .real = &own->plan.momentum, .most = 0.9999},
        {"weight-decay", "X", "the pull of weights towards 0 (default: by the data)",
         .real = &own->plan.weight_decay, .most = 1e3},
        {"clip", "X", "the greatest length of a gradient; 0 for any", .real = &own->plan.clip,
         .most = 1e9},
        {"schedule", "NAME", "how the rate falls: linear, cosine or constant",
         .text = &own->schedule_name},
        {"labels", "IDX_FILE", "the labels of an IDX input", .text = &own->labels},
        {"valid-labels", "IDX_FILE", "the labels of an IDX file in --valid",
         .text = &own->valid_labels},
        GB_COLUMN_FLAGS(own->choices),
        GB_READ_FLAGS(own->reading),
        {0},
    };
    training_add_flags(run, flags);
}

static gb_status check(training *run, gb_error *err)
{
    mlp_options *own = run->options;
    unsigned index = GB_TASK_UNDECIDED;
    if (own->task_name && gb_name_index(gb_task_names, own->task_name, &index, err) != GB_OK)
        return gb_explain(err, "--task");
    own->task = index;
    if (gb_name_index(gb_schedule_names, own->schedule_name, &index, err) != GB_OK)
        return gb_explain(err, "--schedule");
    own->plan.schedule = index;
    if (!run->init_from)
        GB_TRY(shape_check(&own->shape, own->task, err));
    if (own->labels && own->choices.label)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--label is for a table and --labels for IDX, so give only one");
    if (own->valid_labels && !run->valid)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--valid-labels needs --valid");
    if (own->task == GB_TASK_UNDECIDED && own->shape.cost &&
        strcmp(own->shape.cost, gb_cost_names[GB_COST_SOFTMAX]) == 0)
        own->task = GB_CLASSIFY;
    return GB_OK;
}

static bool is_wanted(void *unused)
{
    (void)unused;
    return !gb_stop_signal();
}

/* What never varied has taught nothing, and must not sway a prediction when it does vary. */
static void mute_constants(gb_mlp *model, const gb_survey *survey)
{
    const gb_network *network = &model->network;
    for (size_t i = 0; i < model->encoding.feature_count; i++)
        for (size_t unit = 0; unit < network->sizes[1] && gb_survey_is_constant(survey, i); unit++)
            network->weights[unit * network->sizes[0] + model->encoding.features[i].first_input] =
                0;
}

static gb_status begin_model(const training *run, gb_mlp *model, gb_mlp *earlier, gb_error *err)
{
    const mlp_options *own = run->options;
    model->encoding.task = own->task;
    if (!run->init_from)
        return GB_OK;
    GB_TRY(gb_mlp_load(run->init_from, earlier, err));
    if (own->task != GB_TASK_UNDECIDED && own->task != earlier->encoding.task)
        return gb_fail(err, GB_INVALID_ARGUMENT, "the task of %s is to %s, not to %s",
                       run->init_from, gb_task_names[earlier->encoding.task],
                       gb_task_names[own->task]);
    GB_AUTO_MSG *copy = gb_msg_new();
    gb_encoding_write(&earlier->encoding, gb_root(copy));
    return gb_encoding_read(gb_root(copy), &model->encoding, err);
}

/* Stores the rows of training, and makes the model that it starts from. */
static gb_status read_inputs(training *run, gb_mlp *model, gb_mlp_plan *plan, gb_error *err)
{
    const mlp_options *own = run->options;
    GB_AUTO(gb_mlp_clear) gb_mlp earlier = {0};
    GB_TRY(begin_model(run, model, &earlier, err));
    gb_row_files files = {run->inputs.items, run->inputs.count, own->labels,   "--labels",
                          own->reading,      {is_wanted},       training_hear, run};
    GB_AUTO(job_input_destroy) job_input *input = NULL;
    if (!own->labels) {
        GB_TRY(job_input_open(run, "table", run->inputs, own->reading, &input, err));
        const gb_row_source all = job_input_rows(input);
        files.sources = all.sources;
        files.note = all.note;
        files.context = all.context;
    }
    GB_AUTO(gb_sample_reader_close) gb_sample_reader reader;
    GB_TRY(gb_sample_reader_learn(&reader, &files, own->choices, &model->encoding, err));
    if (reader.table.reader)
        training_show_rows(run, reader.table.reader);
    GB_AUTO(gb_survey_destroy) gb_survey *survey = gb_survey_new(&reader);
    GB_TRY(reader.table.reader ? mlp_store_table(run, input, &reader, survey, err)
                               : mlp_store_samples(run, &reader, survey, GB_MLP_ROWS_FILE, err));
    const gb_survey_rules rules = {shape_bounds_outputs(&own->shape), own->choices.positive};
    GB_TRY(gb_survey_conclude(survey, rules, err));
    GB_TRY(shape_choose(&own->shape, run->init_from ? &earlier.network : NULL, model, err));
    if (run->init_from) {
        gb_mlp_inherit(model, &earlier);
        model->rows = earlier.rows;
        plan->known_outputs = earlier.encoding.task == GB_CLASSIFY
                                  ? gb_classes_count(earlier.encoding.classes)
                                  : gb_network_outputs(&model->network);
    } else {
        gb_network_randomise(&model->network, run->seed);
        mute_constants(model, survey);
    }
    return GB_OK;
}

static gb_status read_valid(training *run, gb_mlp *model, gb_error *err)
{
    const mlp_options *own = run->options;
    const gb_row_files files = {&run->valid,  1,           own->valid_labels, "--valid-labels",
                                own->reading, {is_wanted}, training_hear,     run};
    GB_AUTO(gb_sample_reader_close) gb_sample_reader reader;
    GB_TRY(gb_sample_reader_open(&reader, &files, &model->encoding, true, err));
    return mlp_store_samples(run, &reader, NULL, GB_MLP_VALID_FILE, err);
}

/* Says what was guessed, so that a wrong guess shows. */
static void report_choices(training *run, const gb_mlp *model, const gb_mlp_plan *plan)
{
    const mlp_options *own = run->options;
    const gb_encoding *encoding = &model->encoding;
    const gb_columns *columns = &encoding->columns;
    for (size_t i = 0; i < encoding->feature_count; i++)
        if (!gb_feature_width(&encoding->features[i]) &&
            columns->items[encoding->features[i].column].role == GB_COLUMN_IGNORED)
            training_note(run, "Leaving out '%s', which holds ids or free text",
                          columns->items[encoding->features[i].column].name);
    const char *label =
        columns->label < columns->count ? columns->items[columns->label].name : own->labels;
    GB_AUTO(gb_free)
    char *goal = encoding->task == GB_CLASSIFY
                     ? gb_format("classify '%s' into %" PRIu32 " classes", label,
                                 gb_classes_count(encoding->classes))
                 : encoding->task == GB_REGRESS ? gb_format("regress '%s'", label)
                                                : gb_strdup("autoencode them");
    training_note(run, "Read %" PRIu64 " rows, as %zu inputs; the task is to %s", plan->rows,
                  encoding->inputs, goal);
    training_note(run,
                  "Training %zu weights with --epochs %" PRIu64 " --batch %" PRIu64
                  " --local-batches %" PRIu64 " --lr %g --momentum %g --weight-decay %.2g",
                  gb_network_weight_count(&model->network), plan->epochs, plan->batch,
                  plan->local_batches, plan->lr, plan->momentum, plan->weight_decay);
    if (run->init_from)
        training_note(run, "The new rows count for %.3g%% of the model", 100 * plan->new_share);
}

static gb_status open_rows(const training *run, const gb_mlp *model, gb_sample_file **file,
                           gb_error *err)
{
    return gb_sample_file_open(run->files, GB_MLP_ROWS_FILE, model->encoding.cells, file, err);
}

/* A trained model from --init-from may be far better than chance, and may get worse for a while. */
static double chance_error(const gb_network *network)
{
    const double outputs = (double)gb_network_outputs(network);
    return network->cost == GB_COST_SOFTMAX ? log(outputs) : outputs / 2;
}

/* The share that the new rows have of all. An earlier model that doesn't say is taken to have seen
 * many more, and the trials show if it hasn't. */
static double new_share(const training *run, const gb_mlp *model, uint64_t rows)
{
    static const double unknown_share = 1.0 / 9;
    return run->init_from && !model->rows ? unknown_share
                                          : (double)rows / ((double)rows + (double)model->rows);
}

static gb_status make_plan(training *run, gb_mlp *model, gb_mlp_plan *plan, gb_node settings,
                           gb_error *err)
{
    GB_AUTO(gb_sample_file_destroy) gb_sample_file *file = NULL;
    GB_TRY(open_rows(run, model, &file, err));
    plan->rows = gb_sample_file_rows(file);
    plan->epochs = run->epochs;
    plan->seed = run->seed;
    plan->lr = run->lr;
    plan->anchored = run->init_from != NULL;
    GB_TRY(gb_mlp_typical_error(model, file, &plan->start_error, err));
    plan->start_error = fmax(plan->start_error, chance_error(&model->network));
    const size_t weights = gb_network_weight_count(&model->network);
    if (!plan->local_batches)
        training_limit_workers(run, gb_mlp_plan_most_workers(*plan, weights), settings);
    gb_mlp_plan_complete(plan, run->workers);
    plan->new_share = new_share(run, model, plan->rows);
    GB_TRY(gb_mlp_choose_share(plan, model, file, run->workers, err));
    model->rows = (uint64_t)fmin(round((double)plan->rows / plan->new_share), 0x1p53);
    return plan->weight_decay < 0 ? gb_mlp_choose_decay(plan, model, file, run->workers, err)
                                  : GB_OK;
}

static gb_status prepare(training *run, gb_node settings, uint64_t *tasks, gb_error *err)
{
    const mlp_options *own = run->options;
    GB_AUTO(gb_mlp_clear) gb_mlp model = {0};
    gb_mlp_plan plan = own->plan;
    GB_TRY(read_inputs(run, &model, &plan, err));
    if (run->valid)
        GB_TRY(read_valid(run, &model, err));
    gb_put_u64(settings, "earlier_rows", model.rows);
    GB_TRY(make_plan(run, &model, &plan, settings, err));
    run->epochs = plan.epochs;
    report_choices(run, &model, &plan);
    gb_mlp_plan_write(&plan, settings);
    gb_put_f64(settings, "examples", (double)plan.rows * (double)plan.epochs);
    *tasks = gb_mlp_plan_tasks(&plan);
    return gb_mlp_put(run->files, GB_MLP_START_FILE, &model, err);
}

/* For the weights of the best validation. */
static gb_status create_spare(training *run, const gb_network *network, gb_error *err)
{
    GB_AUTO(gb_free) char *name = gb_format("copy-%016" PRIx64, gb_entropy());
    gb_msg *request = gb_request_named("create_model", name);
    gb_network_put_arrays(network, network->weights, gb_put_list(gb_root(request), "weights"));
    return training_create(run, request, &(uint64_t){0}, NULL, err);
}

static gb_status create(training *run, gb_node settings, uint64_t *id, gb_error *err)
{
    enum { MOST_DESCRIBED_LAYERS = 100 }; /* an object's settings must be small */
    GB_AUTO(gb_mlp_clear) gb_mlp model = {0};
    GB_TRY(gb_mlp_get(run->files, GB_MLP_START_FILE, &model, err));
    const gb_network *network = &model.network;
    if (gb_has(settings, "valid_every"))
        GB_TRY(create_spare(run, network, err));
    gb_msg *request = gb_request_named("create_model", run->name);
    gb_network_put_arrays(network, network->weights, gb_put_list(gb_root(request), "weights"));
    if (network->layers <= MOST_DESCRIBED_LAYERS)
        gb_network_write_shape(network, gb_put_map(gb_root(request), "settings"));
    gb_put_f64(gb_root(request), "outer_momentum", GB_MLP_OUTER_MOMENTUM);
    GB_TRY(training_create_model(run, request, id, err));
    gb_put_u64(settings, "network", *id);
    return GB_OK;
}

static gb_status save(training *run, const trained_job *job, gb_error *err)
{
    static const double most_worsening = 3;
    GB_AUTO(gb_mlp_clear) gb_mlp model = {0};
    GB_AUTO_MSG *merged = NULL;
    gb_mlp_plan plan;
    GB_TRY(gb_mlp_plan_read(job->settings, &plan, err));
    gb_reader in = gb_read(job->settings, err);
    const uint64_t object = gb_need_u64(&in, "network", 1, UINT64_MAX);
    GB_TRY(in.status);
    gb_msg *request = gb_request_about("lookup", object);
    gb_put_bool(gb_root(request), "contents", true);
    GB_TRY(gb_client_read(run->client, request, &merged, err));
    GB_TRY(gb_mlp_get(run->files, GB_MLP_START_FILE, &model, err));
    GB_TRY(gb_network_take_arrays(&model.network, gb_field(gb_root(merged), "weights"),
                                  model.network.weights, err));
    GB_AUTO(gb_sample_file_destroy) gb_sample_file *file = NULL;
    double error;
    GB_TRY(open_rows(run, &model, &file, err));
    GB_TRY(gb_mlp_typical_error(&model, file, &error, err));
    if (error > most_worsening * plan.start_error)
        return gb_mlp_plan_diverged(&plan, err);
    if (job->best_is_start)
        model.rows = gb_need_u64(&in, "earlier_rows", 0, UINT64_MAX);
    GB_TRY(in.status);
    gb_encoding_drop_unused(&model.encoding);
    const gb_node result = run->result;
    gb_put_str(result, "task", gb_task_names[model.encoding.task]);
    gb_put_u64(result, "rows", plan.rows);
    gb_put_u64(result, "epochs", plan.epochs);
    gb_put_f64(result, "weight_decay", plan.weight_decay);
    gb_network_write_shape(&model.network, result);
    return gb_mlp_save(&model, run->output, err);
}

const trainer mlp_trainer = {
    .name = "mlp",
    .summary =
        "A fully connected network that classifies, regresses or auto-encodes.\n"
        "Each INPUT is a table or an IDX file: a path, folder, pattern or URL, or - for standard\n"
        "input. MODEL ends in .safetensors. By default, the data decides --epochs and --lr.",
    .unit = "rows",
    .merger_only = true,
    .takes_init_from = true,
    .describe = describe,
    .check = check,
    .prepare = prepare,
    .stages = mlp_stages,
    .create = create,
    .save = save,
    .open = mlp_open,
    .run = mlp_run,
    .close = mlp_close,
    .validate = mlp_validate,
    .format = GB_MLP_FORMAT,
    .version = GB_MLP_VERSION,
    .eval = mlp_eval,
    .predictor = &mlp_predictor,
};

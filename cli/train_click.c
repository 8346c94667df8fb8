/* `gradbus train logistic` and `fm`. */

#include "cli/click_input.h"
#include "cli/click_recipe.h"
#include "client/table.h"
#include "learn/click/schedule.h"

#include <inttypes.h>

enum { DEFAULT_DIM = 8 };

static tabular_flags table;
static gb_csv_format format;
static const char *optimizer_name;
static gb_optimizer optimizer;
static click_wishes wishes = {.l1 = -1, .l2 = -1, .factor_l2 = -1};
static uint64_t dim;

/* Those of logistic start after the first two. */
static gb_option fm_flags[] = {
    {"dim", "N", "factors for each feature (default 8)", .integer = &dim, .least = 1,
     .most = GB_CLICK_MAX_DIM},
    {"factor-l2", "X", "the penalty on factors, for each use (default: by trials)",
     .real = &wishes.factor_l2, .most = 1e6},
    {"optimizer", "NAME", "of the weights: ftrl (default), adagrad, sgd, adam and others",
     .text = &optimizer_name},
    {"l1", "X", "the penalty that sets weights to zero (default 0)", .real = &wishes.l1,
     .most = 1e12},
    {"l2", "X", "the penalty that keeps weights small (default: by trials)", .real = &wishes.l2,
     .most = 1e12},
    TABULAR_COLUMN_OPTIONS(table),
    TABULAR_FORMAT_OPTIONS(table),
    {0},
};

typedef struct {
    gb_output *file;
    gb_click_model model;
    double row_features;
} click_run;

static void check_flags(training *run, const gb_command *command)
{
    (void)run;
    format = tabular_format(&table, command);
    if (!optimizer_name)
        return;
    GB_AUTO_MSG *named = gb_msg_new();
    gb_error err;
    gb_put_str(gb_root(named), "optimizer", optimizer_name);
    if (gb_optimizer_read(gb_root(named), &optimizer, &err) != GB_OK)
        gb_usage_error(command, "--optimizer: %s", err.text);
    wishes.optimizer = &optimizer;
}

static click_run *own_part(training *run)
{
    return run->output ? run->output : (run->output = gb_alloc(1, sizeof(click_run)));
}

static gb_status open_output(training *run, gb_error *err)
{
    if (!gb_has_extension(run->output_path, ".safetensors"))
        return gb_fail(err, GB_INVALID_ARGUMENT, "end the name of %s with .safetensors",
                       run->output_path);
    return gb_output_open(run->output_path, &own_part(run)->file, err);
}

static void close_output(training *run)
{
    click_run *own = run->output;
    if (!own)
        return;
    gb_output_destroy(&own->file);
    gb_click_model_clear(&own->model);
    gb_free((void *)&run->output);
}

static gb_status read_old_model(training *run, gb_click_model *model, gb_error *err)
{
    GB_TRY(gb_click_model_read(run->init_from, true, model, err));
    const gb_column_choices *choices = &table.choices;
    if (choices->numeric.count || choices->categorical.count || choices->ignored.count)
        progress_note(&run->display, "--init-from keeps the model's columns as they are, whatever "
                                     "--numeric, --categorical and --ignore say");
    const size_t old_dim = model->recipe.dim;
    if ((old_dim > 0) != (run->kind == &fm_trainer))
        return gb_fail(err, GB_INVALID_ARGUMENT, "--init-from: %s is a model of 'train %s'",
                       run->init_from, old_dim ? "fm" : "logistic");
    if (dim && dim != old_dim)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--init-from: %s has --dim %zu", run->init_from,
                       old_dim);
    return GB_OK;
}

/* All of the model but its features, for the workers and for `attach`. */
static gb_status write_draft(const training *run, const gb_click_model *model, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_format("%s/" GB_CLICK_DRAFT, run->scratch);
    GB_AUTO(gb_output_destroy) gb_output *file = NULL;
    const gb_click_model draft = {model->schema, model->scaling, model->recipe, model->bias};
    GB_TRY(gb_output_open(path, &file, err));
    return gb_click_model_write(&draft, file, &(uint64_t){0}, err);
}

static void describe_recipe(training *run, const gb_click_recipe *recipe)
{
    const gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    const double passes = gb_click_penalty_passes(recipe);
    GB_AUTO(gb_free)
    char *factors = gb_format(" --dim %zu --factor-l2 %.3g", recipe->dim, recipe->factor_l2);
    progress_note(&run->display,
                  "Training with --epochs %" PRIu64
                  " --optimizer %s --lr %.3g --l1 %.3g --l2 %.3g%s",
                  run->epochs, gb_optimizer_name(weights), weights->lr, weights->l1 / passes,
                  weights->l2 / passes, recipe->dim ? factors : "");
}

static gb_status prepare(training *run, gb_node settings, uint64_t *tasks, gb_error *err)
{
    click_run *own = own_part(run);
    gb_click_model *model = &own->model;
    if (run->init_from)
        GB_TRY(read_old_model(run, model, err));
    else if (run->kind == &fm_trainer)
        model->recipe.dim = dim ? dim : DEFAULT_DIM;
    GB_TRY(click_input_prepare(run, &table.choices, format, model, &own->row_features, err));

    GB_AUTO(gb_free) char *path = gb_format("%s/" GB_CLICK_EXAMPLES, run->scratch);
    GB_AUTO(gb_example_file_destroy) gb_example_file *examples = NULL;
    GB_TRY(gb_example_file_open(path, &examples, err));
    const uint64_t rows = gb_example_file_rows(examples);
    run->epochs = run->epochs ? run->epochs : gb_click_epochs(rows, model->recipe.dim);
    wishes.lr = run->lr > 0 ? run->lr : -1;
    wishes.epochs = run->epochs;
    wishes.seed = run->seed;
    GB_TRY(run->init_from ? click_recipe_revise(model, wishes, err)
                          : click_recipe_choose(model, wishes, examples, err));
    describe_recipe(run, &model->recipe);

    gb_put_u64(settings, "epochs", run->epochs);
    gb_put_u64(settings, "seed", run->seed);
    gb_put_u64(settings, "rows", rows);
    gb_put_f64(settings, "examples", (double)rows * (double)run->epochs);
    *tasks = gb_click_tasks(gb_example_file_chunks(examples), run->epochs);
    return write_draft(run, model, err);
}

static gb_status create_table(training *run, int part, uint64_t *object, gb_error *err)
{
    const click_run *own = run->output;
    const gb_click_model *model = &own->model;
    const gb_click_recipe *recipe = &model->recipe;
    GB_AUTO(gb_free)
    char *name = gb_format("%s%s", run->name, part == GB_FACTORS ? ".factors" : "");
    GB_AUTO_MSG *request = gb_request_named("create_table", name);
    const gb_node fields = gb_root(request);
    gb_put_u64(fields, "dim", gb_click_width(recipe, part));
    gb_optimizer_write(&recipe->optimizers[part], fields);
    gb_put_str(fields, "init", part == GB_FACTORS ? "normal" : "zeros");
    if (part == GB_FACTORS)
        gb_put_f64(fields, "init_scale", click_factor_scale(recipe->dim, own->row_features));
    else
        gb_put_f64(gb_put_map(fields, "settings"), "bias", model->bias);
    gb_put_u64(fields, "seed", run->seed);
    gb_put_u64(fields, "step", recipe->steps);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(training_create(run, GB_MOVE(request), &reply, err));
    *object = gb_u64(gb_root(reply), "object");
    if (model->keys.count == 0)
        return GB_OK;

    GB_AUTO(gb_table_destroy) gb_table *handle = NULL;
    const gb_table_access old = {GB_SET_KEYS, model->keys.keys, model->keys.count,
                                 model->values[part],
                                 gb_click_state_width(recipe, part) ? model->states[part] : NULL};
    GB_TRY(gb_table_adopt(run->cluster.client, gb_root(reply), &handle, err));
    GB_TRY(gb_table_start(handle, &old, err));
    return gb_table_wait(handle, err);
}

static gb_status create(training *run, gb_node settings, uint64_t *errors, gb_error *err)
{
    gb_click_model *model = &own_part(run)->model;
    uint64_t tables[GB_CLICK_PARTS];
    const int parts = gb_click_parts(&model->recipe);
    for (int part = 0; part < parts; part++)
        GB_TRY(create_table(run, part, &tables[part], err));
    gb_put_plain_array(settings, "tables", (gb_array){GB_UINT64, (size_t)parts, tables});
    gb_click_model_clear(model);
    return training_create_model(run, NULL, errors, err);
}

typedef struct {
    gb_click_model *model;
    int part;
} destination;

static gb_status keep_page(void *context, const gb_table_access *page, gb_error *err)
{
    const destination *to = context;
    return gb_click_model_set(to->model, to->part, page->keys, page->count, page->values,
                              page->state, err);
}

static gb_status fetch_table(gb_client *client, uint64_t object, destination to, gb_error *err)
{
    GB_AUTO_MSG *description = NULL;
    GB_AUTO_MSG *counts = NULL;
    GB_AUTO(gb_table_destroy) gb_table *handle = NULL;
    gb_click_recipe *recipe = &to.model->recipe;
    GB_TRY(gb_client_read(client, gb_request_about("lookup", object), &description, err));
    GB_TRY(gb_table_adopt(client, gb_root(description), &handle, err));
    if (gb_table_dim(handle) != gb_click_width(recipe, to.part) ||
        gb_table_state_floats(gb_table_settings_of(handle)) !=
            gb_click_state_width(recipe, to.part))
        return gb_fail(err, GB_SHAPE_MISMATCH, "the job's tables do not fit its prepared data");
    GB_TRY(gb_client_read(client, gb_request_about("count_keys", object), &counts, err));
    recipe->steps = gb_u64(gb_root(counts), "step");
    return gb_table_scan_pages(handle, true, keep_page, &to, err);
}

static gb_status save(training *run, gb_node settings, gb_error *err)
{
    click_run *own = run->output;
    gb_click_model *model = &own->model;
    GB_AUTO(gb_free) char *path = gb_format("%s/" GB_CLICK_DRAFT, gb_str(settings, "scratch"));
    gb_reader in = gb_read(settings, err);
    const gb_array tables = gb_need_array(&in, "tables", GB_UINT64);
    GB_TRY(in.status);
    GB_TRY(gb_click_model_read(path, false, model, err));
    if (model->keys.count > 0)
        return gb_fail(err, GB_MALFORMED, "%s has features, so it is not the job's draft", path);
    for (int part = 0; part < gb_click_parts(&model->recipe) && (size_t)part < tables.count; part++)
        GB_TRY(fetch_table(run->cluster.client, ((const uint64_t *)tables.data)[part],
                           (destination){model, part}, err));
    uint64_t features = 0;
    GB_TRY(gb_click_model_write(model, own->file, &features, err));
    gb_put_copy(gb_root(run->result), "rows", gb_field(settings, "rows"));
    gb_put_u64(gb_root(run->result), "features", features);
    return GB_OK;
}

#define INPUTS                                                                                     \
    "\nEach INPUT is a LIBSVM, CSV or TSV file, gzipped or not, or - for standard input.\n"        \
    "MODEL ends in .safetensors. By default the data chooses --epochs and --lr."

#define CLICK_TRAINER                                                                              \
    .unit = "rows", .has_labels = true, .check_flags = check_flags, .open_output = open_output,    \
    .close_output = close_output, .prepare = prepare, .create = create, .save = save

const trainer logistic_trainer = {
    .name = "logistic",
    .summary = "Logistic regression on sparse features or raw click logs." INPUTS,
    .flags = fm_flags + 2,
    CLICK_TRAINER,
};

const trainer fm_trainer = {
    .name = "fm",
    .summary = "A factorization machine: logistic regression with all pairs of features." INPUTS,
    .flags = fm_flags,
    CLICK_TRAINER,
};

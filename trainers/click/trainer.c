#include "trainers/click/trainer.h"

#include "client/table.h"
#include "common/system/process.h"
#include "engine/optimizer/optimizer.h"
#include "trainers/click/schedule.h"
#include "trainers/job_tables.h"

#include <inttypes.h>

void click_describe(training *run)
{
    click_run_options *own = run->options = gb_alloc(1, sizeof *own);
    own->recipe = (click_options){.l1 = -1, .l2 = -1, .factor_l2 = -1};
    const gb_option flags[] = {
        {"optimizer", "NAME", "of the weights: ftrl (default), adagrad, sgd, adam and others",
         .text = &own->optimizer_name},
        {"l1", "X", "the penalty that sets weights to zero (default 0)", .real = &own->recipe.l1,
         .most = 1e12},
        {"l2", "X", "the penalty that keeps weights small (default: by trials)",
         .real = &own->recipe.l2, .most = 1e12},
        GB_COLUMN_FLAGS(own->choices),
        GB_READ_FLAGS(own->reading),
        {0},
    };
    training_add_flags(run, flags);
}

gb_status click_check(training *run, gb_error *err)
{
    click_run_options *own = run->options;
    if (!own->optimizer_name)
        return GB_OK;
    GB_AUTO_MSG *named = gb_msg_new();
    gb_put_str(gb_root(named), "optimizer", own->optimizer_name);
    if (gb_optimizer_read(gb_root(named), &own->optimizer, err) != GB_OK)
        return gb_explain(err, "--optimizer");
    own->recipe.optimizer = &own->optimizer;
    return GB_OK;
}

static gb_status read_old_model(training *run, gb_click_model *model, gb_error *err)
{
    const click_run_options *own = run->options;
    GB_TRY(gb_click_model_read(run->init_from, true, model, err));
    const gb_column_choices *choices = &own->choices;
    if (choices->numeric.count || choices->categorical.count || choices->ignored.count ||
        choices->case_sensitive.count || choices->any_case.count)
        training_note(run, "--init-from keeps the model's columns as they are, whatever "
                           "flags such as --numeric and --ignore say of them");
    const size_t old_dim = model->recipe.dim;
    if ((old_dim > 0) != (own->default_dim > 0))
        return gb_fail(err, GB_INVALID_ARGUMENT, "--init-from: %s is a model of 'train %s'",
                       run->init_from, old_dim ? "fm" : "logistic");
    if (own->dim && own->dim != old_dim)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--init-from: %s has --dim %zu", run->init_from,
                       old_dim);
    return GB_OK;
}

static gb_status write_to_scratch(const training *run, const char *name,
                                  const gb_click_model *model, gb_error *err)
{
    GB_AUTO(gb_free) char *path = training_path(run, name);
    GB_AUTO(gb_output_destroy) gb_output *file = NULL;
    GB_TRY(gb_output_open(path, &file, err));
    return gb_click_model_write(model, file, &(uint64_t){0}, err);
}

static gb_status read_from_scratch(const training *run, const char *name, bool with_states,
                                   gb_click_model *model, gb_error *err)
{
    GB_AUTO(gb_free) char *path = training_path(run, name);
    return gb_click_model_read(path, with_states, model, err);
}

static void describe_recipe(training *run, const gb_click_recipe *recipe)
{
    const gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    const click_run_options *own = run->options;
    const double passes = gb_click_penalty_passes(recipe) / own->mean_weight;
    GB_AUTO(gb_free)
    char *factors = gb_format(" --dim %zu --factor-l2 %.3g", recipe->dim, recipe->factor_l2);
    training_note(
        run, "Training with --epochs %" PRIu64 " --optimizer %s --lr %.3g --l1 %.3g --l2 %.3g%s",
        run->epochs, gb_optimizer_name(weights), weights->lr, weights->l1 / passes,
        weights->l2 / passes, recipe->dim ? factors : "");
    if (recipe->restraint > 1)
        training_note(run, "The new rows are few, so they train at %.2g of that rate",
                      1 / recipe->restraint);
}

gb_status click_prepare(training *run, gb_node settings, uint64_t *tasks, gb_error *err)
{
    click_run_options *own = run->options;
    GB_AUTO(gb_click_model_clear) gb_click_model start = {0};
    gb_click_model *model = &start;
    double row_features = 0;
    if (run->init_from)
        GB_TRY(read_old_model(run, model, err));
    else
        model->recipe.dim = own->dim ? own->dim : own->default_dim;
    if (run->init_from && run->valid)
        GB_TRY(write_to_scratch(run, GB_CLICK_EARLIER, model, err));
    GB_TRY(click_read_inputs(run, model, &row_features, err));

    GB_AUTO(gb_free) char *path = training_path(run, GB_CLICK_EXAMPLES);
    GB_AUTO(gb_example_file_destroy) gb_example_file *examples = NULL;
    GB_TRY(gb_example_file_open(path, &examples, err));
    const uint64_t rows = gb_example_file_rows(examples);
    own->recipe.lr = run->lr > 0 ? run->lr : -1;
    own->recipe.epochs = run->epochs;
    own->recipe.seed = run->seed;
    GB_TRY(run->init_from ? click_recipe_revise(model, own->recipe, examples, err)
                          : click_recipe_choose(model, own->recipe, examples, err));
    run->epochs = model->recipe.epochs;
    describe_recipe(run, &model->recipe);

    gb_put_u64(settings, "epochs", run->epochs);
    gb_put_u64(settings, "seed", run->seed);
    gb_put_u64(settings, "rows", rows);
    gb_put_f64(settings, "examples", (double)rows * (double)run->epochs);
    *tasks = gb_click_tasks(gb_example_file_chunks(examples), run->epochs);
    own->rows = rows;
    own->factor_scale = gb_click_factor_scale(model->recipe.dim, row_features);
    if (run->init_from)
        GB_TRY(write_to_scratch(run, GB_CLICK_START, model, err));
    const gb_click_model draft = {model->schema, model->scaling, model->recipe, model->bias};
    return write_to_scratch(run, GB_CLICK_DRAFT, &draft, err);
}

static gb_msg *table_fields(const training *run, const gb_click_model *model, int part)
{
    const click_run_options *own = run->options;
    const gb_click_recipe *recipe = &model->recipe;
    gb_msg *request = gb_msg_new();
    const gb_node fields = gb_root(request);
    gb_put_u64(fields, "dim", gb_click_width(recipe, part));
    gb_optimizer_write(&recipe->optimizers[part], fields);
    gb_put_str(fields, "init", part == GB_FACTORS ? "normal" : "zeros");
    if (part == GB_FACTORS)
        gb_put_f64(fields, "init_scale", own->factor_scale);
    else
        gb_put_f64(gb_put_map(fields, "settings"), "bias", model->bias);
    gb_put_u64(fields, "seed", run->seed);
    gb_put_u64(fields, "step", recipe->steps);
    return request;
}

static gb_status fill_table(const training *run, const gb_click_model *model, int part,
                            gb_table *handle, gb_error *err)
{
    const click_run_options *own = run->options;
    const gb_click_recipe *recipe = &model->recipe;
    const gb_table_access old = {GB_SET_KEYS, model->keys.keys, model->keys.count,
                                 model->values[part],
                                 gb_click_state_width(recipe, part) ? model->states[part] : NULL};
    if (old.count > 0)
        GB_TRY(gb_table_start(handle, &old, err));
    float state[GB_MAX_STATES] = {0};
    const gb_table_access bias = {GB_SET_KEYS, &(uint64_t){GB_BIAS_KEY}, 1, &(float){0}, state};
    if (part == GB_WEIGHTS && old.state) {
        gb_optimizer_init_state(&recipe->optimizers[part], 1, state);
        gb_click_settle_bias(model, recipe->rows - own->rows, state);
        GB_TRY(gb_table_start(handle, &bias, err));
    }
    return gb_table_wait(handle, err);
}

gb_status click_create(training *run, gb_node settings, uint64_t *errors, gb_error *err)
{
    GB_AUTO(gb_click_model_clear) gb_click_model start = {0};
    const gb_click_model *model = &start;
    GB_TRY(read_from_scratch(run, run->init_from ? GB_CLICK_START : GB_CLICK_DRAFT, true, &start,
                             err));
    const size_t parts = (size_t)gb_click_parts(&model->recipe);
    GB_AUTO(gb_free) char *factors_name = gb_format("%s.factors", run->name);
    GB_AUTO_MSG *weights = table_fields(run, model, GB_WEIGHTS);
    GB_AUTO_MSG *factors = parts > 1 ? table_fields(run, model, GB_FACTORS) : gb_msg_new();
    const job_table_spec specs[] = {{run->name, gb_root(weights)},
                                    {factors_name, gb_root(factors)}};
    GB_TRY(job_tables_create(run, specs, parts, settings, err));
    if (run->init_from) {
        GB_AUTO(job_tables_close) job_tables tables = {0};
        GB_TRY(job_tables_open(run->client, settings, parts, &tables, err));
        for (size_t part = 0; part < parts; part++)
            GB_TRY(fill_table(run, model, (int)part, tables.items[part], err));
    }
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

static gb_status fetch_table(gb_client *client, const trained_job *job, destination to,
                             gb_error *err)
{
    GB_AUTO_MSG *counts = NULL;
    GB_AUTO(gb_table_destroy) gb_table *handle = NULL;
    gb_click_recipe *recipe = &to.model->recipe;
    GB_TRY(job_tables_open_result(client, job, (size_t)to.part, &handle, err));
    if (gb_table_dim(handle) != gb_click_width(recipe, to.part) ||
        gb_table_state_floats(gb_table_settings_of(handle)) !=
            gb_click_state_width(recipe, to.part))
        return gb_fail(err, GB_SHAPE_MISMATCH, "the job's tables do not fit its prepared data");
    const uint64_t object = ((const uint64_t *)job->objects.data)[to.part];
    GB_TRY(gb_client_read(client, gb_request_about("count_keys", object), &counts, err));
    gb_reader in = gb_read(gb_root(counts), err);
    recipe->steps = gb_need_u64(&in, "step", 0, UINT64_MAX);
    GB_TRY(in.status);
    return gb_table_scan_pages(handle, true, keep_page, &to, err);
}

static gb_status fetch_model(training *run, const trained_job *job, gb_click_model *model,
                             gb_error *err)
{
    GB_TRY(read_from_scratch(run, GB_CLICK_DRAFT, false, model, err));
    if (model->keys.count > 0)
        return gb_fail(err, GB_MALFORMED,
                       "%s/" GB_CLICK_DRAFT " has features, so it is not the job's draft",
                       run->scratch);
    for (int part = 0; part < gb_click_parts(&model->recipe); part++)
        GB_TRY(fetch_table(run->client, job, (destination){model, part}, err));
    if (job->best_step)
        model->recipe.steps = job->best_step;
    return GB_OK;
}

gb_status click_save(training *run, const trained_job *job, gb_error *err)
{
    GB_AUTO(gb_click_model_clear) gb_click_model model = {0};
    /* The settings and the rows of a job that did not help must not stay with the model. */
    GB_TRY(job->best_is_start ? read_from_scratch(run, GB_CLICK_EARLIER, true, &model, err)
                              : fetch_model(run, job, &model, err));
    uint64_t features = 0;
    GB_TRY(gb_click_model_write(&model, run->output, &features, err));
    gb_put_copy(run->result, "rows", gb_field(job->settings, "rows"));
    gb_put_u64(run->result, "features", features);
    return GB_OK;
}

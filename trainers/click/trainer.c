#include "trainers/click/trainer.h"

#include "common/system/file.h"
#include "engine/optimizer/optimizer.h"
#include "trainers/click/model_file.h"
#include "trainers/click/named.h"
#include "trainers/click/remember_part.h"
#include "trainers/click/schedule.h"
#include "trainers/job_tables.h"

#include <inttypes.h>
#include <stdio.h>

const stage_kind click_stages[] = {{CLICK_PARSE_STAGE, click_parse_stage},
                                   {CLICK_REMEMBER_STAGE, click_remember_stage},
                                   {CLICK_TRIAL_STAGE, click_trial_stage},
                                   {0}};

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
    if (own->task_name) {
        own->task = strcmp(own->task_name, "regress") == 0 ? GB_CLICK_REGRESS : GB_CLICK_CLASSIFY;
        if (strcmp(own->task_name, gb_click_task_names[own->task]) != 0)
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "--task must be classify or regress, not '%.60s'", own->task_name);
    }
    if (!own->optimizer_name)
        return GB_OK;
    GB_AUTO_MSG *named = gb_msg_new();
    gb_put_str(gb_root(named), "optimizer", own->optimizer_name);
    if (gb_optimizer_read(gb_root(named), &own->optimizer, err) != GB_OK)
        return gb_explain(err, "--optimizer");
    own->recipe.optimizer = &own->optimizer;
    return GB_OK;
}

gb_status click_check_earlier(const training *run, const gb_click_model *model, const char *origin,
                              gb_error *err)
{
    const click_run_options *own = run->options;
    const size_t old_dim = model->recipe.dim;
    if ((old_dim > 0) != (own->default_dim > 0))
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is a model of 'train %s'", origin,
                       old_dim ? "fm" : "logistic");
    if (own->task_name && own->task != model->schema.task)
        return gb_fail(err, GB_INVALID_ARGUMENT, "the task of %s is to %s, not to %s", origin,
                       gb_click_task_names[model->schema.task], own->task_name);
    if (own->dim && own->dim != old_dim)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s has --dim %zu", origin, old_dim);
    return GB_OK;
}

static gb_status read_old_model(training *run, gb_click_model *model, gb_error *err)
{
    GB_TRY(gb_click_model_read_head(run->init_from, model, err));
    const gb_column_choices *choices = &((const click_run_options *)run->options)->choices;
    if (choices->numeric.count || choices->categorical.count || choices->ignored.count ||
        choices->case_sensitive.count || choices->any_case.count)
        training_note(run, "--init-from keeps the model's columns as they are, whatever "
                           "flags such as --numeric and --ignore say of them");
    return click_check_earlier(run, model, run->init_from, err) == GB_OK
               ? GB_OK
               : gb_explain(err, "--init-from");
}

gb_status click_copy_file(const char *path, job_writer *writer, gb_output *output, gb_error *err)
{
    enum { BLOCK_BYTES = 256 << 10 };
    FILE *file = fopen(path, "rbe");
    if (!file)
        return gb_fail_errno(err, "can't read %s", path);
    GB_AUTO(gb_free) char *block = gb_alloc(BLOCK_BYTES, 1);
    gb_status status = GB_OK;
    for (size_t size = BLOCK_BYTES; status == GB_OK && size == BLOCK_BYTES;) {
        size = fread(block, 1, BLOCK_BYTES, file);
        if (ferror(file))
            status = gb_fail_errno(err, "can't read %s", path);
        else if (writer)
            status = job_writer_add(writer, block, size, err);
        else
            gb_output_write(output, block, size);
    }
    fclose(file);
    return status;
}

static gb_status keep_earlier(const training *run, gb_error *err)
{
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    GB_TRY(job_writer_open(run->files, GB_CLICK_EARLIER, &writer, err));
    GB_TRY(click_copy_file(run->init_from, writer, NULL, err));
    return job_writer_commit(writer, err);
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
    GB_AUTO(gb_click_model_clear) gb_click_model model = {0};
    gb_click_recipe *recipe = &model.recipe;
    recipe->dim = own->dim ? own->dim : own->default_dim;
    model.schema.task = own->task;
    if (run->init_from)
        GB_TRY(read_old_model(run, &model, err));
    GB_TRY(click_read_inputs(run, &model, err));
    if (run->init_from)
        GB_TRY(keep_earlier(run, err));
    GB_TRY(gb_click_draft_put(run->files, &model, err));

    own->recipe.lr = run->lr > 0 ? run->lr : -1;
    own->recipe.epochs = run->epochs;
    own->recipe.regresses = recipe->regresses = model.schema.task == GB_CLICK_REGRESS;
    const click_trials trials = {run, own->rows, own->row_features};
    GB_TRY(run->init_from ? click_recipe_revise(recipe, own->recipe, trials, err)
                          : click_recipe_choose(recipe, own->recipe, trials, err));
    run->epochs = recipe->epochs;
    describe_recipe(run, recipe);

    const uint64_t most = gb_click_most_workers(own->rows, run->epochs);
    training_limit_workers(run, most, settings);
    const uint64_t threads = GB_MAX(most / run->workers, 1);
    if (threads < (run->threads ? run->threads : GB_MOST_THREADS))
        run->threads = threads;
    gb_put_bool(settings, "is_shared", run->workers > 1);
    gb_put_u64(settings, "epochs", run->epochs);
    gb_put_u64(settings, "seed", run->seed);
    gb_put_u64(settings, "rows", own->rows);
    gb_put_f64(settings, "examples", (double)own->rows * (double)run->epochs);
    *tasks = gb_click_tasks(own->rows, own->bytes, recipe, run->workers);
    return gb_click_recipe_put(run->files, recipe, err);
}

gb_status click_check_table(const gb_table *table, const gb_click_recipe *recipe, int part,
                            gb_error *err)
{
    if (gb_table_dim(table) != gb_click_width(recipe, part) ||
        gb_table_state_floats(gb_table_settings_of(table)) != gb_click_state_width(recipe, part))
        return gb_fail(err, GB_SHAPE_MISMATCH, "the job's tables do not fit its prepared data");
    return GB_OK;
}

gb_msg *click_table_fields(const gb_click_model *model, int part, double row_features,
                           uint64_t seed)
{
    const gb_click_recipe *recipe = &model->recipe;
    gb_msg *request = gb_msg_new();
    const gb_node fields = gb_root(request);
    gb_put_u64(fields, "dim", gb_click_width(recipe, part));
    gb_optimizer_write(&recipe->optimizers[part], fields);
    gb_put_str(fields, "init", part == GB_FACTORS ? "normal" : "zeros");
    if (part == GB_FACTORS)
        gb_put_f64(fields, "init_scale", gb_click_factor_scale(recipe->dim, row_features));
    else
        gb_put_f64(gb_put_map(fields, "settings"), "bias", model->bias);
    gb_put_u64(fields, "seed", seed);
    gb_put_u64(fields, "step", recipe->steps);
    return request;
}

/* With its head, a model that stays in the cluster can be served, and carried on by a stream. */
static void add_head(const training *run, const gb_click_model *model, gb_node fields)
{
    enum { MOST_SCALES = 1 << 22 };
    if (model->scaling.keys.count <= MOST_SCALES)
        gb_click_head_write(model, gb_put_map(fields, "notes"));
    else
        training_note(run, "With over %d scaled features, only the model's file can be served",
                      MOST_SCALES);
}

typedef struct {
    gb_table *const *items;
    int count;
} part_tables;

static gb_status set_page(void *context, const gb_click_page *page, gb_error *err)
{
    const part_tables *tables = context;
    for (int part = 0; part < tables->count; part++) {
        gb_table *table = tables->items[part];
        const bool has_state = gb_table_state_floats(gb_table_settings_of(table)) > 0;
        const gb_table_access set = {GB_SET_KEYS, page->keys, page->count, page->values[part],
                                     has_state ? page->states[part] : NULL};
        GB_TRY(gb_table_wait(table, err)); /* so that one page travels while the next is read */
        GB_TRY(gb_table_start(table, &set, err));
    }
    return GB_OK;
}

gb_status click_fill_tables(gb_table *const *tables, const gb_click_model *model, const char *path,
                            uint64_t rows, gb_error *err)
{
    const gb_click_recipe *recipe = &model->recipe;
    part_tables parts = {tables, gb_click_parts(recipe)};
    GB_TRY(gb_click_model_scan(path, recipe, set_page, &parts, err));
    float state[GB_MAX_STATES] = {0};
    gb_optimizer_init_state(&recipe->optimizers[GB_WEIGHTS], 1, state);
    gb_click_settle_bias(model, rows, state);
    const gb_table_access bias = {GB_SET_KEYS, &(uint64_t){GB_BIAS_KEY}, 1, &(float){0}, state};
    if (gb_click_state_width(recipe, GB_WEIGHTS) > 0)
        GB_TRY(gb_table_start(tables[GB_WEIGHTS], &bias, err));
    for (int part = 0; part < parts.count; part++)
        GB_TRY(gb_table_wait(tables[part], err));
    return GB_OK;
}

static gb_status fill_tables(const training *run, const gb_click_model *model, gb_node settings,
                             gb_error *err)
{
    const click_run_options *own = run->options;
    const gb_click_recipe *recipe = &model->recipe;
    GB_AUTO(job_tables_close) job_tables tables = {0};
    GB_AUTO(job_file_unpin) char *path = NULL;
    GB_TRY(job_tables_open(run->client, settings, (size_t)gb_click_parts(recipe), &tables, err));
    GB_TRY(job_file_pin(run->files, GB_CLICK_EARLIER, &path, err));
    return click_fill_tables(tables.items, model, path, recipe->rows - own->rows, err);
}

gb_status click_create(training *run, gb_node settings, uint64_t *errors, gb_error *err)
{
    GB_AUTO(gb_click_model_clear) gb_click_model draft = {0};
    const gb_click_model *model = &draft;
    GB_TRY(gb_click_draft_get(run->files, &draft, err));
    GB_TRY(gb_click_recipe_get(run->files, &draft.recipe, err));
    const size_t parts = (size_t)gb_click_parts(&model->recipe);
    GB_AUTO(gb_free) char *factors_name = gb_click_table_name(run->name, GB_FACTORS);
    const double row_features = ((const click_run_options *)run->options)->row_features;
    GB_AUTO_MSG *weights = click_table_fields(model, GB_WEIGHTS, row_features, run->seed);
    if (run->keep)
        add_head(run, model, gb_root(weights));
    GB_AUTO_MSG *factors =
        parts > 1 ? click_table_fields(model, GB_FACTORS, row_features, run->seed) : gb_msg_new();
    const job_table_spec specs[] = {{run->name, gb_root(weights)},
                                    {factors_name, gb_root(factors)}};
    GB_TRY(job_tables_create(run, specs, parts, settings, err));
    if (run->init_from)
        GB_TRY(fill_tables(run, model, settings, err));
    return training_create_model(run, NULL, errors, err);
}

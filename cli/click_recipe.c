#include "cli/click_recipe.h"

#include "cli/cli.h"
#include "learn/click/schedule.h"
#include "matrix/optimizer.h"

#include <math.h>
#include <stdlib.h>

enum {
    SAMPLE_FLOATS = 500000,
    MOST_BATCHES = 1024,
    FOLDS = 4,
    LEAST_ROWS = 40, /* fewer say nothing about the recipe */
    MOST_TRIAL_EPOCHS = 40,
};

/* Each level is three times as careful as the one below it. */
enum { BOLDEST_LEVEL = -4, PLAIN_LEVEL = 0, FIRST_LEVEL = 2, MOST_CAREFUL_LEVEL = 6 };

static const struct {
    double l2, lr;
} factor_choices[] = {{10, 0.05},   {1, 0.05},   {0.3, 0.1},  {0.15, 0.1},
                      {0.08, 0.15}, {0.04, 0.2}, {0.02, 0.2}, {0.01, 0.2}};
enum { PLAIN_FACTOR_CHOICE = 5 };

double click_factor_scale(size_t dim, double row_features)
{
    return fmin(sqrt(0.03 / (sqrt((double)dim / 2) * fmax(row_features, 1))), 0.1);
}

/* FTRL weighs its penalties against the gradients of all passes together. */
static void set_epochs(gb_click_recipe *recipe, uint64_t epochs)
{
    const double before = gb_click_penalty_passes(recipe);
    recipe->epochs = epochs;
    const double ratio = gb_click_penalty_passes(recipe) / before;
    recipe->optimizers[GB_WEIGHTS].l1 *= ratio;
    recipe->optimizers[GB_WEIGHTS].l2 *= ratio;
}

static void apply_wishes(gb_click_recipe *recipe, click_wishes wishes)
{
    gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    const double passes = gb_click_penalty_passes(recipe);
    if (wishes.lr >= 0)
        weights->lr = recipe->optimizers[GB_FACTORS].lr = wishes.lr;
    if (wishes.l1 >= 0)
        weights->l1 = wishes.l1 * passes;
    if (wishes.l2 >= 0)
        weights->l2 = wishes.l2 * passes;
    if (wishes.factor_l2 >= 0)
        recipe->factor_l2 = wishes.factor_l2;
}

static gb_click_recipe recipe_at(size_t dim, click_wishes wishes, int level, size_t factor_choice)
{
    static const double plain_rates[] = {
        [GB_SGD] = 0.05,     [GB_ADAGRAD] = 0.5, [GB_ROWWISE_ADAGRAD] = 0.5,
        [GB_RMSPROP] = 0.02, [GB_ADADELTA] = 20, [GB_ADAM] = 0.1,
        [GB_FTRL] = 0.5,
    };
    gb_optimizer weights = wishes.optimizer ? *wishes.optimizer : gb_optimizer_default(GB_FTRL);
    const double care = pow(3, level);
    weights.lr = plain_rates[weights.rule] / sqrt(care);
    if (weights.rule == GB_FTRL)
        weights.l2 = care * (double)wishes.epochs;
    else if (!gb_click_needs_decay(&weights))
        weights.initial_accumulator_value = 1;
    else
        weights.lr /= sqrt(care);

    /* FTRL would forget the random start that factors need. */
    gb_optimizer factors = gb_optimizer_default(GB_ADAGRAD);
    factors.lr = factor_choices[factor_choice].lr;
    factors.initial_accumulator_value = 0.1;
    gb_click_recipe recipe = {
        dim, {weights, factors}, dim ? factor_choices[factor_choice].l2 : 0, wishes.epochs};
    apply_wishes(&recipe, wishes);
    return recipe;
}

/* A sample of the rows, and a model of their keys in this process. */
typedef struct {
    const gb_click_model *model;
    click_wishes wishes;
    gb_click_batch batches[MOST_BATCHES];
    uint32_t *numbers[MOST_BATCHES]; /* in `keys`, of each batch's keys */
    size_t batch_count, rows, entries, widest;
    gb_key_set keys;
    float *values[GB_CLICK_PARTS]; /* as in a table: each key's values, and then its state */
    size_t strides[GB_CLICK_PARTS];
    float **pointers;
} trial;

static void destroy_trial(trial **trialp)
{
    trial *t = *trialp;
    for (size_t i = 0; i < MOST_BATCHES; i++) {
        gb_click_batch_clear(&t->batches[i]);
        free(t->numbers[i]);
    }
    gb_key_set_clear(&t->keys);
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        free(t->values[part]);
    free((void *)t->pointers);
    gb_free((void *)trialp);
}

static gb_status keep_batch(trial *t, gb_error *err)
{
    const gb_key_set *keys = &t->batches[t->batch_count].keys;
    uint32_t *numbers = t->numbers[t->batch_count] = gb_alloc(keys->count, sizeof *numbers);
    GB_TRY(gb_key_set_reserve(&t->keys, keys->count, err));
    for (size_t slot = 0; slot < keys->count; slot++)
        numbers[slot] = gb_key_set_add(&t->keys, keys->keys[slot]);
    t->rows += t->batches[t->batch_count].row_count;
    t->entries += t->batches[t->batch_count++].entry_count;
    t->widest = GB_MAX(t->widest, keys->count);
    return GB_OK;
}

static gb_status take_sample(trial *t, gb_example_file *examples, gb_error *err)
{
    const size_t dim = t->model->recipe.dim, most = SAMPLE_FLOATS / GB_MAX(dim / 8, 1);
    const uint64_t all_rows = gb_example_file_rows(examples);
    const uint64_t chunks = gb_example_file_chunks(examples);
    size_t batch_rows = 0;
    for (uint64_t chunk = 0; chunk < chunks && t->entries < most && t->batch_count < MOST_BATCHES;
         chunk++) {
        size_t count = 0;
        GB_TRY(gb_example_file_load(examples, chunk, gb_random_stream(t->wishes.seed, chunk),
                                    &count, err));
        if (batch_rows == 0) { /* a chunk has about as many features as the sample */
            const size_t rows = GB_MIN(all_rows, 2 * count);
            batch_rows =
                GB_MAX(GB_MIN(gb_click_batch_rows(rows, t->wishes.epochs, 1), rows / 16), 1);
        }
        for (size_t row = 0; row < count && t->entries < most && t->batch_count < MOST_BATCHES;) {
            gb_click_batch *batch = &t->batches[t->batch_count];
            *batch = (gb_click_batch){&t->model->scaling, dim};
            GB_TRY(gb_click_batch_begin(batch, err));
            while (row < count && !gb_click_batch_is_full(batch, batch_rows)) {
                const gb_example example = gb_example_file_row(examples, row++);
                GB_TRY(gb_click_batch_add(batch, &example, err));
            }
            GB_TRY(keep_batch(t, err));
        }
    }
    for (int part = 0; part < gb_click_parts(&t->model->recipe); part++) {
        t->strides[part] = gb_click_width(&t->model->recipe, part) * (1 + GB_MAX_STATES);
        GB_TRY(gb_features_resize((void *)&t->values[part], t->keys.count,
                                  t->strides[part] * sizeof(float), err));
    }
    t->pointers = (float **)gb_alloc(t->widest, sizeof *t->pointers);
    return GB_OK;
}

static void start_afresh(trial *t, const gb_click_recipe *recipe)
{
    gb_random random = gb_random_stream(t->wishes.seed, 0);
    const double bound =
        sqrt(3) * click_factor_scale(recipe->dim, (double)t->entries / (double)t->rows);
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        const size_t width = gb_click_width(recipe, part);
        for (size_t number = 0; number < t->keys.count; number++) {
            float *row = t->values[part] + number * t->strides[part];
            for (size_t k = 0; k < width; k++)
                row[k] = part == GB_WEIGHTS
                             ? 0
                             : (float)(bound * 0x1p-31 * (int32_t)gb_random_next(&random));
            gb_optimizer_init_state(&recipe->optimizers[part], width, row + width);
        }
    }
}

static gb_click_batch *predict(trial *t, size_t index, const gb_click_recipe *recipe)
{
    gb_click_batch *batch = &t->batches[index];
    const size_t dim = batch->dim = recipe->dim;
    for (size_t slot = 0; slot < batch->keys.count; slot++) {
        const size_t number = t->numbers[index][slot];
        batch->values[GB_WEIGHTS][slot] = t->values[GB_WEIGHTS][number * t->strides[GB_WEIGHTS]];
        if (dim > 0)
            memcpy(batch->values[GB_FACTORS] + slot * dim,
                   t->values[GB_FACTORS] + number * t->strides[GB_FACTORS], dim * sizeof(float));
    }
    gb_click_batch_predict(batch, t->model->bias);
    return batch;
}

static void learn(trial *t, size_t index, const gb_click_recipe *recipe, uint64_t step,
                  double progress)
{
    gb_click_batch *batch = predict(t, index, recipe);
    gb_click_batch_differentiate(batch, (float)recipe->factor_l2);
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        for (size_t slot = 0; slot < batch->keys.count; slot++)
            t->pointers[slot] = t->values[part] + t->numbers[index][slot] * t->strides[part];
        gb_optimizer optimizer = recipe->optimizers[part];
        optimizer.lr = gb_click_rate(recipe, part, progress);
        gb_optimizer_step(gb_cpu_isa(), &optimizer, step,
                          &(gb_optimizer_batch){t->pointers, batch->gradients[part],
                                                batch->keys.count, gb_click_width(recipe, part)});
    }
}

/* The mean log loss on held-out batches. A small sample holds out each quarter in turn. */
static double try_recipe(trial *t, gb_click_recipe recipe)
{
    const size_t folds = GB_MIN(GB_MAX(SAMPLE_FLOATS / 4 / (t->entries + 1), 1), FOLDS);
    set_epochs(&recipe, GB_MIN(recipe.epochs, MOST_TRIAL_EPOCHS));
    const size_t turns = recipe.epochs * t->batch_count;
    double loss = 0, rows = 0;
    gb_error ignored;
    for (size_t fold = 0; fold < folds && cli_check_interrupt(NULL, &ignored) == GB_OK; fold++) {
        start_afresh(t, &recipe);
        for (size_t turn = 0, step = 1; turn < turns; turn++) {
            if (turn % t->batch_count % FOLDS != fold)
                learn(t, turn % t->batch_count, &recipe, step++, (double)turn / (double)turns);
        }
        for (size_t index = fold; index < t->batch_count; index += FOLDS) {
            loss += gb_click_batch_loss(predict(t, index, &recipe));
            rows += (double)t->batches[index].row_count;
        }
    }
    return isnan(loss / rows) ? INFINITY : loss / rows;
}

/* Walks from the first level for as long as the loss falls. */
static int best_level(trial *t)
{
    int level = FIRST_LEVEL;
    double best = try_recipe(t, recipe_at(0, t->wishes, level, 0));
    for (int step = -1; step <= 1 && level == FIRST_LEVEL; step += 2) {
        for (; level + step >= BOLDEST_LEVEL && level + step <= MOST_CAREFUL_LEVEL; level += step) {
            const double loss = try_recipe(t, recipe_at(0, t->wishes, level + step, 0));
            if (!(loss < best))
                break;
            best = loss;
        }
    }
    return level;
}

/* A bolder choice must be clearly better; but where the sample is a small part of the rows, which
 * will show more than it does, it need only be about as good. */
static size_t best_factor_choice(trial *t, int level, double relief)
{
    const double allowance = relief > 0.8 ? 0.995 : 1.003;
    size_t chosen = 0;
    double best = INFINITY;
    for (size_t choice = 0; choice < GB_COUNT(factor_choices); choice++) {
        const double loss =
            try_recipe(t, recipe_at(t->model->recipe.dim, t->wishes, level, choice));
        if (loss > best * 1.01)
            break;
        if (loss <= best * allowance) {
            chosen = choice;
            best = fmin(best, loss);
        }
    }
    return chosen;
}

gb_status click_recipe_choose(gb_click_model *model, click_wishes wishes, gb_example_file *examples,
                              gb_error *err)
{
    const size_t dim = model->recipe.dim;
    const uint64_t rows = gb_example_file_rows(examples);
    model->recipe = recipe_at(dim, wishes, PLAIN_LEVEL, PLAIN_FACTOR_CHOICE);
    if (rows < LEAST_ROWS)
        return GB_OK;
    GB_AUTO(destroy_trial) trial *t = gb_alloc(1, sizeof *t);
    t->model = model;
    t->wishes = wishes;
    GB_TRY(take_sample(t, examples, err));
    /* Noise, against which a penalty on factors or a low rate guards, falls with the root of the
     * rows. */
    const double relief = sqrt((double)t->rows / (double)rows);
    const int level = best_level(t);
    model->recipe = recipe_at(dim, wishes, level, dim ? best_factor_choice(t, level, relief) : 0);
    model->recipe.factor_l2 *= relief;
    if (gb_click_needs_decay(&model->recipe.optimizers[GB_WEIGHTS]))
        model->recipe.optimizers[GB_WEIGHTS].lr *= relief;
    apply_wishes(&model->recipe, wishes);
    return cli_check_interrupt(NULL, err);
}

static gb_status replace_optimizer(gb_click_model *model, click_wishes wishes, gb_error *err)
{
    gb_optimizer *optimizer = &model->recipe.optimizers[GB_WEIGHTS];
    *optimizer = recipe_at(0, wishes, FIRST_LEVEL, 0).optimizers[GB_WEIGHTS];
    const size_t floats = gb_optimizer_state_floats(optimizer, 1);
    GB_TRY(gb_features_resize((void *)&model->states[GB_WEIGHTS], model->keys.count,
                              floats * sizeof(float), err));
    for (size_t i = 0; i < model->keys.count; i++)
        gb_optimizer_init_state(optimizer, 1, model->states[GB_WEIGHTS] + i * floats);
    return GB_OK;
}

/* FTRL works each weight out from z and n, so under new settings z must give the old weight again.
 * Where that is 0, z is the gradients so far, which now count for another number of passes. */
static void refit_ftrl(gb_click_model *model, double pass_ratio)
{
    const gb_optimizer *ftrl = &model->recipe.optimizers[GB_WEIGHTS];
    for (size_t i = 0; i < model->keys.count; i++) {
        float *z = &model->states[GB_WEIGHTS][2 * i];
        const double weight = model->values[GB_WEIGHTS][i], n = fmaxf(z[1], 0);
        const double curvature = ftrl->l2 + (ftrl->beta + sqrt(n)) / ftrl->lr;
        *z = (float)(weight == 0 ? copysign(fmin(fabsf(*z) * pass_ratio, ftrl->l1), *z)
                                 : -weight * curvature - copysign(ftrl->l1, weight));
    }
}

gb_status click_recipe_revise(gb_click_model *model, click_wishes wishes, gb_error *err)
{
    gb_click_recipe *recipe = &model->recipe;
    const gb_optimizer *now = &recipe->optimizers[GB_WEIGHTS], before = *now;
    const double pass_ratio = (double)wishes.epochs / (double)recipe->epochs;
    set_epochs(recipe, wishes.epochs);
    if (wishes.optimizer && wishes.optimizer->rule != before.rule)
        GB_TRY(replace_optimizer(model, wishes, err));
    apply_wishes(recipe, wishes);
    if (now->rule == GB_FTRL && (before.rule != GB_FTRL || now->lr != before.lr ||
                                 now->l1 != before.l1 || now->l2 != before.l2))
        refit_ftrl(model, pass_ratio);
    return GB_OK;
}

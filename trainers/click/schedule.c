#include "trainers/click/schedule.h"

#include <math.h>

uint64_t gb_click_epochs(uint64_t rows, const gb_click_recipe *recipe)
{
    const double epochs = fmin(fmax(round(sqrt(1e6 / (double)rows)), rows < 10000000 ? 2 : 1), 20);
    /* A prior keeps a regression from overfitting, so it can go on until it has settled. */
    const double settling = recipe->regresses ? fmin(round(sqrt(1e8 / (double)rows)), 20) : 0;
    return (uint64_t)fmax(epochs * (recipe->dim > 0 ? 2 : 1), settling);
}

/* Adaptive steps shrink with the root of the rows seen, so that many rows can be under way. */
static double rows_under_way(uint64_t rows, uint64_t epochs)
{
    return fmin(2 * sqrt((double)rows * (double)epochs), (double)rows / 8);
}

size_t gb_click_step_rows(uint64_t rows, uint64_t epochs, uint64_t threads)
{
    enum { LEAST_ROWS = 16 };
    const double under_way = rows_under_way(rows, epochs);
    return (size_t)fmin(fmax(under_way / (double)threads, fmin(LEAST_ROWS, ceil(under_way))),
                        GB_CLICK_MOST_STEP_ROWS);
}

size_t gb_click_round_step_rows(uint64_t rows, uint64_t epochs, uint64_t workers, uint64_t threads,
                                uint64_t round_rows)
{
    /* A worker must see what its own steps do, or the round would be one long step. */
    enum { LEAST_STEPS = 8, LEAST_ROWS = 16 };
    const size_t alone = gb_click_step_rows(rows, epochs, threads);
    return workers == 1 ? alone
                        : GB_MIN(alone, GB_MAX(round_rows / LEAST_STEPS / threads, LEAST_ROWS));
}

rounds_pace gb_click_pace(uint64_t rows, uint64_t bytes, const gb_click_recipe *recipe)
{
    enum { MOST_BYTES = 24 << 20, LEAST_TASKS_OF_AN_EPOCH = 4 };
    const uint64_t fitting = MOST_BYTES / GB_MAX(recipe->dim / 8, 1) / (bytes / rows + 1) + 1;
    const uint64_t most = GB_MIN(fitting, (rows - 1) / LEAST_TASKS_OF_AN_EPOCH + 1);
    /* The longer a round, the fewer keys it moves for each row. The longer a job, the less the
     * weights change within one. */
    const double rounds = fmin(fmax(32000 / sqrt((double)rows * (double)recipe->epochs), 10), 50);
    return (rounds_pace){
        .first = 256, .least = 256, most, (uint64_t)rounds, .growth = rounds < 16 ? 2 : 3};
}

uint64_t gb_click_most_workers(uint64_t rows, uint64_t epochs)
{
    enum { LEAST_ROWS_OF_A_WORKER = 50000 };
    return GB_MAX(rows * epochs / LEAST_ROWS_OF_A_WORKER, 1);
}

uint64_t gb_click_tasks(uint64_t rows, uint64_t bytes, const gb_click_recipe *recipe,
                        uint64_t workers)
{
    const uint64_t examples = rows * recipe->epochs;
    return (examples - 1) / rounds_length(gb_click_pace(rows, bytes, recipe), examples, workers) +
           1;
}

double gb_click_factor_scale(size_t dim, double row_features)
{
    return fmin(sqrt(0.03 / (sqrt((double)dim / 2) * fmax(row_features, 1))), 0.1);
}

uint64_t gb_click_rows_seen(const gb_click_recipe *recipe)
{
    if (recipe->rows)
        return recipe->rows;
    uint64_t rows = 1;
    while (rows < UINT64_C(1) << 50 &&
           (double)rows * (double)recipe->epochs <
               (double)recipe->steps * fmin(rows_under_way(rows, recipe->epochs), 8192))
        rows += rows / 4 + 1;
    return rows;
}

double gb_click_share(const gb_click_recipe *recipe, uint64_t rows)
{
    return rows < recipe->rows ? (double)rows / (double)recipe->rows : 1;
}

/* 1 in a new model. In one that has seen many more rows than the job has, that would swing all
 * predictions with each step. */
static float damping_at(const gb_click_recipe *recipe, gb_click_moment now)
{
    const double least = pow(gb_click_share(recipe, now.rows), 2);
    if (recipe->dim == 0)
        return (float)least;
    /* Factors move the mean logit as they learn, faster than the bias can follow. So the weights
     * help, but their largest steps together correct at most half of the error. */
    const gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    return (float)fmin(fmax((weights->l2 + 1 / weights->lr) / (2 * now.row_features), least), 1);
}

bool gb_click_needs_decay(const gb_optimizer *optimizer)
{
    const gb_optimizer_rule rule = optimizer->rule;
    return rule != GB_FTRL && rule != GB_ADAGRAD && rule != GB_ROWWISE_ADAGRAD;
}

void gb_click_settle_bias(const gb_click_model *model, uint64_t rows, float *state)
{
    const gb_optimizer *weights = &model->recipe.optimizers[GB_WEIGHTS];
    const double share = 1 / (1 + exp(-(double)model->bias));
    const double seen = (double)rows * (double)gb_click_epochs(GB_MAX(rows, 1), &model->recipe);
    if (!gb_click_needs_decay(weights))
        state[weights->rule == GB_FTRL] += (float)(seen * share * (1 - share));
}

static double rate_at(const gb_click_recipe *recipe, int part, double progress)
{
    const gb_optimizer *optimizer = &recipe->optimizers[part];
    const double left = fmax(1 - progress, 1e-3);
    const double rate = optimizer->lr / fmax(recipe->restraint, 1);
    if (part == GB_FACTORS) /* large steps get them going, and small ones settle them */
        return rate * fmin(2 * left, 1);
    if (gb_click_needs_decay(optimizer))
        return rate * left;
    /* Rows that continue a model come again and again, so their last pass must settle it. */
    const bool settles = recipe->steps > 0 && recipe->epochs > 1;
    return rate * (settles ? fmin((double)recipe->epochs * left, 1) : 1);
}

/* The shards average the changes that agree, also those that do so by chance, which halves the
 * steps of a weight that several workers have. Longer steps make up for that, and then have to
 * settle. Factors seldom agree by chance. */
static void suit_to_rounds(gb_optimizer *optimizer, gb_click_moment now)
{
    const double boost = 2 - 1 / sqrt((double)now.workers);
    optimizer->lr *= boost;
    if (optimizer->rule == GB_FTRL) /* to which this is a part of the step's divisor */
        optimizer->l2 /= boost;
    if (!gb_click_needs_decay(optimizer))
        optimizer->lr *= fmin(2 * fmax(1 - now.progress, 1e-3), 1);
}

/* A rare user or item must earn its factors, as in Bayesian matrix factorisation. */
static void set_prior(const gb_click_recipe *recipe, gb_click_moment now, gb_click_step *step)
{
    const double squared_slope = 0.15;
    const gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    const double earlier = recipe->steps > 0
                               ? (double)gb_click_epochs(GB_MAX(recipe->rows, 1), recipe) *
                                     (1 - gb_click_share(recipe, now.rows))
                               : 0;
    step->factor_prior = (float)recipe->factor_l2;
    step->factor_l2 = 0;
    step->squares_of_a_use =
        (float)(squared_slope * (earlier + now.progress * (double)recipe->epochs + 1e-3));
    step->squares_at = gb_click_needs_decay(weights) ? 0 : 1 + (weights->rule == GB_FTRL);
}

gb_click_step gb_click_step_at(const gb_click_recipe *recipe, gb_click_moment now)
{
    gb_click_step step = {
        .number = recipe->steps + now.steps + 1, (float)recipe->factor_l2, damping_at(recipe, now)};
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        step.optimizers[part] = recipe->optimizers[part];
        step.optimizers[part].lr = rate_at(recipe, part, now.progress);
    }
    if (recipe->regresses)
        set_prior(recipe, now, &step);
    if (now.workers > 1)
        suit_to_rounds(&step.optimizers[GB_WEIGHTS], now);
    return step;
}

gb_click_step gb_click_stream_step(const gb_click_recipe *recipe, double row_features)
{
    const gb_click_moment halfway = {GB_MAX(recipe->rows, 1), row_features, 1, 0.5};
    gb_click_step step = gb_click_step_at(recipe, halfway);
    step.damping = INFINITY; /* one row has no mean error to leave to the bias */
    return step;
}

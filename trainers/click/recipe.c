#include "trainers/click/recipe.h"

#include "trainers/click/schedule.h"
#include "trainers/metrics.h"

#include <math.h>

enum { LEAST_ROWS = 40 }; /* fewer say nothing about the recipe */

/* Each level is three times as careful as the one below it. */
enum { BOLDEST_LEVEL = -4, PLAIN_LEVEL = 0, FIRST_LEVEL = 2, MOST_CAREFUL_LEVEL = 6 };

typedef struct {
    double l2, lr;
} factor_setting;

static const factor_setting factor_choices[] = {{10, 0.05},  {1, 0.05},    {0.3, 0.1},
                                                {0.15, 0.1}, {0.08, 0.15}, {0.04, 0.2},
                                                {0.02, 0.2}, {0.01, 0.2}};
/* Of a regression. */
static const factor_setting prior_choices[] = {{30, 0.05},  {8, 0.1},    {4, 0.15},   {2.4, 0.15},
                                               {1.6, 0.15}, {1.1, 0.15}, {0.7, 0.15}, {0.4, 0.2},
                                               {0.2, 0.2},  {0.08, 0.2}, {0.03, 0.2}, {0.01, 0.2}};
enum { PLAIN_FACTOR_CHOICE = 5, USUAL_PRIOR_CHOICE = 4 };

static void apply_options(gb_click_recipe *recipe, click_options options)
{
    gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    const double passes = gb_click_penalty_passes(recipe);
    if (options.lr >= 0)
        weights->lr = recipe->optimizers[GB_FACTORS].lr = options.lr;
    if (options.l1 >= 0)
        weights->l1 = options.l1 * passes;
    if (options.l2 >= 0)
        weights->l2 = options.l2 * passes;
    if (options.factor_l2 >= 0)
        recipe->factor_l2 = options.factor_l2;
    recipe->given |= (options.lr >= 0 ? GB_GIVEN_LR : 0) | (options.l2 >= 0 ? GB_GIVEN_L2 : 0) |
                     (options.factor_l2 >= 0 ? GB_GIVEN_FACTOR_L2 : 0);
}

static gb_click_recipe recipe_at(size_t dim, click_options options, int level, size_t factor_choice)
{
    static const double plain_rates[] = {
        [GB_SGD] = 0.05,     [GB_ADAGRAD] = 0.5, [GB_ROWWISE_ADAGRAD] = 0.5,
        [GB_RMSPROP] = 0.02, [GB_ADADELTA] = 20, [GB_ADAM] = 0.1,
        [GB_FTRL] = 0.5,
    };
    gb_optimizer weights = options.optimizer ? *options.optimizer : gb_optimizer_default(GB_FTRL);
    const double care = pow(3, level);
    weights.lr = plain_rates[weights.rule] / sqrt(care);
    if (weights.rule == GB_FTRL)
        weights.l2 = care * (double)options.epochs;
    else if (!gb_click_needs_decay(&weights))
        weights.initial_accumulator_value = 1;
    else
        weights.lr /= sqrt(care);

    gb_optimizer factors = gb_optimizer_default(GB_ADAGRAD);
    const factor_setting chosen =
        (options.regresses ? prior_choices : factor_choices)[factor_choice];
    factors.lr = chosen.lr;
    factors.initial_accumulator_value = 0.1;
    gb_click_recipe recipe = {dim,
                              {weights, factors},
                              dim ? chosen.l2 : 0,
                              options.epochs,
                              .regresses = options.regresses};
    apply_options(&recipe, options);
    return recipe;
}

/* Features that most rows share get alike gradients, so a first step moves all their factors the
 * same way, by the rate. That adds dim × (overlap × rate)² / 2 to every logit. */
static gb_click_recipe with_safe_rate(gb_click_recipe recipe, click_options options, double overlap)
{
    const double most_shift = 30; /* training finds its way back from this much */
    double *rate = &recipe.optimizers[GB_FACTORS].lr;
    const double shift = (double)recipe.dim * pow(overlap * *rate, 2) / 2;
    if (options.lr < 0 && shift > most_shift)
        *rate *= sqrt(most_shift / shift);
    return recipe;
}

/* Walks from the first level for as long as the loss falls. */
static int best_level(click_trials *t, size_t dim, click_options options)
{
    GB_AUTO(click_ladder_clear) click_ladder ladder = {dim};
    for (int level = BOLDEST_LEVEL; level <= MOST_CAREFUL_LEVEL; level++)
        ladder.recipes[ladder.count++] = recipe_at(0, options, level, 0);
    int level = FIRST_LEVEL;
    double best = click_try(t, &ladder, (size_t)(level - BOLDEST_LEVEL)).loss;
    for (int step = -1; step <= 1 && level == FIRST_LEVEL; step += 2) {
        for (; level + step >= BOLDEST_LEVEL && level + step <= MOST_CAREFUL_LEVEL; level += step) {
            const double loss = click_try(t, &ladder, (size_t)(level + step - BOLDEST_LEVEL)).loss;
            if (!(loss < best))
                break;
            best = loss;
        }
    }
    return level;
}

/* A bolder choice must be clearly better; but where the sample is a small part of the rows, which
 * will show more than it does, it need only be about as good. */
static size_t best_factor_choice(click_trials *t, size_t dim, click_options options, int level,
                                 double relief)
{
    GB_AUTO(click_ladder_clear) click_ladder ladder = {dim};
    for (; ladder.count < GB_COUNT(factor_choices); ladder.count++)
        ladder.recipes[ladder.count] =
            with_safe_rate(recipe_at(dim, options, level, ladder.count), options, t->overlap);
    const double allowance = relief > 0.8 ? 0.995 : 1.003;
    size_t chosen = 0;
    double best = INFINITY;
    for (size_t choice = 0; choice < ladder.count; choice++) {
        const double loss = click_try(t, &ladder, choice).loss;
        if (loss > best * 1.01)
            break;
        if (loss <= best * allowance) {
            chosen = choice;
            best = fmin(best, loss);
        }
    }
    return chosen;
}

/* Walks from the usual prior to weaker ones, or else to stronger ones, until the loss has risen. A
 * sample of many rows has too few of each user to show what factors will gain on all. */
static size_t best_prior_choice(click_trials *t, size_t dim, click_options options, int level,
                                double relief)
{
    const double noise = 1.002;
    GB_AUTO(click_ladder_clear) click_ladder ladder = {dim};
    for (; ladder.count < GB_COUNT(prior_choices); ladder.count++)
        ladder.recipes[ladder.count] =
            with_safe_rate(recipe_at(dim, options, level, ladder.count), options, t->overlap);
    size_t chosen = USUAL_PRIOR_CHOICE;
    double best = click_try(t, &ladder, chosen).loss;
    for (int way = 1; way >= (relief > 0.8 ? -1 : 1) && chosen == USUAL_PRIOR_CHOICE; way -= 2) {
        for (size_t choice = chosen + (size_t)way; choice < ladder.count; choice += (size_t)way) {
            const double loss = click_try(t, &ladder, choice).loss;
            if (!(loss < best * (way > 0 ? noise : 1)))
                break;
            chosen = loss < best ? choice : chosen;
            best = fmin(best, loss);
        }
    }
    return chosen;
}

static gb_click_recipe plain_recipe(click_trials *t, size_t dim, click_options options)
{
    GB_AUTO(click_ladder_clear)
    click_ladder one = {dim, {recipe_at(0, options, PLAIN_LEVEL, 0)}, 1};
    if (dim > 0)
        click_try(t, &one, 0); /* for the overlap */
    return with_safe_rate(recipe_at(dim, options, PLAIN_LEVEL, PLAIN_FACTOR_CHOICE), options,
                          t->overlap);
}

static gb_click_recipe tried_recipe(click_trials *t, size_t dim, click_options options)
{
    const int level = best_level(t, dim, options);
    /* Noise, against which a penalty on factors or a low rate guards, falls with the root of the
     * rows. */
    const double relief = sqrt((double)t->sample_rows / (double)t->rows);
    const size_t choice = dim ? (options.regresses ? best_prior_choice : best_factor_choice)(
                                    t, dim, options, level, relief)
                              : 0;
    gb_click_recipe recipe =
        with_safe_rate(recipe_at(dim, options, level, choice), options, t->overlap);
    recipe.factor_l2 *= options.regresses ? sqrt(relief) : relief;
    if (gb_click_needs_decay(&recipe.optimizers[GB_WEIGHTS]))
        recipe.optimizers[GB_WEIGHTS].lr *= relief;
    apply_options(&recipe, options);
    return recipe;
}

gb_status click_recipe_choose(gb_click_recipe *recipe, click_options options, click_trials trials,
                              gb_error *err)
{
    if (!options.epochs)
        options.epochs = gb_click_epochs(trials.rows, recipe);
    trials.epochs = options.epochs;
    *recipe =
        (trials.rows < LEAST_ROWS ? plain_recipe : tried_recipe)(&trials, recipe->dim, options);
    recipe->rows = trials.rows;
    return click_trials_check(&trials, err);
}

static void replace_optimizer(gb_click_recipe *recipe, click_options options)
{
    options.epochs = recipe->epochs;
    recipe->given &= GB_GIVEN_FACTOR_L2;
    recipe->optimizers[GB_WEIGHTS] = recipe_at(0, options, FIRST_LEVEL, 0).optimizers[GB_WEIGHTS];
}

/* Settings that were chosen on far fewer rows say little about these. */
static gb_status choose_anew(gb_click_recipe *recipe, click_options options, click_trials trials,
                             gb_error *err)
{
    const gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    const double passes = gb_click_penalty_passes(recipe);
    options.optimizer = weights;
    options.lr = recipe->given & GB_GIVEN_LR ? weights->lr : -1;
    options.l1 = weights->l1 / passes;
    options.l2 = recipe->given & GB_GIVEN_L2 ? weights->l2 / passes : -1;
    options.factor_l2 = recipe->given & GB_GIVEN_FACTOR_L2 ? recipe->factor_l2 : -1;
    gb_click_recipe fresh = {recipe->dim, .regresses = recipe->regresses};
    GB_TRY(click_recipe_choose(&fresh, options, trials, err));
    gb_click_set_epochs(&fresh, recipe->epochs);
    fresh.steps = recipe->steps;
    *recipe = fresh;
    return GB_OK;
}

/* An effort is a number of passes, and below 1 it is one pass at that share of the rates. */
static gb_click_recipe with_effort(gb_click_recipe recipe, double effort)
{
    gb_click_set_epochs(&recipe, (uint64_t)fmax(round(effort), 1));
    recipe.restraint = 1 / effort;
    return recipe;
}

/* Whether a trial is clearly better than another, and its gain on the held-out rows, as the log of
 * a likelihood ratio, is at least this. */
static bool beats(click_outcome one, click_outcome other, double least_gain)
{
    if (one.batches != other.batches || !gb_is_clearly_lower(one.losses, other.losses, one.batches))
        return false;
    double gain = 0;
    for (size_t i = 0; i < one.batches; i++)
        gain += other.losses[i] - one.losses[i];
    return gain > least_gain;
}

/* Walks from the planned effort, up or else down, for as long as the loss falls. A few rows judge
 * badly, so an effort must be clearly better than the one chosen so far to take its place.
 * A greater one can overfit, so it must also gain more than a few odd rows would explain. */
static double best_effort(click_trials *t, const gb_click_recipe *recipe, double planned,
                          double most)
{
    enum { RUNG = 3, PLANNED_RUNG = 3, LEAST_GAIN = 10 };
    double efforts[CLICK_MOST_RUNGS] = {[PLANNED_RUNG] = planned};
    for (size_t rung = PLANNED_RUNG; rung > 0; rung--)
        efforts[rung - 1] = fmin(efforts[rung] / RUNG, most);
    GB_AUTO(click_ladder_clear) click_ladder ladder = {recipe->dim, .count = PLANNED_RUNG + 1};
    for (; ladder.count < CLICK_MOST_RUNGS && efforts[ladder.count - 1] < most; ladder.count++)
        efforts[ladder.count] = fmin(efforts[ladder.count - 1] * RUNG, most);
    for (size_t rung = 0; rung < ladder.count; rung++)
        ladder.recipes[rung] = with_effort(*recipe, efforts[rung]);

    int chosen = PLANNED_RUNG;
    click_outcome to_beat = click_try(t, &ladder, PLANNED_RUNG);
    double best = to_beat.loss;
    for (int way = 1; way >= -1 && chosen == PLANNED_RUNG; way -= 2) {
        for (int rung = PLANNED_RUNG + way; rung >= 0 && rung < (int)ladder.count; rung += way) {
            const click_outcome tried = click_try(t, &ladder, (size_t)rung);
            if (!(tried.loss < best))
                break;
            best = tried.loss;
            if (beats(tried, to_beat, way > 0 ? LEAST_GAIN : 0)) {
                chosen = rung;
                to_beat = tried;
            }
        }
    }
    return efforts[chosen];
}

/* A row pulls the weights as often as it is seen, and the last rows pull last. So the new rows get
 * at most their share of the passes that one job on all rows would make. In that job, the old rows
 * would pull back between those passes; the more there are of them, the fewer passes are safe. */
static gb_status choose_effort(const gb_click_recipe *recipe, click_options options,
                               click_trials trials, double *effort, gb_error *err)
{
    const uint64_t rows = trials.rows;
    const double share = gb_click_share(recipe, rows);
    *effort = share * (double)gb_click_epochs(recipe->rows, recipe);
    *effort = fmax(share * *effort, fmin(*effort, 1));
    /* An adaptive step has shrunk by itself, with all that its feature has seen. */
    if (options.lr >= 0 || !gb_click_needs_decay(&recipe->optimizers[GB_WEIGHTS]))
        *effort = fmax(*effort, 1);
    if (rows < LEAST_ROWS || options.lr >= 0)
        return GB_OK;
    trials.epochs = with_effort(*recipe, *effort).epochs;
    trials.old_rows = recipe->rows - rows;
    *effort = best_effort(&trials, recipe, *effort, (double)gb_click_epochs(rows, recipe));
    return click_trials_check(&trials, err);
}

gb_status click_recipe_revise(gb_click_recipe *recipe, click_options options, click_trials trials,
                              gb_error *err)
{
    enum { FAR_MORE = 3 };
    const uint64_t old_rows = gb_click_rows_seen(recipe), rows = trials.rows;
    if (options.optimizer && options.optimizer->rule != recipe->optimizers[GB_WEIGHTS].rule)
        replace_optimizer(recipe, options);
    apply_options(recipe, options);
    if (rows >= LEAST_ROWS && rows / FAR_MORE >= old_rows)
        GB_TRY(choose_anew(recipe, options, trials, err));
    recipe->rows = GB_MIN(old_rows + rows, INT64_MAX);
    double effort = (double)options.epochs;
    if (!options.epochs)
        GB_TRY(choose_effort(recipe, options, trials, &effort, err));
    *recipe = with_effort(*recipe, effort);
    return GB_OK;
}

gb_click_recipe click_recipe_for_stream(size_t dim, click_options options, double row_features)
{
    options.epochs = 1;
    const size_t choice = options.regresses ? USUAL_PRIOR_CHOICE : PLAIN_FACTOR_CHOICE;
    gb_click_recipe recipe = recipe_at(dim, options, FIRST_LEVEL, choice);
    gb_optimizer *weights = &recipe.optimizers[GB_WEIGHTS];
    /* All of a row's features correct the same error, so each takes a smaller part of it. */
    const double share = 1 / sqrt(row_features + 1);
    if (!gb_click_needs_decay(weights))
        weights->lr = 0.65 * share;
    if (weights->rule == GB_FTRL) {
        weights->l2 = 0;
        weights->beta = 0.4;
    }
    recipe.optimizers[GB_FACTORS].lr = 0.2 * share;
    apply_options(&recipe, options);
    return recipe;
}

void click_recipe_carry_on(gb_click_recipe *recipe, click_options options)
{
    recipe->restraint = 1;
    apply_options(recipe, options);
}

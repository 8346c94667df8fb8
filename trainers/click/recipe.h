/* Chooses what the user left open about a click model, by short trial runs on a sample of the rows.
 */
#pragma once

#include "trainers/click/trial.h"

/* Numbers are negative, `optimizer` is NULL and `epochs` is 0 where the user said nothing. */
typedef struct {
    const gb_optimizer *optimizer;
    double lr, l1, l2, factor_l2;
    uint64_t epochs;
    bool regresses;
} click_options;

/* Sets all but the `dim`. `trials` has its run, rows and row_features. */
gb_status click_recipe_choose(gb_click_recipe *recipe, click_options options, click_trials trials,
                              gb_error *err);

/* For a model that is trained on. It keeps its settings unless the options differ, or the
 * new rows far outnumber the old. The job's epochs and rates go by the share that they have of all.
 */
gb_status click_recipe_revise(gb_click_recipe *recipe, click_options options, click_trials trials,
                              gb_error *err);

/* A stream has no rows to spare for trials, and sees each once. */
gb_click_recipe click_recipe_for_stream(size_t dim, click_options options, double row_features);
/* For a model that a stream carries on: applies the options, but for the optimizer. */
void click_recipe_carry_on(gb_click_recipe *recipe, click_options options);

#include "trainers/click/trial.h"

#include <math.h>

void click_ladder_clear(click_ladder *ladder)
{
    for (size_t i = 0; i < ladder->count; i++)
        gb_msg_destroy(&ladder->results[i]);
}

static size_t untried_around(const click_ladder *ladder, size_t rung, size_t most, size_t *rungs)
{
    size_t count = 0;
    for (size_t step = 0; step < 2 * ladder->count && count < most; step++) {
        const size_t other = step % 2 ? rung - (step + 1) / 2 : rung + step / 2;
        if (other < ladder->count && !ladder->results[other])
            rungs[count++] = other;
    }
    return count;
}

static gb_status run_around(const click_trials *trials, click_ladder *ladder, size_t rung,
                            gb_error *err)
{
    enum { LEAST_AT_ONCE = 3, SAMPLE_FLOATS = 500000 };
    size_t rungs[CLICK_MOST_RUNGS];
    const size_t count =
        untried_around(ladder, rung, GB_MAX(trials->run->workers, LEAST_AT_ONCE), rungs);
    GB_AUTO_MSG *order = gb_msg_new();
    const gb_node settings = gb_put_map(gb_root(order), "settings");
    const gb_node results = gb_put_list(gb_root(order), "results");
    const uint64_t entries = SAMPLE_FLOATS / GB_MAX(ladder->dim / 8, 1);
    gb_put_u64(settings, "entries", entries);
    gb_put_u64(settings, "rows", (uint64_t)((double)entries / fmax(trials->row_features, 1)) + 1);
    gb_put_u64(settings, "epochs", trials->epochs);
    gb_put_u64(settings, "old_rows", trials->old_rows);
    gb_put_u64(settings, "seed", trials->run->seed);
    const gb_node recipes = gb_put_list(settings, "recipes");
    for (size_t i = 0; i < count; i++)
        gb_click_recipe_write(&ladder->recipes[rungs[i]], gb_put_map(recipes, NULL));
    GB_TRY(training_spread(trials->run, CLICK_TRIAL_STAGE, settings, count, results, err));
    for (size_t i = 0; i < count; i++)
        ladder->results[rungs[i]] = gb_msg_from(gb_item(results, i));
    return GB_OK;
}

click_outcome click_try(click_trials *trials, click_ladder *ladder, size_t rung)
{
    gb_error *err = &trials->failure;
    if (err->code == GB_OK && !ladder->results[rung])
        err->code = run_around(trials, ladder, rung, err);
    if (err->code != GB_OK)
        return (click_outcome){INFINITY};
    gb_reader in = gb_read(gb_root(ladder->results[rung]), err);
    trials->sample_rows = gb_need_u64(&in, "sample_rows", 1, UINT64_MAX);
    trials->overlap = gb_need_f64(&in, "overlap");
    const double rows = (double)gb_need_u64(&in, "held_out_rows", 1, UINT64_MAX);
    const gb_array losses = gb_need_array(&in, "losses", GB_FLOAT64);
    if ((err->code = in.status) != GB_OK)
        return (click_outcome){INFINITY};
    double sum = 0;
    for (size_t i = 0; i < losses.count; i++)
        sum += ((const double *)losses.data)[i];
    return (click_outcome){isnan(sum) ? INFINITY : sum / rows, losses.data, losses.count};
}

gb_status click_trials_check(const click_trials *trials, gb_error *err)
{
    return trials->failure.code == GB_OK ? GB_OK : (*err = trials->failure).code;
}

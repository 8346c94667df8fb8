#include "trainers/click/trainer.h"
#include "trainers/stream/stream.h"

static void describe(training *run)
{
    click_describe(run);
    click_run_options *own = run->options;
    own->default_dim = 8;
    own->task = GB_CLICK_UNDECIDED;
    const gb_option flags[] = {
        {"task", "TASK", "classify or regress (default: by the labels)", .text = &own->task_name},
        {"dim", "N", "factors for each feature (default 8)", .integer = &own->dim, .least = 1,
         .most = GB_CLICK_MAX_DIM},
        {"factor-l2", "X", "the penalty that keeps factors small (default: by trials)",
         .real = &own->recipe.factor_l2, .most = 1e6},
        {"remember", "COLUMNS", "keep their values for 'recommend', or none (default: by the data)",
         .texts = &own->remembered},
        {0},
    };
    training_add_flags(run, flags);
}

const trainer fm_trainer = {
    .name = "fm",
    .summary = "A factorization machine, for clicks or ratings: it learns from pairs of "
               "features." CLICK_INPUTS,
    .describe = describe,
    .stream = stream_run,
    CLICK_TRAINER,
};

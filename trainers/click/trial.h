/* Short runs of a click model on a sample of the rows, to compare recipes. Each is a task of a
 * stage, which trial.c runs and trials.c asks for. */
#pragma once

#include "trainers/click/model.h"
#include "trainers/trainer.h"

#define CLICK_TRIAL_STAGE "trial"
gb_status click_trial_stage(const stage_task *given, gb_error *err);

/* The job's examples and its draft must be written. Fill in the first five. */
typedef struct {
    training *run;
    uint64_t rows; /* of the input */
    double row_features;
    uint64_t epochs;   /* of the job */
    uint64_t old_rows; /* unless 0, trials start from the model of --init-from */

    /* Known after a trial. */
    uint64_t sample_rows;
    double overlap; /* the mean dot product of two rows: about how many features they share */
    gb_error failure;
} click_trials;

enum { CLICK_MOST_RUNGS = 32 };

/* Recipes in a row, along which a search walks. Start with zeros. */
typedef struct {
    size_t dim; /* of the model, which sizes the sample */
    gb_click_recipe recipes[CLICK_MOST_RUNGS];
    size_t count;
    gb_msg *results[CLICK_MOST_RUNGS];
} click_ladder;

void click_ladder_clear(click_ladder *ladder);

/* On rows that were held out. A small sample holds out each quarter in turn. */
typedef struct {
    double loss;          /* the mean; infinite after a failure */
    const double *losses; /* of each batch; they last as long as the ladder */
    size_t batches;
} click_outcome;

/* Workers that would be idle try its neighbours meanwhile. */
click_outcome click_try(click_trials *trials, click_ladder *ladder, size_t rung);
/* The first failure of any trial. */
gb_status click_trials_check(const click_trials *trials, gb_error *err);

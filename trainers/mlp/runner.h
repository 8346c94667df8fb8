/* Runs a model on samples: to train it, to score it or to predict. */
#pragma once

#include "trainers/metrics.h"
#include "trainers/mlp/backprop.h"
#include "trainers/mlp/model.h"
#include "trainers/mlp/sample_file.h"

/* Enough rows for matrix products to run at full speed. */
enum { GB_SCORING_ROWS = 128 };

typedef struct {
    const gb_mlp *model;
    gb_batch batch;
    float *probabilities;
    double *values, *truths;
} gb_runner;

gb_status gb_runner_init(gb_runner *runner, gb_mlp *model, size_t most_rows, gb_error *err);
void gb_runner_clear(gb_runner *runner);

/* Encodes the samples as the batch, and runs it forward. */
void gb_runner_forward(gb_runner *runner, gb_sample_layout layout, gb_sample *samples,
                       size_t count);

/* Each gives what the model makes of a row of the batch, until the next such call. The first is for
 * classifiers. The second gives other models' outputs, in the units of the file. */
const float *gb_runner_probabilities(gb_runner *runner, size_t row);
const double *gb_runner_values(gb_runner *runner, size_t row);

/* Adds the batch, which was made from these samples. */
void gb_runner_score(gb_runner *runner, gb_sample_layout layout, gb_sample *samples,
                     gb_metrics *metrics);

/* The median error of batches from all over the file, which a few outliers don't sway. */
gb_status gb_mlp_typical_error(gb_mlp *model, const gb_sample_file *file, double *error,
                               gb_error *err);

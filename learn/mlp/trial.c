#include "learn/mlp/trial.h"

#include "common/random.h"
#include "learn/mlp/runner.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_ROWS = 40, MOST_ROWS = 50000, MOST_STEPS = 2000, MOST_WEIGHTS_TIMES_BATCH = 2 << 20 };
/* A few rows judge badly, so a small table holds out several quarters in turn. */
enum { PARTS = 4, WANTED_JUDGES = 150, MOST_FOLDS = 3 };

typedef struct {
    gb_mlp_plan plan;
    uint64_t steps, folds;
    const gb_sample_file *file;
    gb_runner runner;
    gb_descent descent;
    gb_sample *samples;
    float *start;
} trial;

static void end_trial(trial *self)
{
    gb_runner_clear(&self->runner);
    gb_descent_clear(&self->descent);
    free(self->samples);
    free(self->start);
}

/* Each run of four rows has one of each part, which is fair to a sorted file. */
static uint64_t part_of(const trial *self, uint64_t row)
{
    return (row + gb_random_stream(self->plan.seed, row / PARTS).state) % PARTS;
}

static gb_status train_without(trial *self, uint64_t part, gb_error *err)
{
    const gb_mlp_plan *plan = &self->plan;
    const gb_sample_layout layout = gb_sample_file_layout(self->file);
    gb_random random = gb_random_stream(plan->seed, part);
    for (uint64_t step = 0; step < self->steps; step++) {
        for (size_t count = 0; count < plan->batch;) {
            const uint64_t row = gb_random_next(&random) % plan->rows;
            if (part_of(self, row) != part)
                GB_TRY(gb_sample_file_read(self->file, row, 1,
                                           gb_sample_at(self->samples, layout, count++), err));
        }
        gb_runner_forward(&self->runner, layout, self->samples, plan->batch);
        gb_batch_descend(&self->runner.batch, &self->descent,
                         gb_mlp_plan_step(plan, (double)step / (double)self->steps));
    }
    return GB_OK;
}

static gb_status add_errors_of(trial *self, uint64_t part, double *sum, gb_error *err)
{
    for (uint64_t row = 0; row < self->plan.rows; row++) {
        if (part_of(self, row) != part)
            continue;
        GB_TRY(gb_sample_file_read(self->file, row, 1, self->samples, err));
        gb_runner_forward(&self->runner, gb_sample_file_layout(self->file), self->samples, 1);
        *sum += gb_batch_error(&self->runner.batch);
    }
    return GB_OK;
}

static gb_status try_decay(trial *self, double decay, double *error, gb_error *err)
{
    const gb_network *network = self->runner.batch.network;
    const size_t bytes = gb_network_weight_count(network) * sizeof(float);
    self->plan.weight_decay = decay;
    *error = 0;
    for (uint64_t part = 0; part < self->folds; part++) {
        memset(self->descent.momentum, 0, bytes);
        GB_TRY(train_without(self, part, err));
        GB_TRY(add_errors_of(self, part, error, err));
        memcpy(network->weights, self->start, bytes);
    }
    return GB_OK;
}

gb_status gb_mlp_choose_decay(gb_mlp_plan *plan, gb_mlp *model, const gb_sample_file *file,
                              uint64_t workers, gb_error *err)
{
    static const double decays[] = {0.05, 0.016, 0.005, 0.001, 0.0001};
    /* Within these ratios to the best error so far, a difference may be chance. */
    static const double clearly_better = 0.99;
    static const double clearly_worse = 1.03;
    const gb_network *network = &model->network;
    const size_t weights = gb_network_weight_count(network);
    /* A prior on the weights, which counts for less as rows accumulate. */
    plan->weight_decay =
        fmin(0.003, (network->cost == GB_COST_SQUARED ? 2 : 10) / (double)plan->rows);
    /* A smaller batch than 32 saves little time. */
    const uint64_t affordable_folds = MOST_WEIGHTS_TIMES_BATCH / weights / GB_MAX(plan->batch, 32);
    if (plan->rows < LEAST_ROWS || plan->rows > MOST_ROWS || affordable_folds == 0)
        return GB_OK;
    const uint64_t steps = plan->epochs * plan->rows / plan->batch / workers + 1;
    const uint64_t folds = GB_MIN((uint64_t)WANTED_JUDGES * PARTS / plan->rows + 1, MOST_FOLDS);

    GB_AUTO(end_trial)
    trial self = {*plan,
                  GB_MIN(steps, MOST_STEPS),
                  GB_MIN(folds, affordable_folds),
                  file,
                  .samples = gb_alloc(plan->batch, gb_sample_size(gb_sample_file_layout(file))),
                  .start = gb_alloc(weights, sizeof(float))};
    memcpy(self.start, network->weights, weights * sizeof(float));
    GB_TRY(gb_runner_init(&self.runner, model, plan->batch, err));
    GB_TRY(gb_descent_init(&self.descent, network, plan->anchored, err));
    double best = INFINITY;
    double error = 0;
    for (size_t i = 0; i < GB_COUNT(decays) && error < clearly_worse * best; i++) {
        GB_TRY(try_decay(&self, decays[i], &error, err));
        if (error < clearly_better * best) {
            best = error;
            plan->weight_decay = decays[i];
        }
    }
    return GB_OK;
}

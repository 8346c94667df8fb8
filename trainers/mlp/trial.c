#include "trainers/mlp/trial.h"

#include "common/base/random.h"
#include "trainers/mlp/runner.h"
#include "trainers/mlp/teacher.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_ROWS = 40, MOST_ROWS = 50000, MOST_STEPS = 2000, MOST_WEIGHTS_TIMES_BATCH = 2 << 20 };
enum { LEAST_STEPS = 50 };
/* A few rows judge badly, so a small table holds out several quarters in turn. */
enum { PARTS = 4, WANTED_HELD_OUT = 150, MOST_FOLDS = 3 };

typedef struct {
    gb_mlp_plan plan;
    uint64_t steps, folds;
    const gb_sample_file *file;
    gb_runner runner;
    gb_descent descent;
    gb_teacher teacher;
    gb_sample *samples;
    float *start;
    double *errors; /* of each row that judged the last try */
    size_t held_out;
} trial;

static void end_trial(trial *self)
{
    gb_runner_clear(&self->runner);
    gb_descent_clear(&self->descent);
    free(self->samples);
    free(self->start);
    free(self->errors);
    gb_teacher_clear(&self->teacher);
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
        gb_teacher_soften(&self->teacher, &self->runner.batch, (float)plan->new_share);
        gb_batch_descend(&self->runner.batch, &self->descent,
                         gb_mlp_plan_step(plan, (double)step / (double)self->steps));
    }
    return GB_OK;
}

static gb_status add_errors_of(trial *self, uint64_t part, double *sum, gb_error *err)
{
    const uint64_t judged = GB_MIN(self->plan.rows, MOST_ROWS);
    for (uint64_t i = 0; i < judged; i++) {
        const uint64_t row = i * self->plan.rows / judged;
        if (part_of(self, row) != part)
            continue;
        GB_TRY(gb_sample_file_read(self->file, row, 1, self->samples, err));
        gb_runner_forward(&self->runner, gb_sample_file_layout(self->file), self->samples, 1);
        *sum += self->errors[self->held_out++] = gb_batch_error(&self->runner.batch);
    }
    return GB_OK;
}

static gb_status try_plan(trial *self, double *error, gb_error *err)
{
    const gb_network *network = self->runner.batch.network;
    const size_t bytes = gb_network_weight_count(network) * sizeof(float);
    self->held_out = 0;
    *error = 0;
    for (uint64_t part = 0; part < self->folds; part++) {
        memset(self->descent.momentum, 0, bytes);
        GB_TRY(train_without(self, part, err));
        GB_TRY(add_errors_of(self, part, error, err));
        memcpy(network->weights, self->start, bytes);
    }
    return GB_OK;
}

/* How many trainings of the most steps fit the time. A smaller batch than 32 saves little. */
static double affordable_folds(const gb_mlp_plan *plan, const gb_network *network)
{
    return MOST_WEIGHTS_TIMES_BATCH / (double)gb_network_weight_count(network) /
           (double)GB_MAX(plan->batch, 32);
}

static gb_status begin_trial(trial *self, const gb_mlp_plan *plan, gb_mlp *model,
                             const gb_sample_file *file, uint64_t workers, gb_error *err)
{
    const gb_network *network = &model->network;
    const size_t weights = gb_network_weight_count(network);
    const double affordable = affordable_folds(plan, network);
    const uint64_t steps =
        plan->epochs * plan->rows / plan->batch / gb_mlp_averaged_workers(workers) + 1;
    const uint64_t folds = GB_MIN((uint64_t)WANTED_HELD_OUT * PARTS / plan->rows + 1, MOST_FOLDS);
    *self = (trial){*plan,
                    GB_MIN(steps, (uint64_t)fmax(MOST_STEPS * fmin(affordable, 1), LEAST_STEPS)),
                    GB_MIN(folds, (uint64_t)fmax(affordable, 1)),
                    file,
                    .samples = gb_alloc(plan->batch, gb_sample_size(gb_sample_file_layout(file))),
                    .start = gb_alloc(weights, sizeof(float)),
                    .errors = gb_alloc(GB_MIN(plan->rows, MOST_ROWS), sizeof(double))};
    memcpy(self->start, network->weights, weights * sizeof(float));
    GB_TRY(gb_runner_init(&self->runner, model, plan->batch, err));
    if (plan->new_share < 1)
        GB_TRY(gb_teacher_init(&self->teacher, network, plan->known_outputs, plan->batch, err));
    return gb_descent_init(&self->descent, network, plan->anchored, err);
}

static double usual_decay(const gb_mlp_plan *plan, gb_cost cost)
{
    /* A prior on the weights, which counts for less as rows accumulate. */
    const double prior = (cost == GB_COST_SQUARED ? 2 : 10) / (double)plan->rows;
    /* A few rows pin down few of the teacher's weights, so the decay must hold the others. */
    return fmax(fmin(prior * plan->new_share, 0.003), fmin(prior, 0.05) * (1 - plan->new_share));
}

gb_status gb_mlp_choose_share(gb_mlp_plan *plan, gb_mlp *model, const gb_sample_file *file,
                              uint64_t workers, gb_error *err)
{
    enum { LEAST_HELD_OUT = 20, RUNG = 3, MOST_RUNGS = 3 };
    if (plan->rows < LEAST_HELD_OUT || plan->new_share >= 1)
        return GB_OK;
    GB_AUTO(end_trial) trial self = {0};
    GB_TRY(begin_trial(&self, plan, model, file, workers, err));
    if (plan->weight_decay < 0)
        self.plan.weight_decay = usual_decay(plan, model->network.cost);
    double best = 0, error = 0;
    GB_TRY(try_plan(&self, &best, err));
    GB_AUTO(gb_free) double *first = gb_alloc(self.held_out + 1, sizeof *first);
    memcpy(first, self.errors, self.held_out * sizeof *first);
    while (self.plan.new_share < 1) {
        self.plan.new_share = fmin(fmax(RUNG * self.plan.new_share, pow(RUNG, -MOST_RUNGS)), 1);
        GB_TRY(try_plan(&self, &error, err));
        if (!(error < best))
            break;
        best = error;
        if (gb_is_clearly_lower(self.errors, first, self.held_out))
            plan->new_share = self.plan.new_share;
    }
    return GB_OK;
}

gb_status gb_mlp_choose_decay(gb_mlp_plan *plan, gb_mlp *model, const gb_sample_file *file,
                              uint64_t workers, gb_error *err)
{
    static const double decays[] = {0.05, 0.016, 0.005, 0.001, 0.0001};
    /* Within these ratios to the best error so far, a difference may be chance. Training changes
     * the error only as far as the new rows count. */
    const double clearly_better = 1 - 0.01 * plan->new_share;
    const double clearly_worse = 1 + 0.03 * plan->new_share;
    plan->weight_decay = usual_decay(plan, model->network.cost);
    if (plan->rows < LEAST_ROWS || plan->rows > MOST_ROWS ||
        affordable_folds(plan, &model->network) < 1)
        return GB_OK;
    GB_AUTO(end_trial) trial self = {0};
    GB_TRY(begin_trial(&self, plan, model, file, workers, err));
    double best = INFINITY;
    double error = 0;
    /* A little new data may loosen a trained network's weights only on good evidence. */
    const bool careful = plan->new_share < 0.5;
    GB_AUTO(gb_free) double *first = gb_alloc(plan->rows, sizeof *first);
    for (size_t i = 0; i < GB_COUNT(decays) && error < clearly_worse * best; i++) {
        self.plan.weight_decay = decays[i];
        GB_TRY(try_plan(&self, &error, err));
        if (i == 0)
            memcpy(first, self.errors, self.held_out * sizeof *first);
        if (error < clearly_better * best &&
            (i == 0 || !careful || gb_is_clearly_lower(self.errors, first, self.held_out))) {
            best = error;
            plan->weight_decay = decays[i];
        }
    }
    return GB_OK;
}

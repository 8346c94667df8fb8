#include "trainers/mlp/plan.h"
#include "trainers/mlp/runner.h"
#include "trainers/mlp/teacher.h"
#include "trainers/mlp/trainer.h"

#include <math.h>
#include <stdlib.h>

/* An outlier makes a batch's error huge too, so it takes several such batches to give up. */
static const double diverged_error_ratio = 100;
enum { MOST_DIVERGED_BATCHES = 10 };
/* Saturated outputs bound the error, but no sound network on scaled inputs has such weights. */
static const float diverged_weight = 1e4F;

typedef struct {
    gb_client *client;
    gb_mlp_plan plan;
    gb_mlp model;
    gb_runner runner;
    gb_sample_file *rows, *valid;
    gb_sample *samples;
    gb_descent descent;
    gb_teacher teacher;
    unsigned diverged_batches; /* less the calm ones since */
} mlp;

void mlp_close(void *state)
{
    mlp *job = state;
    gb_runner_clear(&job->runner);
    gb_mlp_clear(&job->model);
    gb_sample_file_destroy(&job->rows);
    gb_sample_file_destroy(&job->valid);
    free(job->samples);
    gb_descent_clear(&job->descent);
    gb_teacher_clear(&job->teacher);
    free(job);
}

static gb_status open_files(mlp *job, job_files *files, gb_node settings, gb_error *err)
{
    GB_TRY(gb_mlp_get(files, GB_MLP_START_FILE, &job->model, err));
    const size_t cells = job->model.encoding.cells;
    if (gb_has(settings, "valid_every"))
        GB_TRY(gb_sample_file_open(files, GB_MLP_VALID_FILE, cells, &job->valid, err));
    return gb_sample_file_open(files, GB_MLP_ROWS_FILE, cells, &job->rows, err);
}

/* One large batch may outlast the lease. A stop is noticed again after the batch. */
static void renew_lease(void *client)
{
    gb_error ignored;
    gb_client_check(client, &ignored);
}

gb_status mlp_open(gb_client *client, job_files *files, gb_node settings, void **state,
                   gb_error *err)
{
    mlp *job = *state = gb_alloc(1, sizeof *job);
    const gb_mlp_plan *plan = &job->plan;
    job->client = client;
    GB_TRY(gb_mlp_plan_read(settings, &job->plan, err));
    GB_TRY(open_files(job, files, settings, err));
    GB_TRY(gb_runner_init(&job->runner, &job->model, GB_MAX(plan->batch, GB_SCORING_ROWS), err));
    job->runner.batch.host = (gb_blas_host){.keep_alive = renew_lease, client};
    GB_TRY(gb_descent_init(&job->descent, &job->model.network, plan->anchored, err));
    if (plan->new_share < 1)
        GB_TRY(gb_teacher_init(&job->teacher, &job->model.network, plan->known_outputs, plan->batch,
                               err));
    job->samples = gb_try_alloc(plan->batch * plan->local_batches + 1,
                                gb_sample_size(gb_sample_file_layout(job->rows)));
    if (!job->samples)
        return gb_fail(err, GB_OUT_OF_MEMORY,
                       "a worker has no memory for a round; lower --local-batches or --batch");
    return GB_OK;
}

static gb_status take_merged(mlp *job, task given, const char *field, float *all, gb_error *err)
{
    return gb_network_take_arrays(&job->model.network, gb_field(merges_latest(given.rounds), field),
                                  all, err);
}

static gb_status train_batches(mlp *job, task given, size_t rows, double *error, gb_error *err)
{
    const gb_mlp_plan *plan = &job->plan;
    const gb_sample_layout layout = gb_sample_file_layout(job->rows);
    const size_t batches = (rows + plan->batch - 1) / plan->batch;
    *error = 0;
    for (size_t i = 0; i < batches; i++) {
        const size_t first = rows * i / batches;
        const size_t count = rows * (i + 1) / batches - first;
        gb_runner_forward(&job->runner, layout, gb_sample_at(job->samples, layout, first), count);
        const double mean = gb_batch_error(&job->runner.batch);
        if (mean > diverged_error_ratio * plan->start_error)
            job->diverged_batches++;
        else if (job->diverged_batches)
            job->diverged_batches--;
        if (!isfinite(mean) || job->diverged_batches > MOST_DIVERGED_BATCHES)
            return gb_mlp_plan_diverged(plan, err);
        *error += mean * (double)count / (double)rows;
        const double done = (double)given.number + (double)i / (double)batches;
        gb_teacher_soften(&job->teacher, &job->runner.batch, (float)plan->new_share);
        gb_batch_descend(&job->runner.batch, &job->descent,
                         gb_mlp_plan_step(plan, done / (double)given.count));
        GB_TRY(gb_client_check(job->client, err));
    }
    return GB_OK;
}

/* Turns the weights that a round started from into its change of them. */
static bool find_change(const float *restrict weights, float *restrict change, size_t count)
{
    int sound = 1;
    for (size_t i = 0; i < count; i++) {
        change[i] = weights[i] - change[i];
        sound &= fabsf(weights[i]) < diverged_weight;
    }
    return sound;
}

/* A worker that is alone leaves its momentum with the merger, for a job that is resumed. Beside
 * others it starts each round without any, and the merger applies its own. */
static gb_status take_momentum(mlp *job, task given, gb_error *err)
{
    if (given.workers == 1 && gb_has(merges_latest(given.rounds), "momentum"))
        return take_merged(job, given, "momentum", job->descent.momentum, err);
    if (job->plan.momentum > 0)
        memset(job->descent.momentum, 0,
               gb_network_weight_count(&job->model.network) * sizeof(float));
    return GB_OK;
}

static void put_change(const mlp *job, task given, const float *change, gb_node request)
{
    const gb_network *network = &job->model.network;
    const gb_node updates = gb_put_list(request, "updates");
    if (given.workers == 1) {
        gb_network_put_arrays(network, change, updates);
        gb_network_put_arrays(network, job->descent.momentum, gb_put_list(request, "momentum"));
        return;
    }
    /* All the workers' bytes go through the merger, and its journal. */
    for (size_t i = 0; i < 2 * network->layers; i++) {
        const gb_array array = gb_network_array(network, change, i);
        gb_floats_narrow(array.data, array.count, GB_BFLOAT16,
                         gb_put_new_array(updates, NULL, GB_BFLOAT16, array.count));
    }
}

gb_status mlp_run(void *state, task given, double *error, gb_error *err)
{
    mlp *job = state;
    const gb_network *network = &job->model.network;
    size_t rows;
    double mean;
    job->runner.batch.host.threads = given.threads;
    GB_TRY(gb_mlp_plan_draw(&job->plan, job->rows, given.number, job->samples, &rows, err));
    GB_TRY(take_merged(job, given, "weights", network->weights, err));
    GB_TRY(take_momentum(job, given, err));
    GB_TRY(train_batches(job, given, rows, &mean, err));

    float *change = job->descent.gradient;
    GB_TRY(take_merged(job, given, "weights", change, err));
    if (!find_change(network->weights, change, gb_network_weight_count(network)))
        return gb_mlp_plan_diverged(&job->plan, err);
    gb_msg *request = merges_request(given.rounds, mean);
    put_change(job, given, change, gb_root(request));
    *error = NAN;
    return merges_send(given.rounds, request, err);
}

gb_status mlp_validate(void *state, task given, gb_node score, gb_error *err)
{
    mlp *job = state;
    job->runner.batch.host.threads = given.threads;
    const gb_sample_layout layout = gb_sample_file_layout(job->valid);
    const uint64_t rows = gb_sample_file_rows(job->valid);
    GB_AUTO(gb_free) gb_sample *samples = gb_alloc(GB_SCORING_ROWS, gb_sample_size(layout));
    GB_AUTO(gb_metrics_destroy) gb_metrics *scores = gb_metrics_new();
    GB_TRY(take_merged(job, given, "weights", job->model.network.weights, err));
    double error = 0;
    for (uint64_t first = 0; first < rows; first += GB_SCORING_ROWS) {
        const size_t count = GB_MIN(rows - first, GB_SCORING_ROWS);
        GB_TRY(gb_sample_file_read(job->valid, first, count, samples, err));
        gb_runner_forward(&job->runner, layout, samples, count);
        gb_runner_score(&job->runner, layout, samples, scores);
        error += gb_batch_error(&job->runner.batch) * (double)count / (double)rows;
        GB_TRY(gb_client_check(job->client, err));
    }
    gb_put_f64(score, "error", error);
    gb_metrics_put_scores(scores, gb_put_map(score, "metrics"));
    return GB_OK;
}

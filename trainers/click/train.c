/* A worker's side of logistic regression and factorization machines, which train in rounds. */

#include "trainers/click/example_file.h"
#include "trainers/click/loss.h"
#include "trainers/click/schedule.h"
#include "trainers/click/trainer.h"
#include "trainers/job_tables.h"
#include "trainers/rounds/rounds.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

/* Guessing gives a log loss of 0.69, and in a regression a loss of 0.5. Early on, a model may still
 * find its way back. */
static const double diverged_error = 100, diverged_late_error = 3;

typedef struct {
    gb_click_model draft;
    gb_example_file *examples, *valid;
    job_tables tables; /* one for each part */
    uint64_t seed;
    row_rounds *rounds;
    size_t task_rows;

    pthread_mutex_t lock;
    gb_list learners;    /* that no thread is using */
    double outlier_loss; /* of this task's rows */
} click_job;

/* A thread's share of a round. */
typedef struct {
    gb_click_batch batch;
    gb_example_room room;
    size_t step_rows;
    gb_click_moment start;
    double row_progress;
} listed_piece;

static void destroy_learner(void *item)
{
    gb_click_learner *learner = item;
    gb_click_learner_destroy(&learner);
}

void click_close(void *state)
{
    click_job *job = state;
    rounds_destroy(&job->rounds);
    job_tables_close(&job->tables);
    gb_list_clear(&job->learners, destroy_learner);
    pthread_mutex_destroy(&job->lock);
    gb_example_file_destroy(&job->examples);
    gb_example_file_destroy(&job->valid);
    gb_click_model_clear(&job->draft);
    free(job);
}

static void release_piece(void *batch)
{
    listed_piece *own = batch;
    gb_click_batch_clear(&own->batch);
    gb_example_room_clear(&own->room);
}

static void pace_piece(const click_job *job, const rounds_piece *piece, listed_piece *own)
{
    const task given = piece->given;
    const uint64_t rows = gb_example_file_counts(job->examples).rows;
    const uint64_t epochs = job->draft.recipe.epochs;
    const uint64_t threads = gb_threads_count(given.threads);
    own->step_rows =
        gb_click_round_step_rows(rows, epochs, given.workers, threads, piece->round_count);
    own->row_progress = 1 / ((double)given.count * (double)job->task_rows);
    const double progress =
        (double)given.number / (double)given.count + (double)piece->first * own->row_progress;
    const double seen = progress * (double)rows * (double)epochs / (double)given.workers;
    own->start = (gb_click_moment){rows, gb_click_batch_row_features(&own->batch), given.workers,
                                   progress, (uint64_t)(seen / (double)own->step_rows)};
}

static gb_status list_piece(void *context, const rounds_piece *piece, void *batch, gb_error *err)
{
    enum { KEYS_AT_ONCE = 1000 };
    const click_job *job = context;
    listed_piece *own = batch;
    own->batch.scaling = &job->draft.scaling;
    GB_TRY(gb_click_batch_begin(&own->batch, err));
    for (uint64_t row = piece->first, end = row + piece->count; row < end; row++) {
        const gb_example example = gb_example_file_row(job->examples, row, &own->room);
        GB_TRY(gb_click_batch_add(&own->batch, &example, err));
        if (own->batch.new_count < KEYS_AT_ONCE && row + 1 < end)
            continue;
        const gb_new_keys fresh = gb_click_batch_take_keys(&own->batch);
        round_keys_add(piece->keys[0], fresh.keys, fresh.count, fresh.slots);
    }
    pace_piece(job, piece, own);
    return GB_OK;
}

static gb_click_learner *take_learner(click_job *job)
{
    pthread_mutex_lock(&job->lock);
    gb_click_learner *learner = job->learners.count
                                    ? gb_list_remove_at(&job->learners, job->learners.count - 1)
                                    : gb_click_learner_new();
    pthread_mutex_unlock(&job->lock);
    return learner;
}

static void give_back(click_job *job, gb_click_learner *learner, double outlier_loss)
{
    pthread_mutex_lock(&job->lock);
    job->outlier_loss += outlier_loss;
    gb_list_append(&job->learners, learner);
    pthread_mutex_unlock(&job->lock);
}

/* What guessing would lose on the targets that lie far from the rest. It is no sign of divergence.
 */
static double outlier_loss(const gb_click_batch *batch, size_t first, size_t end)
{
    double loss = 0;
    for (size_t i = first; gb_scaling_regresses(batch->scaling) && i < end; i++)
        loss += batch->rows[i].weight *
                fmax(gb_click_loss_at(true, 0, batch->rows[i].target).value - 1, 0);
    return loss;
}

static void train_piece(void *context, void *batch, const rounds_rows *rows, double *loss,
                        double *terms)
{
    click_job *job = context;
    listed_piece *own = batch;
    const gb_click_recipe *recipe = &job->draft.recipe;
    gb_click_weights weights = {.slots = rows->count, recipe->dim, job->draft.bias};
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        weights.rows[part] = rows[part].values;
        weights.strides[part] = rows[part].width;
    }
    gb_click_learner *learner = take_learner(job);
    gb_click_moment now = own->start;
    const size_t count = own->batch.row_count;
    for (size_t first = 0, end; first < count; first = end, now.steps++) {
        /* Steps of one size, since a small last one would be mostly noise. */
        const size_t left = count - first, steps = (left - 1) / own->step_rows + 1;
        end = gb_click_step_end(&own->batch, first, (left - 1) / steps + 1, recipe->dim);
        now.progress = own->start.progress + (double)first * own->row_progress;
        const gb_click_step step = gb_click_step_at(recipe, now);
        const double sum = gb_click_learn(learner, &own->batch, first, end, &weights, &step);
        double weight = outlier_loss(&own->batch, first, end);
        for (size_t row = first; row < end; row++)
            weight += own->batch.rows[row].weight;
        *loss += sum <= diverged_error * fmax(weight, (double)(end - first)) ? sum : NAN;
    }
    *terms += (double)count;
    give_back(job, learner, outlier_loss(&own->batch, 0, count));
}

/* Sums of squares add up, and running means are averaged. FTRL's z moves with its weight. */
static gb_row_runs runs_of(const gb_click_recipe *recipe, int part)
{
    const gb_optimizer *optimizer = &recipe->optimizers[part];
    const size_t width = gb_click_width(recipe, part);
    const gb_optimizer_states states = gb_optimizer_states_of(optimizer, width);
    gb_row_runs runs = {{{(uint32_t)width, GB_COMBINED}}};
    for (size_t i = 0; i < states.count; i++)
        runs.items[1 + i] = (gb_row_run){(uint32_t)states.width,
                                         gb_click_needs_decay(optimizer)        ? GB_AVERAGED
                                         : optimizer->rule == GB_FTRL && i == 0 ? GB_COMBINED
                                                                                : GB_ADDED};
    return runs;
}

static gb_status begin_rounds(click_job *job, gb_client *client, bool is_shared, gb_error *err)
{
    const gb_click_recipe *recipe = &job->draft.recipe;
    const gb_example_counts all = gb_example_file_counts(job->examples);
    rounds_spec spec = {.table_count = (size_t)gb_click_parts(recipe),
                        .pace = gb_click_pace(all.rows, all.bytes, recipe),
                        .examples = all.rows * recipe->epochs,
                        .piece_examples = GB_CLICK_MOST_STEP_ROWS,
                        .context = job,
                        .batch_size = sizeof(listed_piece),
                        .list = list_piece,
                        .train = train_piece,
                        .release = release_piece};
    /* A change from a rounded weight would not bring it back to exactly 0. */
    const bool rounds_weights = is_shared && recipe->optimizers[GB_WEIGHTS].l1 == 0;
    for (int part = 0; part < gb_click_parts(recipe); part++)
        spec.tables[part] = (rounds_table){
            job->tables.items[part], 0,
            part == GB_FACTORS || rounds_weights ? GB_BFLOAT16 : GB_FLOAT32, runs_of(recipe, part)};
    return rounds_new(client, &spec, &job->rounds, err);
}

gb_status click_open(gb_client *client, job_files *files, gb_node settings, void **state,
                     gb_error *err)
{
    click_job *job = *state = gb_alloc(1, sizeof *job);
    pthread_mutex_init(&job->lock, NULL);
    gb_reader in = gb_read(settings, err);
    job->seed = gb_need_u64(&in, "seed", 0, UINT64_MAX);
    GB_TRY(in.status);
    GB_TRY(gb_click_draft_get(files, &job->draft, err));
    GB_TRY(gb_click_recipe_get(files, &job->draft.recipe, err));
    GB_TRY(gb_example_file_open(files, GB_CLICK_EXAMPLES, &job->examples, err));
    if (gb_has(settings, "valid_every"))
        GB_TRY(gb_example_file_open(files, GB_CLICK_VALID, &job->valid, err));
    const int parts = gb_click_parts(&job->draft.recipe);
    GB_TRY(job_tables_open(client, settings, (size_t)parts, &job->tables, err));
    for (int i = 0; i < parts * (int)job->tables.sets; i++)
        GB_TRY(click_check_table(job->tables.items[i], &job->draft.recipe, i % parts, err));
    return begin_rounds(job, client, gb_field_is_true(settings, "is_shared"), err);
}

gb_status click_run(void *state, task given, double *error, gb_error *err)
{
    click_job *job = state;
    const gb_wide pieces =
        (gb_wide)gb_example_file_counts(job->examples).pieces * job->draft.recipe.epochs;
    const uint64_t first = (uint64_t)(pieces * given.number / given.count);
    const uint64_t end = (uint64_t)(pieces * (given.number + 1) / given.count);
    GB_TRY(
        gb_example_file_load(job->examples, first, end - first, job->seed, &job->task_rows, err));
    job->outlier_loss = 0;
    GB_TRY(rounds_train(job->rounds, given, job->task_rows, error, err));
    const bool is_late = 4 * given.number >= 3 * given.count;
    if (is_late && job->task_rows >= 20 &&
        *error > diverged_late_error * (1 + job->outlier_loss / (double)job->task_rows))
        return gb_fail(err, GB_FAILED, "training diverged, with a %s of %.3g; lower --lr",
                       gb_scaling_regresses(&job->draft.scaling) ? "loss" : "log loss", *error);
    return GB_OK;
}

typedef struct {
    gb_table *const *tables;
    listed_piece listed;
    gb_key_set keys;
    gb_metrics *metrics;
} validation;

static void end_validation(validation *v)
{
    release_piece(&v->listed);
    gb_key_set_clear(&v->keys);
    gb_metrics_destroy(&v->metrics);
}

/* Absent keys count as zeros, as in the model's file. */
static gb_status score_batch(const click_job *job, validation *v, gb_error *err)
{
    const size_t count = v->keys.count, dim = job->draft.recipe.dim;
    GB_AUTO(gb_free) bool *found = gb_alloc(count, sizeof *found);
    GB_AUTO(gb_free)
    float *values = gb_try_alloc(count * (1 + dim) + GB_CLICK_LANES, sizeof(float));
    if (!values)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu features", count);
    const gb_click_weights weights = {
        {values, values + count}, {1, dim}, count, dim, job->draft.bias};
    const int parts = gb_click_parts(&job->draft.recipe);
    gb_pull pulls[GB_CLICK_PARTS];
    for (int part = 0; part < GB_MIN(parts, GB_CLICK_PARTS); part++)
        pulls[part] = (gb_pull){v->tables[part], v->keys.keys, count, weights.rows[part],
                                part == GB_FACTORS ? found : NULL};
    GB_TRY(gb_table_start_pull(pulls, (size_t)parts, err));
    GB_TRY(gb_table_wait(v->tables[GB_WEIGHTS], err));
    for (size_t slot = 0; dim > 0 && slot < count; slot++)
        if (!found[slot])
            memset(weights.rows[GB_FACTORS] + slot * dim, 0, dim * sizeof(float));
    gb_click_batch *batch = &v->listed.batch;
    gb_click_predict(batch, 0, batch->row_count, &weights);
    click_add_metrics(batch, v->metrics);
    return GB_OK;
}

static gb_status score_loaded(const click_job *job, validation *v, size_t rows, gb_error *err)
{
    enum { MOST_FLOATS = 1 << 20 };
    gb_click_batch *batch = &v->listed.batch;
    for (size_t row = 0; row < rows;) {
        gb_key_set_empty(&v->keys);
        GB_TRY(gb_click_batch_begin(batch, err));
        while (row < rows && v->keys.count * (1 + job->draft.recipe.dim) < MOST_FLOATS) {
            const gb_example example = gb_example_file_row(job->valid, row++, &v->listed.room);
            GB_TRY(gb_click_batch_add(batch, &example, err));
            GB_TRY(gb_click_batch_number(batch, &v->keys, err));
        }
        GB_TRY(score_batch(job, v, err));
    }
    return GB_OK;
}

gb_status click_validate(void *state, task given, gb_node score, gb_error *err)
{
    enum { BYTES_AT_ONCE = 4 << 20 };
    click_job *job = state;
    GB_AUTO(end_validation)
    validation v = {.listed = {{&job->draft.scaling}}, .metrics = gb_metrics_new()};
    GB_TRY(job_tables_snapshot(&job->tables, given.rounds, &v.tables, err));
    GB_AUTO_MSG *counts = NULL;
    GB_TRY(gb_client_read(given.rounds->client,
                          gb_request_about("count_keys", job->tables.ids[GB_WEIGHTS]), &counts,
                          err));
    gb_put_copy(score, "step", gb_field(gb_root(counts), "step"));
    const gb_example_counts all = gb_example_file_counts(job->valid);
    const uint64_t most = all.pieces / (all.bytes / BYTES_AT_ONCE + 1) + 1;
    for (uint64_t first = 0; first < all.pieces; first += most) {
        size_t rows = 0;
        GB_TRY(gb_example_file_load(job->valid, first, GB_MIN(most, all.pieces - first), 0, &rows,
                                    err));
        GB_TRY(score_loaded(job, &v, rows, err));
    }
    gb_metrics_put_scores(v.metrics, gb_put_map(score, "metrics"));
    const gb_node metrics = gb_field(score, "metrics");
    if (!gb_scaling_regresses(&job->draft.scaling)) {
        gb_put_copy(score, "error", gb_field(metrics, "logloss"));
        return GB_OK;
    }
    gb_number rmse;
    GB_TRY(gb_node_number(gb_field(metrics, "rmse"), &rmse, err));
    const double deviation = job->draft.scaling.target.scale * GB_TARGET_DEVIATION;
    gb_put_f64(score, "error", pow(rmse.real / deviation, 2) / 2); /* as in training */
    return GB_OK;
}

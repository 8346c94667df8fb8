/* Logistic regression and factorization machines, with their values in tables. */

#include "trainers/click/example_file.h"
#include "trainers/click/model.h"
#include "trainers/click/schedule.h"
#include "trainers/click/trainer.h"
#include "trainers/job_tables.h"
#include "trainers/metrics.h"

#include <math.h>
#include <stdlib.h>

enum { VALIDATION_BATCH_ROWS = 4096 };

/* Log losses; guessing gives 0.69. Early on, a model may still find its way back. */
static const double diverged_error = 100, diverged_late_error = 3;

typedef struct {
    gb_click_model draft; /* without features */
    gb_example_file *examples, *valid;
    job_tables tables; /* one for each part */
    int parts;
    uint64_t epochs, seed;
    gb_click_batch batches[2];
} click_job;

void click_close(void *state)
{
    click_job *job = state;
    job_tables_close(&job->tables);
    for (size_t i = 0; i < GB_COUNT(job->batches); i++)
        gb_click_batch_clear(&job->batches[i]);
    gb_example_file_destroy(&job->examples);
    gb_example_file_destroy(&job->valid);
    gb_click_model_clear(&job->draft);
    free(job);
}

static gb_status open_examples(job_files *files, const char *name, gb_example_file **file,
                               gb_error *err)
{
    GB_AUTO(gb_free) char *index_name = gb_example_index_path(name);
    GB_AUTO(job_file_unpin) char *path = NULL;
    GB_AUTO(job_file_unpin) char *index_path = NULL;
    GB_TRY(job_file_pin(files, name, &path, err));
    GB_TRY(job_file_pin(files, index_name, &index_path, err));
    return gb_example_file_open_with(path, index_path, file, err);
}

static gb_status open_files(click_job *job, job_files *files, bool valid, gb_error *err)
{
    GB_AUTO(job_file_unpin) char *draft = NULL;
    GB_TRY(job_file_pin(files, GB_CLICK_DRAFT, &draft, err));
    GB_TRY(gb_click_model_read(draft, false, &job->draft, err));
    GB_TRY(open_examples(files, GB_CLICK_EXAMPLES, &job->examples, err));
    return valid ? open_examples(files, GB_CLICK_VALID, &job->valid, err) : GB_OK;
}

gb_status click_open(gb_client *client, job_files *files, gb_node settings, void **state,
                     gb_error *err)
{
    click_job *job = *state = gb_alloc(1, sizeof *job);
    gb_reader in = gb_read(settings, err);
    job->epochs = gb_need_u64(&in, "epochs", 1, UINT32_MAX);
    job->seed = gb_need_u64(&in, "seed", 0, UINT64_MAX);
    const bool validates = gb_opt_u64(&in, "valid_every", 0, UINT64_MAX, 0) > 0;
    GB_TRY(in.status);
    GB_TRY(open_files(job, files, validates, err));
    const gb_click_recipe *recipe = &job->draft.recipe;
    job->parts = gb_click_parts(recipe);
    GB_TRY(job_tables_open(client, settings, (size_t)job->parts, &job->tables, err));
    for (int i = 0; i < job->parts * (int)job->tables.sets; i++)
        if (gb_table_dim(job->tables.items[i]) != gb_click_width(recipe, i % job->parts))
            return gb_fail(err, GB_SHAPE_MISMATCH, "the job's tables do not fit its prepared data");
    for (size_t i = 0; i < GB_COUNT(job->batches); i++)
        job->batches[i] = (gb_click_batch){&job->draft.scaling, recipe->dim};
    return GB_OK;
}

/* Rows of a loaded chunk. */
typedef struct {
    gb_example_file *file;
    size_t next, end, batch_rows;
} row_range;

static gb_status fill(gb_click_batch *batch, row_range *rows, gb_error *err)
{
    GB_TRY(gb_click_batch_begin(batch, err));
    /* Batches of one size, since a small last one would be a step of mostly noise. */
    const size_t left = rows->end - rows->next;
    const size_t size = left ? (left - 1) / ((left - 1) / rows->batch_rows + 1) + 1 : 0;
    while (!gb_click_batch_is_full(batch, size)) {
        const gb_example example = gb_example_file_row(rows->file, rows->next++);
        GB_TRY(gb_click_batch_add(batch, &example, err));
    }
    return GB_OK;
}

static gb_status start_pull(click_job *job, gb_click_batch *batch, gb_error *err)
{
    gb_pull pulls[GB_CLICK_PARTS];
    for (int part = 0; part < job->parts; part++)
        pulls[part] = (gb_pull){job->tables.items[part], batch->keys.keys, batch->keys.count,
                                batch->values[part]};
    return batch->row_count ? gb_table_start_pull(pulls, (size_t)job->parts, err) : GB_OK;
}

static gb_status start_push(click_job *job, const gb_click_batch *batch, double progress,
                            gb_error *err)
{
    gb_push pushes[GB_CLICK_PARTS];
    double rates[GB_CLICK_PARTS];
    for (int part = 0; part < GB_MIN(job->parts, GB_CLICK_PARTS); part++) {
        rates[part] = gb_click_rate(&job->draft.recipe, part, progress);
        pushes[part] = (gb_push){job->tables.items[part], batch->keys.keys, batch->keys.count,
                                 batch->gradients[part], &rates[part]};
    }
    return gb_table_start_push(pushes, (size_t)job->parts, err);
}

/* Every call involves the weights. */
static gb_status wait_for_tables(click_job *job, gb_error *err)
{
    return gb_table_wait(job->tables.items[GB_WEIGHTS], err);
}

static gb_status diverged(double error, gb_error *err)
{
    return gb_fail(err, GB_FAILED, "training diverged, with a log loss of %.3g; lower --lr", error);
}

gb_status click_run(void *state, task given, double *error, gb_error *err)
{
    click_job *job = state;
    const uint64_t chunks = gb_example_file_chunks(job->examples);
    const gb_click_task own = gb_click_task_at(chunks, given.number, job->seed);
    size_t count = 0;
    GB_TRY(gb_example_file_load(job->examples, own.chunk,
                                gb_random_stream(job->seed, 1 + own.epoch * chunks + own.chunk),
                                &count, err));
    row_range rows = {
        job->examples, count * own.slice / own.slices, count * (own.slice + 1) / own.slices,
        gb_click_batch_rows(gb_example_file_rows(job->examples), job->epochs, given.workers)};
    const double total = (double)(rows.end - rows.next);
    double loss = 0, done = 0;

    /* While the shards take one batch's push and the next one's pull, we build a third. */
    GB_TRY(fill(&job->batches[0], &rows, err));
    GB_TRY(start_pull(job, &job->batches[0], err));
    for (size_t turn = 0; job->batches[turn].row_count > 0; turn = 1 - turn) {
        gb_click_batch *batch = &job->batches[turn], *next = &job->batches[1 - turn];
        GB_TRY(fill(next, &rows, err));
        GB_TRY(wait_for_tables(job, err));
        gb_click_batch_predict(batch, job->draft.bias);
        const double batch_loss = gb_click_batch_loss(batch);
        if (!(batch_loss <= diverged_error * fmax(batch->weight, (double)batch->row_count)))
            return diverged(batch_loss / (double)batch->row_count, err);
        gb_click_batch_differentiate(
            batch, (float)job->draft.recipe.factor_l2,
            gb_click_damping(&job->draft.recipe, gb_example_file_rows(job->examples), batch));
        GB_TRY(start_push(job, batch, ((double)given.number + done / total) / (double)given.count,
                          err));
        GB_TRY(start_pull(job, next, err));
        loss += batch_loss;
        done += (double)batch->row_count;
    }
    GB_TRY(wait_for_tables(job, err));
    *error = total > 0 ? loss / total : NAN;
    const bool late = 4 * given.number >= 3 * given.count;
    return late && total >= 20 && *error > diverged_late_error ? diverged(*error, err) : GB_OK;
}

/* Absent keys count as zeros, as in the model's file. */
static gb_status pull_known(gb_table *const *tables, int parts, gb_click_batch *batch,
                            gb_error *err)
{
    GB_AUTO(gb_free) bool *found = gb_alloc(batch->keys.count, sizeof *found);
    gb_pull pulls[GB_CLICK_PARTS];
    for (int part = 0; part < parts; part++)
        pulls[part] = (gb_pull){tables[part], batch->keys.keys, batch->keys.count,
                                batch->values[part], part == GB_FACTORS ? found : NULL};
    GB_TRY(gb_table_start_pull(pulls, (size_t)parts, err));
    GB_TRY(gb_table_wait(tables[GB_WEIGHTS], err));
    for (size_t slot = 0; batch->dim > 0 && slot < batch->keys.count; slot++)
        if (!found[slot])
            memset(batch->values[GB_FACTORS] + slot * batch->dim, 0, batch->dim * sizeof(float));
    return GB_OK;
}

static gb_status score_tables(click_job *job, gb_table *const *tables, gb_node score, gb_error *err)
{
    gb_click_batch *batch = &job->batches[0];
    GB_AUTO(gb_metrics_destroy) gb_metrics *metrics = gb_metrics_new();
    for (uint64_t chunk = 0; chunk < gb_example_file_chunks(job->valid); chunk++) {
        row_range rows = {job->valid, .batch_rows = VALIDATION_BATCH_ROWS};
        GB_TRY(gb_example_file_load(job->valid, chunk, (gb_random){0}, &rows.end, err));
        while (rows.next < rows.end) {
            GB_TRY(fill(batch, &rows, err));
            GB_TRY(pull_known(tables, job->parts, batch, err));
            gb_click_batch_predict(batch, job->draft.bias);
            for (size_t r = 0; r < batch->row_count; r++)
                gb_metrics_add_binary(metrics, batch->rows[r].logit, batch->rows[r].positive,
                                      batch->rows[r].weight);
        }
    }
    gb_metrics_put_scores(metrics, gb_put_map(score, "metrics"));
    gb_put_copy(score, "error", gb_field(gb_field(score, "metrics"), "logloss"));
    return GB_OK;
}

gb_status click_validate(void *state, task given, gb_node score, gb_error *err)
{
    click_job *job = state;
    gb_table *const *copies = NULL;
    GB_TRY(job_tables_snapshot(&job->tables, given.rounds, &copies, err));
    GB_AUTO_MSG *counts = NULL;
    GB_TRY(gb_client_read(given.rounds->client,
                          gb_request_about("count_keys", job->tables.ids[GB_WEIGHTS]), &counts,
                          err));
    gb_put_copy(score, "step", gb_field(gb_root(counts), "step"));
    return score_tables(job, copies, score, err);
}

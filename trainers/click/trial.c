#include "trainers/click/trial.h"

#include "engine/optimizer/optimizer.h"
#include "trainers/click/example_file.h"
#include "trainers/click/model_file.h"
#include "trainers/click/schedule.h"

#include <math.h>
#include <stdlib.h>

enum { FOLDS = 4, MOST_EPOCHS = 40, MOST_STEPS = 1024 };

typedef struct {
    uint64_t entries, rows; /* the most in the sample */
    uint64_t epochs, old_rows, seed;
} trial_settings;

static const gb_member settings_schema[] = {
    GB_REQUIRED(trial_settings, entries), GB_REQUIRED(trial_settings, rows),
    GB_REQUIRED(trial_settings, epochs),  GB_REQUIRED(trial_settings, old_rows),
    GB_REQUIRED(trial_settings, seed),    {0},
};

typedef struct {
    trial_settings settings;
    gb_click_model model; /* with the recipe to try, and the sample's keys */
    gb_click_batch sample;
    size_t starts[MOST_STEPS + 1], steps; /* the sample's rows, as the steps of one epoch */
    gb_click_weights weights;
    float *first_rows[GB_CLICK_PARTS]; /* what each fold starts from */
    gb_click_learner *learner;
} trial;

static void end_trial(trial *t)
{
    gb_click_model_clear(&t->model);
    gb_click_batch_clear(&t->sample);
    for (int part = 0; part < GB_CLICK_PARTS; part++) {
        free(t->weights.rows[part]);
        free(t->first_rows[part]);
    }
    gb_click_learner_destroy(&t->learner);
}

static gb_status draw_sample(trial *t, job_files *files, gb_error *err)
{
    GB_AUTO(gb_example_file_destroy) gb_example_file *examples = NULL;
    GB_TRY(gb_example_file_open(files, GB_CLICK_EXAMPLES, &examples, err));
    const gb_example_counts all = gb_example_file_counts(examples);
    const double share = fmin((double)t->settings.rows / (double)all.rows, 1);
    size_t rows = 0;
    GB_TRY(gb_example_file_load(examples, 0, (uint64_t)fmax(share * (double)all.pieces, 1),
                                t->settings.seed, &rows, err));
    GB_AUTO(gb_example_room_clear) gb_example_room room = {0};
    gb_click_batch *sample = &t->sample;
    *sample = (gb_click_batch){&t->model.scaling};
    GB_TRY(gb_click_batch_begin(sample, err));
    while (sample->row_count < rows && sample->entry_count <= t->settings.entries) {
        const gb_example example = gb_example_file_row(examples, sample->row_count, &room);
        GB_TRY(gb_click_batch_add(sample, &example, err));
        GB_TRY(gb_click_batch_number(sample, &t->model.keys, err));
    }
    rows = sample->row_count;
    const size_t step_rows =
        GB_MAX(GB_MIN(gb_click_step_rows(rows, t->settings.epochs, 1), rows / 16), 1);
    for (; t->starts[t->steps] < rows && t->steps < MOST_STEPS; t->steps++)
        t->starts[t->steps + 1] =
            gb_click_step_end(sample, t->starts[t->steps], step_rows, t->model.recipe.dim);
    return GB_OK;
}

static double overlap_of(const trial *t)
{
    const gb_click_batch *sample = &t->sample;
    GB_AUTO(gb_free) double *sums = gb_alloc(t->model.keys.count, sizeof *sums);
    for (size_t i = gb_click_batch_start(sample, 0); i < sample->entry_count; i++)
        sums[sample->slots[i]] += sample->has_values ? sample->values[i] : 1;
    double overlap = 0;
    for (size_t slot = 0; slot < t->model.keys.count; slot++)
        overlap += sums[slot] * sums[slot];
    return overlap / ((double)sample->row_count * (double)sample->row_count);
}

static size_t floats_of(const trial *t, int part)
{
    return t->weights.slots * t->weights.strides[part] + GB_CLICK_LANES;
}

static gb_status start_afresh(trial *t, gb_error *err)
{
    const gb_click_recipe *recipe = &t->model.recipe;
    gb_random random = gb_random_stream(t->settings.seed, 0);
    const double bound =
        sqrt(3) * gb_click_factor_scale(recipe->dim, gb_click_batch_row_features(&t->sample));
    t->weights = (gb_click_weights){.slots = t->model.keys.count, recipe->dim, t->model.bias};
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        const size_t width = gb_click_width(recipe, part);
        t->weights.strides[part] = width + gb_click_state_width(recipe, part);
        t->weights.rows[part] = gb_try_alloc(floats_of(t, part), sizeof(float));
        t->first_rows[part] = gb_try_alloc(floats_of(t, part), sizeof(float));
        if (!t->weights.rows[part] || !t->first_rows[part])
            return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for a trial");
        for (size_t slot = 0; slot < t->weights.slots; slot++) {
            float *row = t->first_rows[part] + slot * t->weights.strides[part];
            for (size_t k = 0; part == GB_FACTORS && k < width; k++)
                row[k] = (float)(bound * 0x1p-31 * (int32_t)gb_random_next(&random));
            gb_optimizer_init_state(&recipe->optimizers[part], width, row + width);
        }
    }
    return GB_OK;
}

static gb_status take_known(void *context, const gb_click_page *page, gb_error *err)
{
    (void)err;
    const trial *t = context;
    const gb_click_recipe *recipe = &t->model.recipe;
    for (size_t i = 0; i < page->count; i++) {
        const uint32_t slot = gb_key_set_find(&t->model.keys, page->keys[i]);
        for (int part = 0; slot != GB_NO_KEY && part < gb_click_parts(recipe); part++) {
            const size_t width = gb_click_width(recipe, part);
            const size_t floats = gb_click_state_width(recipe, part);
            float *row = t->first_rows[part] + slot * t->weights.strides[part];
            memcpy(row, page->values[part] + i * width, width * sizeof(float));
            memcpy(row + width, page->states[part] + i * floats, floats * sizeof(float));
        }
    }
    return GB_OK;
}

static gb_status start_from_earlier(trial *t, job_files *files, gb_error *err)
{
    GB_AUTO(job_file_unpin) char *path = NULL;
    GB_TRY(job_file_pin(files, GB_CLICK_EARLIER, &path, err));
    float *bias = t->first_rows[GB_WEIGHTS] + t->sample.slots[0] * t->weights.strides[GB_WEIGHTS];
    gb_click_settle_bias(&t->model, t->settings.old_rows, bias + 1);
    return gb_click_model_scan(path, &t->model.recipe, take_known, t, err);
}

static gb_status train_without(trial *t, size_t fold, const stage_task *given, gb_error *err)
{
    const gb_click_recipe *recipe = &t->model.recipe;
    for (int part = 0; part < gb_click_parts(recipe) && t->weights.rows[part]; part++)
        memcpy(t->weights.rows[part], t->first_rows[part], floats_of(t, part) * sizeof(float));
    const size_t turns = recipe->epochs * t->steps;
    gb_click_moment now = {recipe->rows - t->settings.old_rows,
                           gb_click_batch_row_features(&t->sample), .workers = 1};
    for (size_t turn = 0; turn < turns; turn++) {
        const size_t index = turn % t->steps;
        if (index % FOLDS == fold)
            continue;
        now.progress = (double)turn / (double)turns;
        const gb_click_step step = gb_click_step_at(recipe, now);
        gb_click_learn(t->learner, &t->sample, t->starts[index], t->starts[index + 1], &t->weights,
                       &step);
        now.steps++;
        GB_TRY(stage_check(given, err));
    }
    return GB_OK;
}

static gb_status run_folds(trial *t, const stage_task *given, gb_error *err)
{
    /* Trials that continue a model are shorter, and have smaller differences to tell. */
    const size_t budget = t->settings.old_rows ? 500000 : 500000 / FOLDS;
    enum { WANTED_HELD_OUT = 1500 }; /* rows; fewer would choose by chance */
    const size_t needed = (size_t)WANTED_HELD_OUT * FOLDS / t->sample.row_count + 1;
    const size_t folds = GB_MIN(GB_MAX(budget / t->sample.entry_count, needed), FOLDS);
    double losses[MOST_STEPS];
    size_t count = 0, rows = 0;
    for (size_t fold = 0; fold < folds; fold++) {
        GB_TRY(train_without(t, fold, given, err));
        for (const size_t *start = t->starts + fold; start < t->starts + t->steps; start += FOLDS) {
            gb_click_predict(&t->sample, start[0], start[1], &t->weights);
            losses[count++] = gb_click_batch_loss(&t->sample, start[0], start[1]);
            rows += start[1] - start[0];
        }
    }
    gb_put_array(given->result, "losses", (gb_array){GB_FLOAT64, count, losses});
    gb_put_u64(given->result, "held_out_rows", rows);
    return GB_OK;
}

gb_status click_trial_stage(const stage_task *given, gb_error *err)
{
    GB_AUTO(end_trial) trial t = {.learner = gb_click_learner_new()};
    gb_click_recipe *recipe = &t.model.recipe;
    GB_TRY(gb_decode(given->settings, settings_schema, &t.settings, err));
    GB_TRY(gb_click_recipe_read(gb_item(gb_field(given->settings, "recipes"), given->number),
                                recipe, err));
    gb_click_set_epochs(recipe, GB_MIN(recipe->epochs, MOST_EPOCHS));
    GB_TRY(gb_click_draft_get(given->files, &t.model, err));
    GB_TRY(draw_sample(&t, given->files, err));
    GB_TRY(start_afresh(&t, err));
    if (t.settings.old_rows)
        GB_TRY(start_from_earlier(&t, given->files, err));
    gb_put_u64(given->result, "sample_rows", t.sample.row_count);
    gb_put_f64(given->result, "overlap", overlap_of(&t));
    return run_folds(&t, given, err);
}

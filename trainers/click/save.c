/* Writes a job's tables as a model's file, which lists the features in the order of their keys. */

#include "common/base/floats.h"
#include "common/system/json.h"
#include "engine/optimizer/optimizer.h"
#include "formats/tensors/safetensors.h"
#include "trainers/click/key_sorter.h"
#include "trainers/click/remember.h"
#include "trainers/click/trainer.h"
#include "trainers/job_tables.h"

#include <math.h>
#include <stdlib.h>

enum { SORTING_BYTES = 12 << 20, BLOCK_BYTES = 256 << 10 };

/* Each sorted row is a key's values, and then its state. */
typedef struct {
    gb_click_model *model;
    const char *stream; /* for the metadata, or NULL */
    int part;           /* that is being fetched */
    gb_key_sorter *features[GB_CLICK_PARTS], *idle;
    bool *is_left_out; /* by the numbers of the scaled keys */
} saving;

static void end_saving(saving *save)
{
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        gb_key_sorter_destroy(&save->features[part]);
    gb_key_sorter_destroy(&save->idle);
    free(save->is_left_out);
}

/* Whether a weight of 0 has a state that further training needs. Most of those that FTRL holds at
 * zero were seen once or twice, and would undo the small file that a penalty is for. */
static bool is_idle(const gb_click_recipe *recipe, const float *state)
{
    const gb_optimizer *optimizer = &recipe->optimizers[GB_WEIGHTS];
    return gb_click_state_width(recipe, GB_WEIGHTS) > 0 &&
           (optimizer->rule != GB_FTRL || 4 * fabsf(state[0]) >= optimizer->l1);
}

static void leave_out(saving *save, uint64_t key)
{
    const uint32_t number = gb_key_set_find(&save->model->scaling.keys, key);
    if (number != GB_NO_KEY)
        save->is_left_out[number] = true;
}

static gb_status sort_page(void *context, const gb_table_access *page, gb_error *err)
{
    saving *save = context;
    const gb_click_recipe *recipe = &save->model->recipe;
    const size_t width = gb_click_width(recipe, save->part);
    const size_t floats = gb_click_state_width(recipe, save->part);
    const float *states = floats ? page->state : page->values;
    if (!gb_all_finite(page->values, page->count * width) ||
        !gb_all_finite(states, page->count * floats))
        return gb_fail(err, GB_FAILED, "training diverged: the %s are not finite; lower --lr",
                       gb_click_tensor_names[save->part].values);
    for (size_t i = 0; i < page->count; i++) {
        const float *values = page->values + i * width, *state = states + i * floats;
        const bool is_zero = recipe->dim == 0 && *values == 0;
        if (page->keys[i] == GB_BIAS_KEY) {
            save->model->bias += save->part == GB_WEIGHTS ? *values : 0;
        } else if (is_zero && !is_idle(recipe, state)) {
            leave_out(save, page->keys[i]);
        } else {
            float *row;
            GB_TRY(gb_key_sorter_add(is_zero ? save->idle : save->features[save->part],
                                     page->keys[i], &row, err));
            gb_copy_floats(row, values, width);
            gb_copy_floats(row + width, state, floats);
        }
    }
    return GB_OK;
}

static gb_status fetch_table(const training *run, gb_table *table, saving *save, gb_error *err)
{
    const gb_click_recipe *recipe = &save->model->recipe;
    const int part = save->part;
    GB_TRY(click_check_table(table, recipe, part, err));
    const size_t floats = gb_click_width(recipe, part) + gb_click_state_width(recipe, part);
    const char *folder = run->scratch;
    save->features[part] = gb_key_sorter_new(folder, floats, SORTING_BYTES);
    if (part == GB_WEIGHTS)
        save->idle = gb_key_sorter_new(folder, floats, SORTING_BYTES);
    return gb_table_scan_pages(table, sort_page, save, err);
}

enum {
    KEYS,
    IDLE_KEYS,
    SCALED_KEYS,
    SCALES,
    IDLE_STATES,
    BIAS,
    FIRST_PART, /* its values and its states, and then the second part's */
    MOST_TENSORS = FIRST_PART + 2 * GB_CLICK_PARTS,
};

/* Fills the tensors side by side. */
typedef struct {
    gb_output *output;
    struct {
        uint64_t position;
        size_t row_bytes, used;
        char *block;
    } tensors[MOST_TENSORS];
} writing;

static void end_writing(writing *out)
{
    for (size_t i = 0; i < MOST_TENSORS; i++)
        free(out->tensors[i].block);
}

static void flush(writing *out, size_t index)
{
    __typeof__(&out->tensors[0]) to = &out->tensors[index];
    if (to->used == 0)
        return;
    gb_output_seek(out->output, to->position);
    gb_output_write(out->output, to->block, to->used);
    to->position += to->used;
    to->used = 0;
}

static inline void write_row(writing *out, size_t index, const void *row)
{
    __typeof__(&out->tensors[0]) to = &out->tensors[index];
    if (to->used + to->row_bytes > BLOCK_BYTES)
        flush(out, index);
    memcpy(to->block + to->used, row, to->row_bytes);
    to->used += to->row_bytes;
}

/* Also the tensors of the history, which go around the model's own so that the widest come first.
 * It leaves the output where the model's own begin. */
static gb_status begin_file(job_files *files, const gb_tensor *own, size_t count, gb_node metadata,
                            gb_output *output, gb_error *err)
{
    gb_tensor history[GB_HISTORY_TENSORS] = {0}, all[MOST_TENSORS + GB_HISTORY_TENSORS];
    if (files)
        GB_TRY(click_history_header(files, metadata, history, err));
    const size_t remembered = history[0].name ? GB_HISTORY_TENSORS : 0;
    const size_t before = GB_MIN(remembered, GB_SEEN_ROWS);
    memcpy(all, history, before * sizeof *all);
    memcpy(all + before, own, count * sizeof *all);
    memcpy(all + before + count, history + before, (remembered - before) * sizeof *all);
    gb_safetensors_write_header(output, all, count + remembered, metadata);
    uint64_t position = gb_output_position(output), start = 0;
    for (size_t i = 0; i < count + remembered; position += gb_tensor_bytes(&all[i++])) {
        start = i == before ? position : start;
        if (i >= before && i < before + count)
            continue;
        gb_output_seek(output, position);
        GB_TRY(click_history_write(files, &all[i], output, err));
    }
    gb_output_seek(output, start);
    return GB_OK;
}

static gb_status write_header(const saving *save, job_files *files, size_t count, writing *out,
                              gb_error *err)
{
    const gb_click_recipe *recipe = &save->model->recipe;
    GB_AUTO_MSG *settings = gb_msg_new();
    gb_click_settings_write(save->model, gb_root(settings));
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(settings));
    GB_AUTO_MSG *metadata = gb_msg_new();
    gb_put_str(gb_root(metadata), "format", GB_CLICK_FORMAT);
    gb_put_str(gb_root(metadata), "format_version", GB_CLICK_VERSION);
    gb_put_str(gb_root(metadata), "settings", text);
    gb_put_opt_str(gb_root(metadata), "stream", save->stream);

    size_t scaled = 0;
    for (size_t i = 0; i < save->model->scaling.keys.count; i++)
        scaled += !save->is_left_out[i];
    const size_t idle = gb_key_sorter_count(save->idle);
    const size_t weight_floats = gb_click_state_width(recipe, GB_WEIGHTS);
    const size_t factor_floats = gb_click_state_width(recipe, GB_FACTORS);
    const gb_click_part_names *names = gb_click_tensor_names;
    const gb_tensor tensors[MOST_TENSORS] = {
        [KEYS] = {"keys", GB_INT64, 1, {count}},
        [IDLE_KEYS] = {"idle_keys", GB_INT64, 1, {idle}},
        [SCALED_KEYS] = {"scaled_keys", GB_INT64, 1, {scaled}},
        [SCALES] = {"scales", GB_FLOAT32, 2, {scaled, 2}},
        [IDLE_STATES] = {"idle_states", GB_FLOAT32, 2, {idle, weight_floats}},
        [BIAS] = {"bias", GB_FLOAT32, 1, {1}},
        {names[GB_WEIGHTS].values, GB_FLOAT32, 1, {count}},
        {names[GB_WEIGHTS].states, GB_FLOAT32, 2, {count, weight_floats}},
        {names[GB_FACTORS].values, GB_FLOAT32, 2, {count, recipe->dim}},
        {names[GB_FACTORS].states, GB_FLOAT32, 2, {count, factor_floats}},
    };
    const size_t used = FIRST_PART + 2 * (size_t)gb_click_parts(recipe);
    GB_TRY(begin_file(files, tensors, used, gb_root(metadata), out->output, err));
    uint64_t position = gb_output_position(out->output);
    for (size_t i = 0; i < used; position += gb_tensor_bytes(&tensors[i++])) {
        out->tensors[i].position = position;
        out->tensors[i].row_bytes =
            (tensors[i].rank == 2 ? tensors[i].shape[1] : 1) * gb_dtype_size(tensors[i].dtype);
    }
    for (size_t i = 0; i < MOST_TENSORS; i++)
        out->tensors[i].block = gb_resize(NULL, BLOCK_BYTES, 1);
    return GB_OK;
}

static void write_part(writing *out, const gb_click_recipe *recipe, int part, const float *row)
{
    write_row(out, FIRST_PART + 2 * (size_t)part, row);
    write_row(out, FIRST_PART + 2 * (size_t)part + 1, row + gb_click_width(recipe, part));
}

/* The best model of --valid was copied while it trained, so its last keys have only factors. */
static gb_status write_features(const saving *save, writing *out, gb_error *err)
{
    const gb_click_recipe *recipe = &save->model->recipe;
    const int last = gb_click_parts(recipe) - 1;
    float fresh[1 + GB_MAX_STATES] = {0};
    gb_optimizer_init_state(&recipe->optimizers[GB_WEIGHTS], 1, fresh + 1);
    const gb_keyed_row *weight = NULL, *row;
    if (last == GB_FACTORS)
        GB_TRY(gb_key_sorter_next(save->features[GB_WEIGHTS], &weight, err));
    for (;;) {
        GB_TRY(gb_key_sorter_next(save->features[last], &row, err));
        if (!row)
            return GB_OK;
        write_row(out, KEYS, &row->key);
        write_part(out, recipe, last, row->floats);
        while (weight && weight->key < row->key)
            GB_TRY(gb_key_sorter_next(save->features[GB_WEIGHTS], &weight, err));
        if (last == GB_FACTORS)
            write_part(out, recipe, GB_WEIGHTS,
                       weight && weight->key == row->key ? weight->floats : fresh);
    }
}

static gb_status write_others(const saving *save, writing *out, gb_error *err)
{
    const gb_scaling *scaling = &save->model->scaling;
    for (size_t i = 0; i < scaling->keys.count; i++) {
        if (save->is_left_out[i])
            continue;
        write_row(out, SCALED_KEYS, &scaling->keys.keys[i]);
        write_row(out, SCALES, &scaling->scales[i]);
    }
    write_row(out, BIAS, &save->model->bias);
    for (const gb_keyed_row *row;;) {
        GB_TRY(gb_key_sorter_next(save->idle, &row, err));
        if (!row)
            return GB_OK;
        write_row(out, IDLE_KEYS, &row->key);
        write_row(out, IDLE_STATES, row->floats + 1);
    }
}

static gb_status write_tables(training *run, saving *save, gb_table *const *tables,
                              uint64_t *features, gb_error *err)
{
    save->is_left_out = gb_alloc(save->model->scaling.keys.count + 1, sizeof(bool));
    const int parts = gb_click_parts(&save->model->recipe);
    for (; save->part < parts; save->part++)
        GB_TRY(fetch_table(run, tables[save->part], save, err));
    *features = gb_key_sorter_count(save->features[parts - 1]);
    GB_AUTO(end_writing) writing out = {run->output};
    GB_TRY(write_header(save, run->files, *features, &out, err));
    GB_TRY(write_features(save, &out, err));
    GB_TRY(write_others(save, &out, err));
    for (size_t i = 0; i < MOST_TENSORS; i++)
        flush(&out, i);
    return GB_OK;
}

gb_status click_save_tables(training *run, gb_click_model *head, gb_table *const *tables,
                            const char *stream, gb_error *err)
{
    GB_AUTO(end_saving) saving save = {head, stream};
    uint64_t features = 0;
    GB_TRY(write_tables(run, &save, tables, &features, err));
    gb_put_u64(run->result, "features", features);
    return gb_output_commit(run->output, err);
}

static gb_status count_steps(const training *run, const trained_job *job, uint64_t *steps,
                             gb_error *err)
{
    GB_AUTO_MSG *counts = NULL;
    const uint64_t object = ((const uint64_t *)job->objects.data)[GB_WEIGHTS];
    GB_TRY(gb_client_read(run->client, gb_request_about("count_keys", object), &counts, err));
    gb_reader in = gb_read(gb_root(counts), err);
    *steps = job->best_step ? job->best_step : gb_need_u64(&in, "step", 0, UINT64_MAX);
    return in.status;
}

static gb_status write_trained(training *run, const trained_job *job, uint64_t *features,
                               gb_error *err)
{
    GB_AUTO(gb_click_model_clear) gb_click_model model = {0};
    GB_TRY(gb_click_draft_get(run->files, &model, err));
    GB_TRY(gb_click_recipe_get(run->files, &model.recipe, err));
    GB_AUTO(gb_table_destroy) gb_table *weights = NULL;
    GB_AUTO(gb_table_destroy) gb_table *factors = NULL;
    GB_TRY(job_tables_open_result(run->client, job, GB_WEIGHTS, &weights, err));
    if (model.recipe.dim > 0)
        GB_TRY(job_tables_open_result(run->client, job, GB_FACTORS, &factors, err));
    GB_TRY(count_steps(run, job, &model.recipe.steps, err));
    GB_AUTO(end_saving) saving save = {&model};
    return write_tables(run, &save, (gb_table *[]){weights, factors}, features, err);
}

static gb_status write_earlier(training *run, uint64_t *features, gb_error *err)
{
    GB_AUTO(job_file_unpin) char *path = NULL;
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    gb_tensor keys;
    GB_TRY(job_file_pin(run->files, GB_CLICK_EARLIER, &path, err));
    GB_TRY(gb_safetensors_open(path, &file, err));
    GB_TRY(gb_safetensors_find(file, "keys", &keys, err));
    *features = keys.shape[0];
    return click_copy_file(path, NULL, run->output, err);
}

gb_status click_save(training *run, const trained_job *job, gb_error *err)
{
    uint64_t features = 0;
    /* The settings and the rows of a job that did not help must not stay with the model. */
    GB_TRY(job->best_is_start ? write_earlier(run, &features, err)
                              : write_trained(run, job, &features, err));
    GB_TRY(gb_output_commit(run->output, err));
    gb_put_copy(run->result, "rows", gb_field(job->settings, "rows"));
    gb_put_u64(run->result, "features", features);
    return GB_OK;
}

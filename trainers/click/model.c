#include "trainers/click/model.h"

#include "common/system/json.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static const struct {
    const char *values, *states;
} names[GB_CLICK_PARTS] = {
    {"weights", "weight_states"},
    {"factors", "factor_states"},
};

static const char *const given_names[] = {"lr", "l2", "factor_l2"};

int gb_click_parts(const gb_click_recipe *recipe)
{
    return recipe->dim > 0 ? GB_CLICK_PARTS : 1;
}

size_t gb_click_width(const gb_click_recipe *recipe, int part)
{
    return part == GB_WEIGHTS ? 1 : recipe->dim;
}

size_t gb_click_state_width(const gb_click_recipe *recipe, int part)
{
    return gb_optimizer_state_floats(&recipe->optimizers[part], gb_click_width(recipe, part));
}

double gb_click_penalty_passes(const gb_click_recipe *recipe)
{
    return recipe->optimizers[GB_WEIGHTS].rule == GB_FTRL ? (double)recipe->epochs : 1;
}

void gb_click_set_epochs(gb_click_recipe *recipe, uint64_t epochs)
{
    const double before = gb_click_penalty_passes(recipe);
    recipe->epochs = epochs;
    const double ratio = gb_click_penalty_passes(recipe) / before;
    recipe->optimizers[GB_WEIGHTS].l1 *= ratio;
    recipe->optimizers[GB_WEIGHTS].l2 *= ratio;
}

void gb_click_rescale_state(float *state, const gb_optimizer *weights, double pass_ratio)
{
    if (weights->rule == GB_FTRL)
        state[0] = (float)copysign(fmin(fabsf(state[0]) * pass_ratio, FLT_MAX), state[0]);
}

void gb_click_model_clear(gb_click_model *model)
{
    gb_click_schema_clear(&model->schema);
    gb_scaling_clear(&model->scaling);
    gb_key_set_clear(&model->keys);
    for (int part = 0; part < GB_CLICK_PARTS; part++) {
        gb_free((void *)&model->values[part]);
        gb_free((void *)&model->states[part]);
    }
}

static gb_status resize_rows(float **rows, size_t old_count, size_t count, size_t width,
                             gb_error *err)
{
    GB_TRY(gb_features_resize((void *)rows, count, width * sizeof(float), err));
    memset(*rows + old_count * width, 0, (count - old_count) * width * sizeof(float));
    return GB_OK;
}

/* New values and states are zeros. */
static gb_status resize_features(gb_click_model *model, size_t old_count, size_t count,
                                 gb_error *err)
{
    const gb_click_recipe *recipe = &model->recipe;
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        GB_TRY(
            resize_rows(&model->values[part], old_count, count, gb_click_width(recipe, part), err));
        GB_TRY(resize_rows(&model->states[part], old_count, count,
                           gb_click_state_width(recipe, part), err));
    }
    return GB_OK;
}

gb_status gb_click_model_set(gb_click_model *model, int part, const uint64_t *keys, size_t count,
                             const float *values, const float *states, gb_error *err)
{
    const gb_click_recipe *recipe = &model->recipe;
    const size_t room = model->keys.capacity;
    GB_TRY(gb_key_set_reserve(&model->keys, count, err));
    if (model->keys.capacity != room)
        GB_TRY(resize_features(model, room, model->keys.capacity, err));
    const size_t width = gb_click_width(recipe, part), floats = gb_click_state_width(recipe, part);
    for (size_t i = 0; i < count; i++) {
        const size_t number = gb_key_set_add(&model->keys, keys[i]);
        memcpy(model->values[part] + number * width, values + i * width, width * sizeof(float));
        if (floats > 0)
            memcpy(model->states[part] + number * floats, states + i * floats,
                   floats * sizeof(float));
    }
    return GB_OK;
}

void gb_click_model_fill(const gb_click_model *model, gb_click_batch *batch)
{
    const size_t dim = model->recipe.dim;
    for (size_t slot = 0; slot < batch->keys.count; slot++) {
        const size_t number = gb_key_set_find(&model->keys, batch->keys.keys[slot]);
        const bool known = number != GB_NO_KEY;
        batch->values[GB_WEIGHTS][slot] = known ? model->values[GB_WEIGHTS][number] : 0;
        for (size_t k = 0; k < dim; k++) {
            batch->values[GB_FACTORS][slot * dim + k] =
                known ? model->values[GB_FACTORS][number * dim + k] : 0;
        }
    }
}

static bool is_zero(const gb_click_model *model, size_t number)
{
    const size_t dim = model->recipe.dim;
    bool zero = model->values[GB_WEIGHTS][number] == 0;
    for (size_t k = 0; zero && k < dim; k++)
        zero = model->values[GB_FACTORS][number * dim + k] == 0;
    return zero;
}

/* Whether a key of only zeros has a state that further training needs. Most of those that FTRL
 * holds at zero were seen once or twice, and would undo the small file that a penalty is for. */
static bool is_idle(const gb_click_model *model, size_t number)
{
    const gb_optimizer *optimizer = &model->recipe.optimizers[GB_WEIGHTS];
    const size_t floats = gb_click_state_width(&model->recipe, GB_WEIGHTS);
    if (model->recipe.dim > 0 || floats == 0)
        return false;
    const float z = model->states[GB_WEIGHTS][number * floats];
    return optimizer->rule != GB_FTRL || 4 * fabsf(z) >= optimizer->l1;
}

static bool is_left_out(const gb_click_model *model, uint64_t key)
{
    const size_t number = gb_key_set_find(&model->keys, key);
    return number != GB_NO_KEY && is_zero(model, number) && !is_idle(model, number);
}

/* Sorts the numbers by their keys as signed integers, a byte at a time. */
static void sort_by_key(const uint64_t *keys, uint32_t *numbers, uint32_t *spare, size_t count,
                        int shift)
{
    enum { FEW = 32 };
    if (count < FEW || shift < 0) {
        for (size_t i = 1; i < count; i++) {
            const uint32_t moved = numbers[i];
            size_t to = i;
            for (; to > 0 && (int64_t)keys[numbers[to - 1]] > (int64_t)keys[moved]; to--)
                numbers[to] = numbers[to - 1];
            numbers[to] = moved;
        }
        return;
    }
    const uint64_t sign = UINT64_C(1) << 63;
    size_t ends[257] = {0};
    for (size_t i = 0; i < count; i++)
        ends[((keys[numbers[i]] ^ sign) >> shift & 0xFF) + 1]++;
    for (size_t byte = 1; byte < 256; byte++)
        ends[byte] += ends[byte - 1];
    for (size_t i = 0; i < count; i++)
        spare[ends[(keys[numbers[i]] ^ sign) >> shift & 0xFF]++] = numbers[i];
    memcpy(numbers, spare, count * sizeof *numbers);
    for (size_t byte = 0, start = 0; byte < 256; start = ends[byte++])
        sort_by_key(keys, numbers + start, spare, ends[byte] - start, shift - 8);
}

/* The rows of an array that go into the file, in order. */
typedef struct {
    uint32_t *numbers;
    size_t count;
} selection;

typedef struct {
    selection features, idle, scaled;
    float bias;
} contents;

static void clear_contents(contents *chosen)
{
    free(chosen->features.numbers);
    free(chosen->idle.numbers);
    free(chosen->scaled.numbers);
}

static gb_status choose_contents(const gb_click_model *model, contents *chosen, gb_error *err)
{
    const gb_key_set *keys = &model->keys, *scaled = &model->scaling.keys;
    GB_AUTO(gb_free) uint32_t *spare = NULL;
    GB_TRY(gb_features_resize((void *)&spare, keys->count, sizeof *spare, err));
    GB_TRY(gb_features_resize((void *)&chosen->features.numbers, keys->count, sizeof *spare, err));
    GB_TRY(gb_features_resize((void *)&chosen->idle.numbers, keys->count, sizeof *spare, err));
    GB_TRY(gb_features_resize((void *)&chosen->scaled.numbers, scaled->count, sizeof *spare, err));
    chosen->bias = model->bias;
    for (uint32_t number = 0; number < keys->count; number++) {
        if (keys->keys[number] == GB_BIAS_KEY)
            chosen->bias += model->values[GB_WEIGHTS][number];
        else if (!is_zero(model, number))
            chosen->features.numbers[chosen->features.count++] = number;
        else if (is_idle(model, number))
            chosen->idle.numbers[chosen->idle.count++] = number;
    }
    for (uint32_t number = 0; number < scaled->count; number++) {
        if (!is_left_out(model, scaled->keys[number]))
            chosen->scaled.numbers[chosen->scaled.count++] = number;
    }
    sort_by_key(keys->keys, chosen->features.numbers, spare, chosen->features.count, 56);
    sort_by_key(keys->keys, chosen->idle.numbers, spare, chosen->idle.count, 56);
    return GB_OK;
}

static void write_rows(gb_output *output, const void *rows, size_t bytes, selection chosen)
{
    enum { BLOCK_BYTES = GB_CLICK_MAX_DIM * GB_MAX_STATES * sizeof(float) };
    char block[BLOCK_BYTES] = {0};
    for (size_t i = 0; bytes > 0 && i < chosen.count;) {
        size_t used = 0;
        for (; i < chosen.count && used + bytes <= sizeof block; i++, used += bytes)
            memcpy(block + used, (const char *)rows + chosen.numbers[i] * bytes, bytes);
        gb_output_write(output, block, used);
    }
}

static char *settings_text(const gb_click_model *model)
{
    GB_AUTO_MSG *msg = gb_msg_new();
    const gb_node settings = gb_root(msg);
    const gb_click_recipe *recipe = &model->recipe;
    gb_put_str(settings, "kind", recipe->dim ? "fm" : "logistic");
    gb_put_u64(settings, "dim", recipe->dim);
    gb_click_schema_write(&model->schema, settings);
    gb_scaling_write_scalers(&model->scaling, settings);
    for (int part = 0; part < gb_click_parts(recipe); part++)
        gb_optimizer_write(&recipe->optimizers[part], gb_put_map(settings, names[part].values));
    gb_put_f64(settings, "factor_l2", recipe->factor_l2);
    gb_put_u64(settings, "epochs", recipe->epochs);
    gb_put_u64(settings, "steps", recipe->steps);
    gb_put_u64(settings, "rows", recipe->rows);
    gb_put_f64(settings, "restraint", fmax(recipe->restraint, 1));
    const gb_node given = gb_put_map(settings, "given");
    for (size_t bit = 0; bit < GB_COUNT(given_names); bit++)
        gb_put_bool(given, given_names[bit], recipe->given >> bit & 1);
    return gb_json_text(settings);
}

static void write_header(const gb_click_model *model, const contents *chosen, gb_output *output)
{
    GB_AUTO_MSG *metadata = gb_msg_new();
    GB_AUTO(gb_free) char *settings = settings_text(model);
    gb_put_str(gb_root(metadata), "format", GB_CLICK_FORMAT);
    gb_put_str(gb_root(metadata), "format_version", GB_CLICK_VERSION);
    gb_put_str(gb_root(metadata), "settings", settings);
    const gb_click_recipe *recipe = &model->recipe;
    const size_t count = chosen->features.count, idle = chosen->idle.count;
    const size_t weight_floats = gb_click_state_width(recipe, GB_WEIGHTS);
    const size_t factor_floats = gb_click_state_width(recipe, GB_FACTORS);
    const gb_tensor tensors[] = {
        {"keys", GB_INT64, 1, {count}},
        {"idle_keys", GB_INT64, 1, {idle}},
        {"scaled_keys", GB_INT64, 1, {chosen->scaled.count}},
        {"scales", GB_FLOAT32, 2, {chosen->scaled.count, 2}},
        {"idle_states", GB_FLOAT32, 2, {idle, weight_floats}},
        {"bias", GB_FLOAT32, 1, {1}},
        {names[GB_WEIGHTS].values, GB_FLOAT32, 1, {count}},
        {names[GB_WEIGHTS].states, GB_FLOAT32, 2, {count, weight_floats}},
        {names[GB_FACTORS].values, GB_FLOAT32, 2, {count, recipe->dim}},
        {names[GB_FACTORS].states, GB_FLOAT32, 2, {count, factor_floats}},
    };
    gb_safetensors_write_header(output, tensors, GB_COUNT(tensors) - (recipe->dim ? 0 : 2),
                                gb_root(metadata));
}

gb_status gb_click_model_write(const gb_click_model *model, gb_output *output, uint64_t *features,
                               gb_error *err)
{
    const gb_click_recipe *recipe = &model->recipe;
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        if (!gb_all_finite(model->values[part], model->keys.count * gb_click_width(recipe, part)) ||
            !gb_all_finite(model->states[part],
                           model->keys.count * gb_click_state_width(recipe, part)))
            return gb_fail(err, GB_FAILED, "training diverged: the %s are not finite; lower --lr",
                           names[part].values);
    }
    GB_AUTO(clear_contents) contents chosen = {0};
    GB_TRY(choose_contents(model, &chosen, err));
    write_header(model, &chosen, output);
    write_rows(output, model->keys.keys, sizeof(uint64_t), chosen.features);
    write_rows(output, model->keys.keys, sizeof(uint64_t), chosen.idle);
    write_rows(output, model->scaling.keys.keys, sizeof(uint64_t), chosen.scaled);
    write_rows(output, model->scaling.scales, sizeof(gb_scale), chosen.scaled);
    write_rows(output, model->states[GB_WEIGHTS],
               gb_click_state_width(recipe, GB_WEIGHTS) * sizeof(float), chosen.idle);
    gb_output_write(output, &chosen.bias, sizeof chosen.bias);
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        write_rows(output, model->values[part], gb_click_width(recipe, part) * sizeof(float),
                   chosen.features);
        write_rows(output, model->states[part], gb_click_state_width(recipe, part) * sizeof(float),
                   chosen.features);
    }
    *features = chosen.features.count;
    return gb_output_commit(output, err);
}

static gb_status read_settings(const char *text, gb_click_model *model, gb_error *err)
{
    GB_AUTO_MSG *msg = NULL;
    GB_TRY(gb_json_parse(text, strlen(text), &msg, err));
    const gb_node settings = gb_root(msg);
    gb_click_recipe *recipe = &model->recipe;
    gb_reader in = gb_read(settings, err);
    recipe->dim = gb_need_u64(&in, "dim", 0, GB_CLICK_MAX_DIM);
    recipe->factor_l2 = gb_need_f64(&in, "factor_l2");
    recipe->epochs = gb_need_u64(&in, "epochs", 1, UINT32_MAX);
    recipe->steps = gb_need_u64(&in, "steps", 0, INT64_MAX);
    recipe->rows = gb_opt_u64(&in, "rows", 0, INT64_MAX, 0);
    recipe->restraint = gb_has(settings, "restraint") ? gb_need_f64(&in, "restraint") : 0;
    gb_reader given = gb_read(gb_opt_map(&in, "given"), err);
    for (size_t bit = 0; given.map.value && bit < GB_COUNT(given_names); bit++)
        recipe->given |= (unsigned)gb_opt_bool(&given, given_names[bit]) << bit;
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        const gb_node optimizer = gb_need_map(&in, names[part].values);
        GB_TRY(in.status);
        GB_TRY(gb_optimizer_read(optimizer, &recipe->optimizers[part], err));
    }
    GB_TRY(gb_click_schema_read(settings, &model->schema, err));
    if (gb_classes_count(model->schema.classes) != 2)
        return gb_fail(err, GB_MALFORMED, "there must be a label, with two classes");
    model->scaling.absent_is_zero = !model->schema.columns.count;
    return gb_scaling_read_scalers(settings, &model->scaling, err);
}

/* Reads a whole tensor of `*rows` rows, or of any number if that is SIZE_MAX, into new memory. */
static gb_status read_tensor(const gb_safetensors *file, const char *name, gb_dtype dtype,
                             size_t *rows, size_t width, void *pointer_to_array, gb_error *err)
{
    gb_tensor tensor;
    GB_TRY(gb_safetensors_find(file, name, &tensor, err));
    if (tensor.dtype != dtype || tensor.rank < 1 || tensor.rank > 2 ||
        (*rows != SIZE_MAX && tensor.shape[0] != *rows) ||
        (tensor.rank == 2 ? tensor.shape[1] : 1) != width)
        return gb_fail(err, GB_MALFORMED, "the tensor '%s' has the wrong type or shape", name);
    *rows = tensor.shape[0];
    GB_TRY(gb_features_resize(pointer_to_array, *rows, width * gb_dtype_size(dtype), err));
    void *elements;
    memcpy((void *)&elements, pointer_to_array, sizeof elements);
    GB_TRY(gb_safetensors_read(file, &tensor, 0, *rows * width, elements, err));
    if (dtype == GB_FLOAT32 && !gb_all_finite(elements, *rows * width))
        return gb_fail(err, GB_MALFORMED, "the tensor '%s' has values that are not finite", name);
    return GB_OK;
}

static gb_status read_scaling(const gb_safetensors *file, gb_click_model *model, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *keys = NULL;
    GB_AUTO(gb_free) gb_scale *scales = NULL;
    size_t count = SIZE_MAX;
    GB_TRY(read_tensor(file, "scaled_keys", GB_INT64, &count, 1, (void *)&keys, err));
    GB_TRY(read_tensor(file, "scales", GB_FLOAT32, &count, 2, (void *)&scales, err));
    for (size_t i = 0; i < count; i++)
        GB_TRY(gb_scaling_add(&model->scaling, keys[i], scales[i], err));
    return GB_OK;
}

/* Gives the keys of a tensor the next numbers. */
static gb_status read_keys(const gb_safetensors *file, const char *name, gb_key_set *set,
                           size_t *count, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *keys = NULL;
    const size_t first = set->count;
    *count = SIZE_MAX;
    GB_TRY(read_tensor(file, name, GB_INT64, count, 1, (void *)&keys, err));
    if (*count > 0) /* a draft stays without room, for gb_click_model_set to make */
        GB_TRY(gb_key_set_reserve(set, *count, err));
    for (size_t i = 0; i < *count; i++) {
        if (gb_key_set_add(set, keys[i]) != first + i)
            return gb_fail(err, GB_MALFORMED, "it has a key twice");
    }
    return GB_OK;
}

static gb_status read_idle(const gb_safetensors *file, gb_click_model *model, gb_error *err)
{
    const size_t first = model->keys.count;
    const size_t floats = gb_click_state_width(&model->recipe, GB_WEIGHTS);
    GB_AUTO(gb_free) float *states = NULL;
    size_t count = 0;
    GB_TRY(read_keys(file, "idle_keys", &model->keys, &count, err));
    GB_TRY(read_tensor(file, "idle_states", GB_FLOAT32, &count, floats, (void *)&states, err));
    GB_TRY(resize_features(model, first, first + count, err));
    memcpy(model->states[GB_WEIGHTS] + first * floats, states, count * floats * sizeof(float));
    return GB_OK;
}

static gb_status read_contents(const gb_safetensors *file, bool with_states, gb_click_model *model,
                               gb_error *err)
{
    gb_reader in = gb_read(gb_safetensors_metadata(file), err);
    const char *settings = gb_need_str(&in, "settings");
    GB_TRY(in.status);
    GB_TRY(read_settings(settings, model, err));
    GB_TRY(read_scaling(file, model, err));
    GB_AUTO(gb_free) float *bias = NULL;
    size_t count = 0;
    GB_TRY(read_tensor(file, "bias", GB_FLOAT32, &(size_t){1}, 1, (void *)&bias, err));
    model->bias = *bias;
    GB_TRY(read_keys(file, "keys", &model->keys, &count, err));
    const gb_click_recipe *recipe = &model->recipe;
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        GB_TRY(read_tensor(file, names[part].values, GB_FLOAT32, &count,
                           gb_click_width(recipe, part), (void *)&model->values[part], err));
        if (with_states)
            GB_TRY(read_tensor(file, names[part].states, GB_FLOAT32, &count,
                               gb_click_state_width(recipe, part), (void *)&model->states[part],
                               err));
    }
    return with_states ? read_idle(file, model, err) : GB_OK;
}

gb_status gb_click_model_read(const char *path, bool with_states, gb_click_model *model,
                              gb_error *err)
{
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    GB_TRY(gb_safetensors_open(path, &file, err));
    GB_TRY(gb_safetensors_expect(file, GB_CLICK_FORMAT, GB_CLICK_VERSION, err));
    return read_contents(file, with_states, model, err) == GB_OK ? GB_OK
                                                                 : gb_explain(err, "%s", path);
}

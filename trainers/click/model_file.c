#include "trainers/click/model_file.h"

#include "common/system/json.h"
#include "engine/optimizer/optimizer.h"
#include "formats/tensors/safetensors.h"

#include <stdlib.h>

/* A tensor of `*rows` rows, or of any number if that is SIZE_MAX. */
static gb_status find_tensor(const gb_safetensors *file, const char *name, gb_dtype dtype,
                             size_t *rows, size_t width, gb_tensor *tensor, gb_error *err)
{
    GB_TRY(gb_safetensors_find(file, name, tensor, err));
    if (tensor->dtype != dtype || tensor->rank < 1 || tensor->rank > 2 ||
        (*rows != SIZE_MAX && tensor->shape[0] != *rows) ||
        (tensor->rank == 2 ? tensor->shape[1] : 1) != width)
        return gb_fail(err, GB_MALFORMED, "the tensor '%s' has the wrong type or shape", name);
    tensor->name = name;
    *rows = tensor->shape[0];
    return GB_OK;
}

static gb_status read_rows(const gb_safetensors *file, const gb_tensor *tensor, size_t first,
                           size_t rows, void *elements, gb_error *err)
{
    const size_t width = tensor->rank == 2 ? tensor->shape[1] : 1;
    GB_TRY(gb_safetensors_read(file, tensor, first * width, rows * width, elements, err));
    if (tensor->dtype == GB_FLOAT32 && !gb_all_finite(elements, rows * width))
        return gb_fail(err, GB_MALFORMED, "the tensor '%s' has values that are not finite",
                       tensor->name);
    return GB_OK;
}

/* Into new memory, which has a row of zeros more, and room for gb_click_predict after that. */
static gb_status read_tensor(const gb_safetensors *file, const char *name, gb_dtype dtype,
                             size_t *rows, size_t width, void *pointer_to_array, gb_error *err)
{
    gb_tensor tensor;
    GB_TRY(find_tensor(file, name, dtype, rows, width, &tensor, err));
    void *elements = gb_try_alloc((*rows + 1) * width + GB_CLICK_LANES, gb_dtype_size(dtype));
    if (!elements)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu features", *rows);
    memcpy(pointer_to_array, (const void *)&elements, sizeof elements);
    return read_rows(file, &tensor, 0, *rows, elements, err);
}

static gb_status read_settings(const gb_safetensors *file, gb_click_model *model, gb_error *err)
{
    gb_reader in = gb_read(gb_safetensors_metadata(file), err);
    const char *text = gb_need_str(&in, "settings");
    GB_TRY(in.status);
    GB_AUTO_MSG *settings = NULL;
    GB_TRY(gb_json_parse(text, strlen(text), &settings, err));
    GB_TRY(gb_click_recipe_read(gb_root(settings), &model->recipe, err));
    return gb_click_reading_read(gb_root(settings), model, err);
}

static gb_status read_head(const gb_safetensors *file, gb_click_model *model, gb_error *err)
{
    GB_TRY(read_settings(file, model, err));
    GB_AUTO(gb_free) uint64_t *keys = NULL;
    GB_AUTO(gb_free) gb_scale *scales = NULL;
    size_t count = SIZE_MAX;
    GB_TRY(read_tensor(file, "scaled_keys", GB_INT64, &count, 1, (void *)&keys, err));
    GB_TRY(read_tensor(file, "scales", GB_FLOAT32, &count, 2, (void *)&scales, err));
    for (size_t i = 0; i < count; i++)
        GB_TRY(gb_scaling_add(&model->scaling, keys[i], scales[i], err));
    gb_tensor bias;
    GB_TRY(find_tensor(file, "bias", GB_FLOAT32, &(size_t){1}, 1, &bias, err));
    return read_rows(file, &bias, 0, 1, &model->bias, err);
}

static gb_status read_values(const gb_safetensors *file, gb_click_model *model, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *keys = NULL;
    size_t count = SIZE_MAX;
    GB_TRY(read_tensor(file, "keys", GB_INT64, &count, 1, (void *)&keys, err));
    GB_TRY(gb_key_set_reserve(&model->keys, count, err));
    for (size_t i = 0; i < count; i++) {
        if (gb_key_set_add(&model->keys, keys[i]) != i)
            return gb_fail(err, GB_MALFORMED, "it has a key twice");
    }
    for (int part = 0; part < gb_click_parts(&model->recipe); part++)
        GB_TRY(read_tensor(file, gb_click_tensor_names[part].values, GB_FLOAT32, &count,
                           gb_click_width(&model->recipe, part), (void *)&model->values[part],
                           err));
    return GB_OK;
}

static gb_status open_model(const char *path, gb_safetensors **file, gb_error *err)
{
    GB_TRY(gb_safetensors_open(path, file, err));
    return gb_safetensors_expect(*file, GB_CLICK_FORMAT, GB_CLICK_VERSION, err);
}

/* Features that lie side by side in some tensors. Idle ones have only the weights' states. */
typedef struct {
    size_t count;
    gb_tensor keys, values[GB_CLICK_PARTS], states[GB_CLICK_PARTS];
} feature_group;

enum { WITH_VALUES, IDLE, GROUPS };

static gb_status find_groups(const gb_safetensors *file, const gb_click_recipe *recipe,
                             feature_group *groups, gb_error *err)
{
    feature_group *own = &groups[WITH_VALUES], *idle = &groups[IDLE];
    *own = *idle = (feature_group){SIZE_MAX};
    GB_TRY(find_tensor(file, "keys", GB_INT64, &own->count, 1, &own->keys, err));
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        GB_TRY(find_tensor(file, gb_click_tensor_names[part].values, GB_FLOAT32, &own->count,
                           gb_click_width(recipe, part), &own->values[part], err));
        GB_TRY(find_tensor(file, gb_click_tensor_names[part].states, GB_FLOAT32, &own->count,
                           gb_click_state_width(recipe, part), &own->states[part], err));
    }
    GB_TRY(find_tensor(file, "idle_keys", GB_INT64, &idle->count, 1, &idle->keys, err));
    return find_tensor(file, "idle_states", GB_FLOAT32, &idle->count,
                       gb_click_state_width(recipe, GB_WEIGHTS), &idle->states[GB_WEIGHTS], err);
}

gb_status gb_click_model_read_head(const char *path, gb_click_model *model, gb_error *err)
{
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    GB_TRY(open_model(path, &file, err));
    return read_head(file, model, err) == GB_OK ? GB_OK : gb_explain(err, "%s", path);
}

gb_status gb_click_model_read(const char *path, gb_click_model *model, gb_error *err)
{
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    GB_TRY(open_model(path, &file, err));
    return read_head(file, model, err) == GB_OK && read_values(file, model, err) == GB_OK
               ? GB_OK
               : gb_explain(err, "%s", path);
}

typedef struct {
    const gb_safetensors *file;
    const gb_click_recipe *saved, *wanted;
    uint64_t *keys;
    float *values[GB_CLICK_PARTS], *states[GB_CLICK_PARTS];
} scanning;

static void end_scan(scanning *scan)
{
    free(scan->keys);
    for (int part = 0; part < GB_CLICK_PARTS; part++) {
        free(scan->values[part]);
        free(scan->states[part]);
    }
}

static void adapt_states(const scanning *scan, size_t count)
{
    const gb_optimizer *optimizer = &scan->wanted->optimizers[GB_WEIGHTS];
    const size_t floats = gb_click_state_width(scan->wanted, GB_WEIGHTS);
    const bool is_kept = optimizer->rule == scan->saved->optimizers[GB_WEIGHTS].rule;
    const double ratio = (double)scan->wanted->epochs / (double)scan->saved->epochs;
    for (size_t i = 0; i < count; i++) {
        float *state = scan->states[GB_WEIGHTS] + i * floats;
        if (is_kept)
            gb_click_rescale_state(state, optimizer, ratio);
        else
            gb_optimizer_init_state(optimizer, 1, state);
    }
}

static gb_status read_page(const scanning *scan, const feature_group *group, size_t first,
                           size_t count, gb_error *err)
{
    GB_TRY(read_rows(scan->file, &group->keys, first, count, scan->keys, err));
    for (int part = 0; part < GB_MIN(gb_click_parts(scan->saved), GB_CLICK_PARTS); part++) {
        const size_t bytes = count * gb_click_width(scan->saved, part) * sizeof(float);
        if (group->values[part].name)
            GB_TRY(
                read_rows(scan->file, &group->values[part], first, count, scan->values[part], err));
        else
            memset(scan->values[part], 0, bytes);
        if (group->states[part].name)
            GB_TRY(
                read_rows(scan->file, &group->states[part], first, count, scan->states[part], err));
        else
            memset(scan->states[part], 0, GB_MAX_STATES * bytes);
    }
    adapt_states(scan, count);
    return GB_OK;
}

gb_status gb_click_model_scan(const char *path, const gb_click_recipe *recipe,
                              gb_click_page_visitor *visit, void *context, gb_error *err)
{
    enum { PAGE_FLOATS = 1 << 18 };
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    GB_AUTO(gb_click_model_clear) gb_click_model saved = {0};
    feature_group groups[GROUPS];
    GB_TRY(open_model(path, &file, err));
    if (read_settings(file, &saved, err) != GB_OK ||
        find_groups(file, &saved.recipe, groups, err) != GB_OK)
        return gb_explain(err, "%s", path);
    if (saved.recipe.dim != recipe->dim)
        return gb_fail(err, GB_SHAPE_MISMATCH, "%s has another --dim than the job", path);
    const size_t most = PAGE_FLOATS / (4 + recipe->dim);
    GB_AUTO(end_scan)
    scanning scan = {file, &saved.recipe, recipe, gb_alloc(most, sizeof(uint64_t))};
    gb_click_page page = {scan.keys};
    for (int part = 0; part < GB_CLICK_PARTS; part++) {
        const size_t floats = 1 + most * gb_click_width(recipe, part);
        page.values[part] = scan.values[part] = gb_alloc(floats, sizeof(float));
        page.states[part] = scan.states[part] = gb_alloc(GB_MAX_STATES * floats, sizeof(float));
    }
    for (const feature_group *group = groups; group < groups + GROUPS; group++) {
        for (size_t first = 0; first < group->count; first += most) {
            page.count = GB_MIN(most, group->count - first);
            if (read_page(&scan, group, first, page.count, err) != GB_OK)
                return gb_explain(err, "%s", path);
            GB_TRY(visit(context, &page, err));
        }
    }
    return GB_OK;
}

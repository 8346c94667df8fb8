#include "trainers/click/model.h"

#include <float.h>
#include <math.h>

const gb_click_part_names gb_click_tensor_names[GB_CLICK_PARTS] = {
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
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        gb_free((void *)&model->values[part]);
}

void gb_click_recipe_write(const gb_click_recipe *recipe, gb_node map)
{
    gb_put_u64(map, "dim", recipe->dim);
    gb_put_str(map, "task", gb_click_task_names[recipe->regresses]);
    for (int part = 0; part < gb_click_parts(recipe); part++)
        gb_optimizer_write(&recipe->optimizers[part],
                           gb_put_map(map, gb_click_tensor_names[part].values));
    gb_put_f64(map, "factor_l2", recipe->factor_l2);
    gb_put_u64(map, "epochs", recipe->epochs);
    gb_put_u64(map, "steps", recipe->steps);
    gb_put_u64(map, "rows", recipe->rows);
    gb_put_f64(map, "restraint", fmax(recipe->restraint, 1));
    const gb_node given = gb_put_map(map, "given");
    for (size_t bit = 0; bit < GB_COUNT(given_names); bit++)
        gb_put_bool(given, given_names[bit], recipe->given >> bit & 1);
}

gb_status gb_click_recipe_read(gb_node map, gb_click_recipe *recipe, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    *recipe = (gb_click_recipe){gb_need_u64(&in, "dim", 0, GB_CLICK_MAX_DIM)};
    recipe->regresses = gb_field_is_str(map, "task", gb_click_task_names[GB_CLICK_REGRESS]);
    recipe->factor_l2 = gb_need_f64(&in, "factor_l2");
    recipe->epochs = gb_need_u64(&in, "epochs", 1, UINT32_MAX);
    recipe->steps = gb_need_u64(&in, "steps", 0, INT64_MAX);
    recipe->rows = gb_opt_u64(&in, "rows", 0, INT64_MAX, 0);
    recipe->restraint = gb_opt_f64(&in, "restraint", 0);
    gb_reader given = gb_read(gb_opt_map(&in, "given"), err);
    for (size_t bit = 0; given.map.value && bit < GB_COUNT(given_names); bit++)
        recipe->given |= (unsigned)gb_opt_bool(&given, given_names[bit]) << bit;
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        const gb_node optimizer = gb_need_map(&in, gb_click_tensor_names[part].values);
        GB_TRY(in.status);
        GB_TRY(gb_optimizer_read(optimizer, &recipe->optimizers[part], err));
    }
    return GB_OK;
}

static void write_reading(const gb_click_model *model, gb_node map)
{
    gb_click_schema_write(&model->schema, map);
    gb_scaling_write_scalers(&model->scaling, map);
    if (model->schema.task != GB_CLICK_REGRESS)
        return;
    const gb_node target = gb_put_map(map, "target");
    gb_put_f64(target, "offset", model->scaling.target.offset);
    gb_put_f64(target, "scale", model->scaling.target.scale);
}

void gb_click_settings_write(const gb_click_model *model, gb_node map)
{
    gb_put_str(map, "kind", model->recipe.dim ? "fm" : "logistic");
    write_reading(model, map);
    gb_click_recipe_write(&model->recipe, map);
}

static gb_status read_target(gb_node map, gb_target_scale *target, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    target->offset = gb_need_f64(&in, "offset");
    target->scale = gb_need_f64(&in, "scale");
    if (in.status != GB_OK)
        return gb_explain(err, "target");
    return target->scale > 0 ? GB_OK
                             : gb_fail(err, GB_MALFORMED, "the target's scale must be above 0");
}

gb_status gb_click_reading_read(gb_node map, gb_click_model *model, gb_error *err)
{
    GB_TRY(gb_click_schema_read(map, &model->schema, err));
    if (model->schema.task == GB_CLICK_REGRESS)
        GB_TRY(read_target(gb_field(map, "target"), &model->scaling.target, err));
    else if (model->schema.task != GB_CLICK_CLASSIFY ||
             gb_classes_count(model->schema.classes) != 2)
        return gb_fail(err, GB_MALFORMED, "there must be a label, with two classes");
    model->scaling.absent_is_zero = !model->schema.columns.count;
    return gb_scaling_read_scalers(map, &model->scaling, err);
}

/* There may be more scales than a message holds, so they have files of their own. */
static const char draft_name[] = "draft", keys_name[] = "draft-keys",
                  scales_name[] = "draft-scales";
static const char recipe_name[] = "recipe";

gb_status gb_click_draft_put(job_files *files, const gb_click_model *model, gb_error *err)
{
    const gb_scaling *scaling = &model->scaling;
    const size_t count = scaling->keys.count;
    GB_AUTO_MSG *draft = gb_msg_new();
    write_reading(model, gb_root(draft));
    gb_put_f64(gb_root(draft), "bias", model->bias);
    gb_put_u64(gb_root(draft), "scales", count);
    if (count > 0) {
        GB_TRY(job_files_put(files, keys_name, scaling->keys.keys, count * sizeof(uint64_t), err));
        GB_TRY(job_files_put(files, scales_name, scaling->scales, count * sizeof(gb_scale), err));
    }
    return job_files_put_msg(files, draft_name, draft, err);
}

static gb_status get_scales(job_files *files, size_t count, gb_scaling *scaling, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *keys = NULL;
    GB_AUTO(gb_free) gb_scale *scales = NULL;
    GB_TRY(gb_features_resize((void *)&keys, count, sizeof *keys, err));
    GB_TRY(gb_features_resize((void *)&scales, count, sizeof *scales, err));
    job_read reads[] = {{.size = count * sizeof *keys, keys, .keeps = true},
                        {.size = count * sizeof *scales, scales, .keeps = true}};
    memcpy(reads[0].name.text, keys_name, sizeof keys_name);
    memcpy(reads[1].name.text, scales_name, sizeof scales_name);
    GB_TRY(job_files_read(files, reads, GB_COUNT(reads), err));
    for (size_t i = 0; i < count; i++)
        GB_TRY(gb_scaling_add(scaling, keys[i], scales[i], err));
    return GB_OK;
}

gb_status gb_click_draft_get(job_files *files, gb_click_model *model, gb_error *err)
{
    GB_AUTO_MSG *draft = NULL;
    GB_TRY(job_files_get_msg(files, draft_name, &draft, err));
    GB_TRY(gb_click_reading_read(gb_root(draft), model, err));
    gb_reader in = gb_read(gb_root(draft), err);
    model->bias = (float)gb_need_f64(&in, "bias");
    const size_t scales = gb_need_u64(&in, "scales", 0, UINT32_MAX);
    GB_TRY(in.status);
    return scales > 0 ? get_scales(files, scales, &model->scaling, err) : GB_OK;
}

gb_status gb_click_recipe_put(job_files *files, const gb_click_recipe *recipe, gb_error *err)
{
    GB_AUTO_MSG *written = gb_msg_new();
    gb_click_recipe_write(recipe, gb_root(written));
    return job_files_put_msg(files, recipe_name, written, err);
}

gb_status gb_click_recipe_get(job_files *files, gb_click_recipe *recipe, gb_error *err)
{
    GB_AUTO_MSG *written = NULL;
    GB_TRY(job_files_get_msg(files, recipe_name, &written, err));
    return gb_click_recipe_read(gb_root(written), recipe, err);
}

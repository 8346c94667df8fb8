#include "trainers/click/named.h"

#include "common/system/json.h"
#include "common/system/process.h"
#include "formats/tensors/safetensors.h"

#include <inttypes.h>

enum { HEAD_VERSION = 1 };

char *gb_click_table_name(const char *name, int part)
{
    return gb_format("%s%s", name, part == GB_FACTORS ? ".factors" : "");
}

void gb_click_head_write(const gb_click_model *model, gb_node notes)
{
    GB_AUTO_MSG *settings = gb_msg_new();
    gb_click_settings_write(model, gb_root(settings));
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(settings));
    const gb_scaling *scaling = &model->scaling;
    gb_put_u64(notes, "clicks_version", HEAD_VERSION);
    gb_put_u64(notes, "head", gb_random_id());
    gb_put_array(notes, "settings", (gb_array){GB_UINT8, strlen(text), text});
    gb_put_f64(notes, "bias", model->bias);
    gb_put_array(notes, "scaled_keys",
                 (gb_array){GB_UINT64, scaling->keys.count, scaling->keys.keys});
    gb_put_array(notes, "scales", (gb_array){GB_FLOAT32, 2 * scaling->keys.count, scaling->scales});
}

static gb_status read_head(gb_node notes, gb_click_named *named, gb_error *err)
{
    gb_click_model *model = &named->model;
    gb_reader in = gb_read(notes, err);
    const uint64_t version = gb_need_u64(&in, "clicks_version", 1, UINT64_MAX);
    if (version > HEAD_VERSION)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "it is of version %" PRIu64 ", which takes a later release", version);
    named->head = gb_need_u64(&in, "head", 1, UINT64_MAX);
    model->bias = (float)gb_need_f64(&in, "bias");
    const gb_array text = gb_need_array(&in, "settings", GB_UINT8);
    const gb_array keys = gb_need_array(&in, "scaled_keys", GB_UINT64);
    const gb_array scales = gb_need_array(&in, "scales", GB_FLOAT32);
    GB_TRY(in.status);
    if (scales.count != 2 * keys.count || !gb_all_finite(scales.data, scales.count))
        return gb_fail(err, GB_MALFORMED, "its scales are damaged");
    GB_AUTO_MSG *settings = NULL;
    GB_TRY(gb_json_parse(text.data, text.count, &settings, err));
    GB_TRY(gb_click_recipe_read(gb_root(settings), &model->recipe, err));
    GB_TRY(gb_click_reading_read(gb_root(settings), model, err));
    for (size_t i = 0; i < keys.count; i++)
        GB_TRY(gb_scaling_add(&model->scaling, ((const uint64_t *)keys.data)[i],
                              ((const gb_scale *)scales.data)[i], err));
    /* A stream counts these without writing the whole head. */
    model->recipe.rows = gb_opt_u64(&in, "rows", 0, INT64_MAX, model->recipe.rows);
    model->recipe.steps = gb_opt_u64(&in, "steps", 0, INT64_MAX, model->recipe.steps);
    return in.status;
}

/* It takes the request for the table's description. */
static gb_status open_part(gb_client *client, gb_msg *lookup, gb_click_named *named, int part,
                           gb_error *err)
{
    GB_AUTO_MSG *description = NULL;
    GB_TRY(gb_client_read(client, lookup, &description, err));
    GB_TRY(gb_check_kind(gb_root(description), "table", err));
    GB_TRY(gb_table_adopt(client, gb_root(description), &named->tables[part], err));
    named->objects[part] = gb_table_layout(named->tables[part])->object;
    const gb_table_settings *settings = gb_table_settings_of(named->tables[part]);
    const gb_click_recipe *recipe = &named->model.recipe;
    if (settings->dim != gb_click_width(recipe, part) ||
        gb_table_state_floats(settings) != gb_click_state_width(recipe, part))
        return gb_fail(err, GB_SHAPE_MISMATCH, "the table of its %s is another model's",
                       gb_click_tensor_names[part].values);
    return GB_OK;
}

static gb_status open_parts(gb_client *client, gb_click_named *named, gb_error *err)
{
    gb_reader in = gb_read(gb_root(named->reply), err);
    const uint64_t object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    GB_TRY(in.status);
    GB_TRY(read_head(gb_field(in.map, "notes"), named, err));
    GB_TRY(open_part(client, gb_request_about("lookup", object), named, GB_WEIGHTS, err));
    GB_AUTO(gb_free) char *factors = gb_click_table_name(named->name, GB_FACTORS);
    return named->model.recipe.dim == 0
               ? GB_OK
               : open_part(client, gb_request_named("lookup", factors), named, GB_FACTORS, err);
}

gb_status gb_click_named_open(gb_client *client, const char *name, gb_click_named *named,
                              gb_error *err)
{
    named->name = gb_strdup(name);
    gb_msg *request = gb_request_named("notes", name);
    gb_put_bool(gb_root(request), "contents", true);
    GB_TRY(gb_client_read(client, request, &named->reply, err));
    if (!gb_has(gb_field(gb_root(named->reply), "notes"), "clicks_version"))
        return gb_fail(err, GB_UNSUPPORTED,
                       "'%s' is not a model that 'gradbus train logistic' or 'fm' has left in the "
                       "cluster, with --stream or --keep",
                       name);
    if (open_parts(client, named, err) == GB_OK)
        return GB_OK;
    if (err->code == GB_NOT_FOUND)
        err->code = GB_FAILED;
    return gb_explain(err, "the model '%s'", name);
}

void gb_click_named_close(gb_click_named *named)
{
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        gb_table_destroy(&named->tables[part]);
    gb_click_model_clear(&named->model);
    gb_msg_destroy(&named->reply);
    gb_free(&named->name);
    *named = (gb_click_named){0};
}

gb_status gb_click_named_is_current(gb_client *client, const gb_click_named *named,
                                    bool *is_current, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_named("notes", named->name), &reply, err));
    *is_current = gb_field_is_u64(gb_root(reply), "object", named->objects[GB_WEIGHTS]) &&
                  gb_field_is_u64(gb_field(gb_root(reply), "notes"), "head", named->head);
    return GB_OK;
}

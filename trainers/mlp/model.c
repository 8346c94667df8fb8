#include "trainers/mlp/model.h"

#include "common/system/json.h"
#include "protocol/reader.h"

typedef char tensor_name[48];

void gb_mlp_clear(gb_mlp *model)
{
    gb_network_clear(&model->network);
    gb_encoding_clear(&model->encoding);
}

size_t gb_mlp_outputs(const gb_encoding *encoding, gb_cost cost)
{
    if (encoding->task != GB_CLASSIFY)
        return encoding->task == GB_REGRESS ? 1 : encoding->inputs;
    const size_t classes = gb_classes_count(encoding->classes);
    return classes == 2 && cost != GB_COST_SOFTMAX ? 1 : classes;
}

/* As in the state of a PyTorch module whose `layers` are a list of nn.Linear. */
static gb_tensor tensor_of(const gb_network *network, size_t array, tensor_name name)
{
    const size_t layer = array / 2;
    snprintf(name, sizeof(tensor_name), "layers.%zu.%s", layer, array % 2 ? "bias" : "weight");
    return (gb_tensor){
        name, GB_FLOAT32, 2 - array % 2, {network->sizes[layer + 1], network->sizes[layer]}};
}

static char *describe(const gb_mlp *model)
{
    GB_AUTO_MSG *description = gb_msg_new();
    gb_network_write_shape(&model->network, gb_root(description));
    gb_encoding_write(&model->encoding, gb_root(description));
    gb_put_u64(gb_root(description), "rows", model->rows);
    return gb_json_text(gb_root(description));
}

gb_status gb_mlp_save(const gb_mlp *model, gb_output *output, gb_error *err)
{
    const gb_network *network = &model->network;
    GB_AUTO(gb_free) char *text = describe(model);
    GB_AUTO_MSG *metadata = gb_msg_new();
    gb_put_str(gb_root(metadata), "format", GB_MLP_FORMAT);
    gb_put_str(gb_root(metadata), "format_version", GB_MLP_VERSION);
    gb_put_str(gb_root(metadata), "model", text);

    const size_t count = 2 * network->layers;
    GB_AUTO(gb_free) gb_tensor *tensors = gb_alloc(count, sizeof *tensors);
    GB_AUTO(gb_free) tensor_name *names = gb_alloc(count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        tensors[i] = tensor_of(network, i, names[i]);
    gb_safetensors_write_header(output, tensors, count, gb_root(metadata));
    gb_output_write(output, network->weights, gb_network_weight_count(network) * sizeof(float));
    return gb_output_commit(output, err);
}

static gb_status read_description(const char *text, gb_mlp *model, gb_error *err)
{
    const gb_network *network = &model->network;
    const gb_encoding *encoding = &model->encoding;
    GB_AUTO_MSG *description = NULL;
    GB_TRY(gb_json_parse(text, strlen(text), &description, err));
    GB_TRY(gb_network_read_shape(gb_root(description), &model->network, err));
    GB_TRY(gb_encoding_read(gb_root(description), &model->encoding, err));
    gb_reader in = gb_read(gb_root(description), err);
    model->rows = gb_opt_u64(&in, "rows", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    if (encoding->is_unfinished || network->sizes[0] != encoding->inputs ||
        gb_network_outputs(network) != gb_mlp_outputs(encoding, network->cost) ||
        (encoding->task == GB_CLASSIFY && gb_classes_count(encoding->classes) < 2))
        return gb_fail(err, GB_MALFORMED, "its layers do not fit its features and labels");
    return GB_OK;
}

gb_status gb_mlp_load(const char *path, gb_mlp *model, gb_error *err)
{
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    GB_TRY(gb_safetensors_open(path, &file, err));
    GB_TRY(gb_safetensors_expect(file, GB_MLP_FORMAT, GB_MLP_VERSION, err));
    gb_reader in = gb_read(gb_safetensors_metadata(file), err);
    const char *description = gb_need_str(&in, "model");
    if (in.status != GB_OK || read_description(description, model, err) != GB_OK)
        return gb_explain(err, "%s is damaged", path);
    const gb_network *network = &model->network;
    for (size_t i = 0; i < 2 * network->layers; i++) {
        tensor_name name;
        const gb_tensor wanted = tensor_of(network, i, name);
        gb_tensor found;
        GB_TRY(gb_safetensors_find(file, name, &found, err));
        if (found.dtype != wanted.dtype || found.rank != wanted.rank ||
            memcmp(found.shape, wanted.shape, wanted.rank * sizeof *wanted.shape) != 0)
            return gb_fail(err, GB_MALFORMED, "%s: '%s' is not F32 in the shape of its layer", path,
                           name);
        GB_TRY(gb_safetensors_read(file, &found, 0, gb_tensor_bytes(&found) / sizeof(float),
                                   network->weights + network->array_starts[i], err));
    }
    if (!gb_all_finite(network->weights, gb_network_weight_count(network)))
        return gb_fail(err, GB_MALFORMED, "%s has weights that are not finite", path);
    return GB_OK;
}

/* The description, a NUL and the weights. */
gb_status gb_mlp_put(job_files *files, const char *name, const gb_mlp *model, gb_error *err)
{
    GB_AUTO(gb_free) char *text = describe(model);
    GB_AUTO(job_writer_destroy) job_writer *file = NULL;
    GB_TRY(job_writer_open(files, name, &file, err));
    GB_TRY(job_writer_add(file, text, strlen(text) + 1, err));
    GB_TRY(job_writer_add(file, model->network.weights,
                          gb_network_weight_count(&model->network) * sizeof(float), err));
    return job_writer_commit(file, err);
}

gb_status gb_mlp_get(job_files *files, const char *name, gb_mlp *model, gb_error *err)
{
    GB_AUTO(gb_free) void *data = NULL;
    size_t size;
    GB_TRY(job_files_get(files, name, &data, &size, err));
    GB_TRY(read_description(data, model, err));
    const size_t start = strlen(data) + 1;
    if (size != start + gb_network_weight_count(&model->network) * sizeof(float))
        return job_file_damaged(name, err);
    memcpy(model->network.weights, (char *)data + start, size - start);
    return GB_OK;
}

/* Where each of the earlier inputs is now. A feature only ever gains inputs at its end. */
static size_t *input_places(const gb_encoding *encoding, const gb_encoding *earlier)
{
    size_t *places = gb_alloc(earlier->inputs, sizeof *places);
    for (size_t i = 0; i < earlier->feature_count; i++)
        for (size_t own = 0; own < gb_feature_width(&earlier->features[i]); own++)
            places[earlier->features[i].first_input + own] =
                encoding->features[i].first_input + own;
    return places;
}

/* With `places` NULL, the inputs have not moved. */
static void copy_unit(gb_network *to, size_t to_unit, const gb_network *from, size_t from_unit,
                      size_t layer, const size_t *places, float sign)
{
    const float *source = from->weights + from->array_starts[2 * layer];
    float *target = to->weights + to->array_starts[2 * layer];
    for (size_t i = 0; i < from->sizes[layer]; i++)
        target[to_unit * to->sizes[layer] + (places ? places[i] : i)] =
            sign * source[from_unit * from->sizes[layer] + i];
    to->weights[to->array_starts[2 * layer + 1] + to_unit] =
        sign * from->weights[from->array_starts[2 * layer + 1] + from_unit];
}

void gb_mlp_inherit(gb_mlp *model, const gb_mlp *earlier)
{
    gb_network *to = &model->network;
    const gb_network *from = &earlier->network;
    GB_AUTO(gb_free) size_t *places = input_places(&model->encoding, &earlier->encoding);
    for (size_t layer = 0; layer < to->layers; layer++) {
        const bool last = layer + 1 == to->layers;
        const size_t *moved = layer == 0 ? places : NULL;
        const size_t units = from->sizes[layer + 1];
        if (last && model->encoding.task == GB_AUTOENCODE) {
            for (size_t unit = 0; unit < units; unit++)
                copy_unit(to, places[unit], from, unit, layer, moved, 1);
        } else if (units == 1 && to->sizes[layer + 1] > 1) {
            /* Two classes shared an output, and now there are more. */
            copy_unit(to, 0, from, 0, layer, moved, -1);
            copy_unit(to, 1, from, 0, layer, moved, 1);
        } else {
            for (size_t unit = 0; unit < units; unit++)
                copy_unit(to, unit, from, unit, layer, moved, 1);
        }
    }
}

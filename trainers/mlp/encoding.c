#include "trainers/mlp/encoding.h"

#include "formats/tabular/row_values.h"
#include "protocol/reader.h"
#include "trainers/mlp/network.h"

#include <math.h>
#include <stdlib.h>

const char *const gb_task_names[] = {"classify", "regress", "autoencode", NULL};

/* No value from a file may overflow a float on its way through a network. */
static const double farthest_input = 1e6;

void gb_encoding_clear(gb_encoding *encoding)
{
    for (size_t i = 0; i < encoding->feature_count; i++)
        gb_categories_clear(&encoding->features[i].categories);
    gb_columns_clear(&encoding->columns);
    gb_classes_destroy(&encoding->classes);
    gb_categories_clear(&encoding->class_keys);
    free(encoding->features);
    free(encoding->offsets);
    free(encoding->gains);
    *encoding = (gb_encoding){0};
}

void gb_encoding_add_feature(gb_encoding *encoding, size_t column, bool categorical, size_t cells)
{
    const size_t count = encoding->feature_count++;
    if ((count & (count - 1)) == 0)
        encoding->features = gb_resize(encoding->features, 2 * count + 1, sizeof(gb_feature));
    encoding->features[count] = (gb_feature){column, categorical, cells};
    encoding->cells += cells;
}

size_t gb_feature_width(const gb_feature *feature)
{
    return feature->categorical ? feature->categories.in_order.count : 1U + feature->marks_missing;
}

void gb_encoding_drop_unused(gb_encoding *encoding)
{
    size_t kept = 0;
    for (size_t i = 0; i < encoding->feature_count; i++)
        if (gb_feature_width(&encoding->features[i]))
            encoding->features[kept++] = encoding->features[i];
        else
            encoding->cells -= encoding->features[i].cells;
    encoding->feature_count = kept;
    gb_encoding_finish(encoding);
}

void gb_encoding_finish(gb_encoding *encoding)
{
    encoding->inputs = 0;
    encoding->is_linear = true;
    encoding->offsets = gb_resize(encoding->offsets, encoding->feature_count + 1, sizeof(float));
    encoding->gains = gb_resize(encoding->gains, encoding->feature_count + 1, sizeof(float));
    for (size_t i = 0; i < encoding->feature_count; i++) {
        gb_feature *feature = &encoding->features[i];
        feature->first_input = encoding->inputs;
        encoding->inputs += gb_feature_width(feature);
        encoding->is_linear &=
            !feature->marks_missing && !feature->scaling.width && !feature->scaling.limit;
        encoding->offsets[i] = (float)feature->scaling.offset;
        encoding->gains[i] = (float)(1 / feature->scaling.scale);
    }
    gb_categories_clear(&encoding->class_keys);
    const gb_match match = gb_label_match(&encoding->columns);
    for (uint32_t id = 0; encoding->task == GB_CLASSIFY && id < gb_classes_count(encoding->classes);
         id++)
        gb_categories_put(&encoding->class_keys, gb_classes_key(encoding->classes, id, match),
                          (gb_view){"", 0});
}

static float scaled(const gb_scaler *scaler, double value)
{
    const double result = gb_scaler_apply(scaler, value);
    return (float)(fabs(result) < farthest_input ? result : copysign(farthest_input, result));
}

static void encode_bytes(const gb_encoding *encoding, const uint8_t *restrict bytes,
                         float *restrict inputs)
{
    const float *restrict offsets = encoding->offsets;
    const float *restrict gains = encoding->gains;
    for (size_t i = 0; i < encoding->feature_count; i++)
        inputs[i] = ((float)bytes[i] - offsets[i]) * gains[i];
}

void gb_encode_inputs_as_bytes(const gb_encoding *encoding, const gb_sample *sample, float *inputs)
{
    if (!encoding->is_linear || encoding->columns.count)
        return;
    GB_AUTO(gb_free) uint8_t *bytes = gb_alloc(encoding->feature_count, 1);
    for (size_t i = 0; i < encoding->feature_count; i++) {
        const double number = sample->cells[i].number;
        if (!(number >= 0 && number <= UINT8_MAX) || (bytes[i] = (uint8_t)number) != number)
            return;
    }
    encode_bytes(encoding, bytes, inputs);
}

void gb_encode_inputs(const gb_encoding *encoding, gb_sample_layout layout, const gb_sample *sample,
                      float *inputs)
{
    const uint8_t *bytes = (const uint8_t *)sample->cells;
    if (layout.has_bytes && encoding->is_linear) {
        encode_bytes(encoding, bytes, inputs);
        return;
    }
    memset(inputs, 0, encoding->inputs * sizeof *inputs);
    const gb_sample_cell *cells = sample->cells;
    for (size_t i = 0; i < encoding->feature_count; cells += encoding->features[i++].cells) {
        const gb_feature *feature = &encoding->features[i];
        float *own = inputs + feature->first_input;
        if (feature->categorical) {
            for (size_t item = 0; item < feature->cells && cells[item].category; item++) {
                const size_t place = gb_categories_find(&feature->categories, cells[item].category);
                if (place < gb_feature_width(feature))
                    own[place] = 1;
            }
            continue;
        }
        const double number = layout.has_bytes ? bytes[i] : cells->number;
        if (!isnan(number) && !gb_scaler_is_sentinel(&feature->scaling, number))
            own[0] = scaled(&feature->scaling, number);
        else if (feature->marks_missing)
            own[1] = 1;
    }
}

void gb_encode_targets(const gb_encoding *encoding, const gb_sample *sample, const float *inputs,
                       float *targets, size_t outputs)
{
    if (encoding->task == GB_AUTOENCODE) {
        memcpy(targets, inputs, outputs * sizeof *targets);
    } else if (encoding->task == GB_REGRESS) {
        targets[0] = scaled(&encoding->target, sample->label);
    } else {
        const size_t place = gb_categories_find(&encoding->class_keys, sample->class_key);
        for (size_t i = 0; i < outputs; i++)
            targets[i] = (float)(place == i + (outputs == 1));
    }
}

void gb_decode_inputs(const gb_encoding *encoding, const float *inputs, double *values)
{
    for (size_t i = 0; i < encoding->inputs; i++)
        values[i] = inputs[i];
    for (size_t i = 0; i < encoding->feature_count; i++) {
        const gb_feature *feature = &encoding->features[i];
        double *value = &values[feature->first_input];
        if (!feature->categorical)
            *value = *value * feature->scaling.scale + feature->scaling.offset;
    }
}

static void write_feature(const gb_feature *feature, gb_node map)
{
    gb_put_u64(map, "column", feature->column);
    if (feature->cells > 1)
        gb_put_u64(map, "most_items", feature->cells);
    if (feature->categorical) {
        const gb_node names = gb_put_list(map, "categories");
        for (size_t i = 0; i < gb_feature_width(feature); i++)
            gb_put_str(names, NULL, gb_categories_at(&feature->categories, i)->name);
        return;
    }
    if (feature->scaling.scale > 0)
        gb_scaler_write(&feature->scaling, map);
    if (feature->marks_missing)
        gb_put_bool(map, "marks_missing", true);
}

void gb_encoding_write(const gb_encoding *encoding, gb_node map)
{
    if (encoding->task != GB_TASK_UNDECIDED)
        gb_put_str(map, "task", gb_task_names[encoding->task]);
    if (encoding->is_unfinished)
        gb_put_bool(map, "unfinished", true);
    if (encoding->columns.count)
        gb_columns_write(&encoding->columns, map);
    const gb_node features = gb_put_list(map, "features");
    for (size_t i = 0; i < encoding->feature_count; i++)
        write_feature(&encoding->features[i], gb_put_map(features, NULL));
    if (encoding->task == GB_CLASSIFY)
        gb_classes_write(encoding->classes, map);
    if (encoding->task == GB_REGRESS && encoding->target.scale > 0)
        gb_scaler_write(&encoding->target, gb_put_map(map, "target"));
}

static gb_status read_scaling(gb_node map, const gb_encoding *encoding, gb_scaler *scaler,
                              gb_error *err)
{
    return encoding->is_unfinished && !gb_has(map, "scale") ? GB_OK
                                                            : gb_scaler_read(map, scaler, err);
}

static gb_status read_feature(gb_node map, gb_encoding *encoding, gb_error *err)
{
    const size_t columns = encoding->columns.count;
    gb_reader in = gb_read(map, err);
    const size_t column = gb_need_u64(&in, "column", 0, columns ? columns - 1 : SIZE_MAX);
    const bool marks_missing = gb_opt_bool(&in, "marks_missing");
    const bool categorical = columns && gb_has(map, "categories");
    const size_t cells = gb_opt_u64(&in, "most_items", 1, categorical ? GB_MOST_ITEMS : 1, 1);
    GB_TRY(in.status);
    gb_encoding_add_feature(encoding, column, categorical, cells);
    gb_feature *feature = &encoding->features[encoding->feature_count - 1];
    feature->marks_missing = marks_missing;
    if (!feature->categorical)
        return read_scaling(map, encoding, &feature->scaling, err);
    const gb_node names = gb_need_list(&in, "categories");
    for (size_t i = 0; i < gb_length(names); i++) {
        const char *name;
        GB_TRY(gb_node_str(gb_item(names, i), &name, err));
        gb_categories_add(&feature->categories, name);
    }
    return in.status;
}

gb_status gb_encoding_read(gb_node map, gb_encoding *encoding, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    encoding->is_unfinished = gb_opt_bool(&in, "unfinished");
    const char *name =
        encoding->is_unfinished ? gb_opt_str(&in, "task", NULL) : gb_need_str(&in, "task");
    const gb_node features = gb_need_list(&in, "features");
    GB_TRY(in.status);
    unsigned task = GB_TASK_UNDECIDED;
    if (name)
        GB_TRY(gb_name_index(gb_task_names, name, &task, err));
    encoding->task = task;
    gb_columns *columns = &encoding->columns;
    if (gb_has(map, "columns"))
        GB_TRY(gb_columns_read(map, columns, err));
    if (columns->count && columns->label == columns->count && task != GB_AUTOENCODE)
        return gb_fail(err, GB_MALFORMED, "no column is the label");
    for (size_t i = 0; i < gb_length(features); i++)
        if (read_feature(gb_item(features, i), encoding, err) != GB_OK)
            return gb_explain(err, "features[%zu]", i);
    if (task == GB_CLASSIFY)
        GB_TRY(gb_classes_read(map, &encoding->classes, err));
    else
        encoding->classes = gb_classes_new();
    if (task == GB_REGRESS)
        GB_TRY(read_scaling(gb_field(map, "target"), encoding, &encoding->target, err));
    gb_encoding_finish(encoding);
    return GB_OK;
}

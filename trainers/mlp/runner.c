#include "trainers/mlp/runner.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

gb_status gb_runner_init(gb_runner *runner, gb_mlp *model, size_t most_rows, gb_error *err)
{
    const size_t outputs = gb_network_outputs(&model->network);
    *runner = (gb_runner){model, .probabilities = gb_alloc(outputs + 1, sizeof(float)),
                          .values = gb_alloc(outputs, sizeof(double)),
                          .truths = gb_alloc(outputs, sizeof(double))};
    return gb_batch_init(&runner->batch, &model->network, most_rows, err);
}

void gb_runner_clear(gb_runner *runner)
{
    gb_batch_clear(&runner->batch);
    gb_free(&runner->probabilities);
    gb_free(&runner->values);
    gb_free(&runner->truths);
}

void gb_runner_forward(gb_runner *runner, gb_sample_layout layout, gb_sample *samples, size_t count)
{
    const gb_encoding *encoding = &runner->model->encoding;
    gb_batch *batch = &runner->batch;
    const size_t outputs = gb_network_outputs(batch->network);
    for (size_t row = 0; row < count; row++) {
        const gb_sample *sample = gb_sample_at(samples, layout, row);
        float *inputs = batch->values[0] + row * encoding->inputs;
        gb_encode_inputs(encoding, layout, sample, inputs);
        if (batch->is_rowwise && !layout.has_bytes)
            gb_encode_inputs_as_bytes(encoding, sample, inputs);
        gb_encode_targets(encoding, sample, inputs, batch->targets + row * outputs, outputs);
        batch->row_weights[row] = (float)sample->weight;
    }
    /* Beyond the range of the rows that set the scale, a cross entropy has no minimum. */
    for (size_t i = 0; batch->network->cost == GB_COST_BINARY && i < count * outputs; i++)
        batch->targets[i] = GB_MIN(GB_MAX(batch->targets[i], 0), 1);
    batch->rows = count;
    gb_batch_forward(batch);
}

static const float *outputs_of(const gb_runner *runner, size_t row)
{
    const gb_network *network = runner->batch.network;
    return runner->batch.values[network->layers] + row * gb_network_outputs(network);
}

const float *gb_runner_probabilities(gb_runner *runner, size_t row)
{
    const size_t count = gb_network_outputs(runner->batch.network);
    const float *outputs = outputs_of(runner, row);
    float *probabilities = runner->probabilities;
    if (runner->batch.network->cost == GB_COST_SOFTMAX)
        return outputs;
    if (count == 1) {
        probabilities[1] = fminf(fmaxf(outputs[0], 0), 1);
        probabilities[0] = 1 - probabilities[1];
        return probabilities;
    }
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += probabilities[i] = fmaxf(outputs[i], FLT_MIN);
    for (size_t i = 0; i < count; i++)
        probabilities[i] /= sum;
    return probabilities;
}

const double *gb_runner_values(gb_runner *runner, size_t row)
{
    const gb_encoding *encoding = &runner->model->encoding;
    const float *outputs = outputs_of(runner, row);
    if (encoding->task == GB_AUTOENCODE)
        gb_decode_inputs(encoding, outputs, runner->values);
    else
        runner->values[0] = outputs[0] * encoding->target.scale + encoding->target.offset;
    return runner->values;
}

static void score_class(gb_runner *runner, size_t row, const gb_sample *sample, gb_metrics *metrics)
{
    const gb_categories *classes = &runner->model->encoding.class_keys;
    const size_t label = gb_categories_find(classes, sample->class_key);
    const float *p = gb_runner_probabilities(runner, row);
    if (classes->in_order.count == 2)
        gb_metrics_add_binary(metrics, log((double)p[1] / p[0]), label == 1, sample->weight);
    else
        gb_metrics_add_class(metrics, p, classes->in_order.count, label, sample->weight);
}

static void score_reconstruction(gb_runner *runner, size_t row, gb_sample_layout layout,
                                 const gb_sample *sample, gb_metrics *metrics)
{
    const gb_encoding *encoding = &runner->model->encoding;
    gb_decode_inputs(encoding, runner->batch.values[0] + row * encoding->inputs, runner->truths);
    const gb_sample_cell *cells = sample->cells;
    for (size_t i = 0; !layout.has_bytes && i < encoding->feature_count;
         cells += encoding->features[i++].cells)
        if (!encoding->features[i].categorical)
            runner->truths[encoding->features[i].first_input] = cells->number;
    gb_metrics_add_values(metrics, gb_runner_values(runner, row), runner->truths, encoding->inputs,
                          sample->weight);
}

void gb_runner_score(gb_runner *runner, gb_sample_layout layout, gb_sample *samples,
                     gb_metrics *metrics)
{
    const gb_task task = runner->model->encoding.task;
    for (size_t row = 0; row < runner->batch.rows; row++) {
        const gb_sample *sample = gb_sample_at(samples, layout, row);
        if (task == GB_CLASSIFY)
            score_class(runner, row, sample, metrics);
        else if (task == GB_REGRESS)
            gb_metrics_add_values(metrics, gb_runner_values(runner, row), &sample->label, 1,
                                  sample->weight);
        else
            score_reconstruction(runner, row, layout, sample, metrics);
    }
}

static int compare_errors(const void *first, const void *second)
{
    const double a = *(const double *)first;
    const double b = *(const double *)second;
    return (a > b) - (a < b);
}

gb_status gb_mlp_typical_error(gb_mlp *model, const gb_sample_file *file, double *error,
                               gb_error *err)
{
    enum { BATCHES = 9, ROWS = 32 };
    const gb_sample_layout layout = gb_sample_file_layout(file);
    GB_AUTO(gb_runner_clear) gb_runner runner;
    GB_TRY(gb_runner_init(&runner, model, ROWS, err));
    GB_AUTO(gb_free) gb_sample *samples = gb_alloc(ROWS, gb_sample_size(layout));
    double errors[BATCHES];
    for (size_t batch = 0; batch < BATCHES; batch++) {
        job_range rows[ROWS];
        for (size_t row = 0; row < ROWS; row++)
            rows[row] = (job_range){
                gb_sample_file_rows(file) * (row * BATCHES + batch) / ROWS / BATCHES, 1};
        GB_TRY(gb_sample_file_gather(file, rows, ROWS, true, samples, err));
        gb_runner_forward(&runner, layout, samples, ROWS);
        const double mean = gb_batch_error(&runner.batch);
        errors[batch] = isnan(mean) ? INFINITY : mean;
    }
    qsort(errors, BATCHES, sizeof *errors, compare_errors);
    *error = errors[BATCHES / 2];
    return GB_OK;
}

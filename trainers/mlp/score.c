#include "trainers/mlp/reader.h"
#include "trainers/mlp/runner.h"
#include "trainers/mlp/trainer.h"

#include <stdlib.h>

typedef struct {
    gb_mlp model;
    gb_runner runner;
    gb_sample_reader reader;
    gb_sample *samples;
} session;

static void close_session(session *self)
{
    free(self->samples);
    gb_sample_reader_close(&self->reader);
    gb_runner_clear(&self->runner);
    gb_mlp_clear(&self->model);
}

static gb_status open_session(session *self, const scoring *run, bool needs_label, gb_error *err)
{
    GB_TRY(gb_mlp_load(run->model_path, &self->model, err));
    GB_TRY(gb_runner_init(&self->runner, &self->model, GB_SCORING_ROWS, err));
    if (run->reconstruct && self->model.encoding.task != GB_AUTOENCODE)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--reconstruct needs an auto-encoder");
    gb_columns *columns = &self->model.encoding.columns;
    if (run->label && columns->label == columns->count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--label: the model has no column of labels");
    if (run->label)
        GB_TRY(gb_columns_rename_label(columns, run->label, err));
    if (run->positive)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--positive is for click models; a network gives every class's probability");
    if (run->weight && !columns->count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--weight: the model's IDX input has no columns");
    if (needs_label)
        GB_TRY(gb_columns_set_weight(columns, run->weight, err));
    const gb_row_files files = {&run->input, 1,           run->labels,
                                "--labels",  run->format, .note = run->note};
    GB_TRY(gb_sample_reader_open(&self->reader, &files, &self->model.encoding, needs_label, err));
    self->samples = gb_alloc(GB_SCORING_ROWS, gb_sample_size(self->reader.layout));
    return GB_OK;
}

/* Runs the next rows forward. `count` is 0 at the end. */
static gb_status next_batch(session *self, size_t *count, gb_error *err)
{
    const gb_sample_layout layout = self->reader.layout;
    for (*count = 0; *count < GB_SCORING_ROWS; ++*count) {
        const gb_sample *sample;
        GB_TRY(gb_sample_reader_next(&self->reader, &sample, err));
        if (!sample)
            break;
        memcpy(gb_sample_at(self->samples, layout, *count), sample, gb_sample_size(layout));
    }
    if (*count)
        gb_runner_forward(&self->runner, layout, self->samples, *count);
    return GB_OK;
}

gb_status mlp_eval(const scoring *run, gb_node result, gb_error *err)
{
    GB_AUTO(close_session) session self = {0};
    GB_AUTO(gb_metrics_destroy) gb_metrics *metrics = gb_metrics_new();
    GB_TRY(open_session(&self, run, true, err));
    for (size_t count = GB_SCORING_ROWS; count == GB_SCORING_ROWS;) {
        GB_TRY(next_batch(&self, &count, err));
        if (count)
            gb_runner_score(&self.runner, self.reader.layout, self.samples, metrics);
    }
    gb_put_u64(result, "rows", self.reader.rows + self.reader.weightless);
    gb_metrics_put_scores(metrics, result);
    return GB_OK;
}

/* A row that was skipped has no label, and values that are not numbers. */
static gb_status emit(const scoring *run, session *self, size_t row, const char *label,
                      gb_array values, gb_error *err)
{
    if (gb_sample_at(self->samples, self->reader.layout, row)->weight > 0)
        return run->emit(run->listener, label, values, err);
    GB_AUTO(gb_free) float *nothing = gb_alloc(values.count, sizeof *nothing);
    for (size_t i = 0; i < values.count; i++)
        nothing[i] = NAN;
    return run->emit(run->listener, label ? "" : NULL,
                     (gb_array){GB_FLOAT32, values.count, nothing}, err);
}

static void announce_classes(const scoring *run, const gb_classes *classes)
{
    const uint32_t count = gb_classes_count(classes);
    GB_AUTO(gb_free) const char **names = (const char **)gb_alloc(count, sizeof *names);
    for (uint32_t id = 0; id < count; id++)
        names[id] = gb_classes_name(classes, id);
    run->announce(run->listener, names, count);
}

static gb_status print_row(const scoring *run, session *self, size_t row, gb_error *err)
{
    const gb_encoding *encoding = &self->model.encoding;
    const gb_network *network = &self->model.network;
    if (encoding->task == GB_CLASSIFY) {
        const float *probabilities = gb_runner_probabilities(&self->runner, row);
        const uint32_t classes = gb_classes_count(encoding->classes);
        uint32_t best = 0;
        for (uint32_t i = 1; i < classes; i++)
            best = probabilities[i] > probabilities[best] ? i : best;
        return emit(run, self, row, gb_classes_name(encoding->classes, best),
                    (gb_array){GB_FLOAT32, classes, probabilities}, err);
    }
    if (encoding->task == GB_AUTOENCODE && !run->reconstruct) {
        const size_t code = gb_network_code_layer(network) + 1;
        const size_t width = network->sizes[code];
        const float *values = self->runner.batch.values[code] + row * width;
        return emit(run, self, row, NULL, (gb_array){GB_FLOAT32, width, values}, err);
    }
    const double *values = gb_runner_values(&self->runner, row);
    return emit(run, self, row, NULL, (gb_array){GB_FLOAT64, gb_network_outputs(network), values},
                err);
}

gb_status mlp_predict(const scoring *run, gb_error *err)
{
    GB_AUTO(close_session) session self = {0};
    GB_TRY(open_session(&self, run, false, err));
    if (self.model.encoding.task == GB_CLASSIFY && run->announce)
        announce_classes(run, self.model.encoding.classes);
    for (size_t count = GB_SCORING_ROWS; count == GB_SCORING_ROWS;) {
        GB_TRY(next_batch(&self, &count, err));
        for (size_t row = 0; row < count; row++)
            GB_TRY(print_row(run, &self, row, err));
    }
    return GB_OK;
}

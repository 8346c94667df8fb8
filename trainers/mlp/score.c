#include "formats/tabular/json_rows.h"
#include "trainers/mlp/reader.h"
#include "trainers/mlp/runner.h"
#include "trainers/mlp/trainer.h"
#include "trainers/predictor.h"

#include <stdlib.h>

typedef struct {
    gb_mlp mlp;
    gb_columns idx_columns; /* stand for the values of an IDX item, in rows of JSON */
} loaded_mlp;

typedef struct {
    const scoring *run;
    gb_mlp *model;
    gb_encoding encoding; /* borrows all from the model */
    gb_metrics *metrics;  /* NULL while predicting */
    gb_runner runner;
    gb_sample_reader reader;
    gb_sample *samples;
    size_t count;
} session;

static gb_status load(const char *path, void **modelp, gb_error *err)
{
    loaded_mlp *model = *modelp = gb_alloc(1, sizeof *model);
    GB_TRY(gb_mlp_load(path, &model->mlp, err));
    GB_TRY(gb_blas_load(err));
    const size_t count = model->mlp.encoding.columns.count ? 0 : model->mlp.encoding.feature_count;
    model->idx_columns = (gb_columns){gb_alloc(count + 1, sizeof(gb_column)), count, count};
    for (size_t i = 0; i < count; i++) {
        model->idx_columns.items[i] = (gb_column){gb_format("values[%zu]", i), GB_COLUMN_NUMERIC};
        model->mlp.encoding.features[i].column = i;
    }
    return GB_OK;
}

static void unload(void *loaded)
{
    loaded_mlp *model = loaded;
    gb_columns_clear(&model->idx_columns);
    gb_mlp_clear(&model->mlp);
    free(model);
}

static predictor_shape shape(const void *loaded)
{
    const loaded_mlp *model = loaded;
    const gb_encoding *encoding = &model->mlp.encoding;
    return (predictor_shape){"mlp",
                             encoding->columns.count ? &encoding->columns : &model->idx_columns,
                             encoding->task == GB_CLASSIFY};
}

static void end_session(session *self)
{
    free(self->samples);
    gb_sample_reader_close(&self->reader);
    gb_runner_clear(&self->runner);
}

static gb_status apply_flags(const scoring *run, gb_encoding *encoding, bool needs_label,
                             gb_error *err)
{
    if (run->reconstruct && encoding->task != GB_AUTOENCODE)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--reconstruct needs an auto-encoder");
    gb_columns *columns = &encoding->columns;
    if (run->label && columns->label == columns->count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--label: the model has no column of labels");
    if (run->label)
        GB_TRY(gb_columns_rename_label(columns, run->label, err));
    if (run->positive)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--positive is for click models; a network gives every class's probability");
    if (run->weight && !columns->count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--weight: the model's IDX input has no columns");
    return needs_label ? gb_columns_set_weight(columns, run->weight, err) : GB_OK;
}

static gb_status answer_so_far(void *context, gb_error *err);

static gb_status open_reader(session *self, loaded_mlp *model, gb_error *err)
{
    const scoring *run = self->run;
    if (run->rows) {
        self->encoding = model->mlp.encoding;
        self->encoding.columns = *shape(model).columns;
        return gb_sample_reader_open_rows(&self->reader, gb_json_rows_source(run->rows, false),
                                          &self->encoding, err);
    }
    const gb_row_files files = {&run->input, 1,
                                run->labels, "--labels",
                                run->format, {.context = self, run->flush ? answer_so_far : NULL},
                                run->note};
    return gb_sample_reader_open(&self->reader, &files, &model->mlp.encoding, self->metrics, err);
}

static gb_status begin_session(session *self, loaded_mlp *model, gb_error *err)
{
    self->model = &model->mlp;
    GB_TRY(gb_runner_init(&self->runner, self->model, GB_SCORING_ROWS, err));
    self->runner.batch.is_rowwise = !self->metrics;
    GB_TRY(apply_flags(self->run, &self->model->encoding, self->metrics, err));
    GB_TRY(open_reader(self, model, err));
    self->samples = gb_alloc(GB_SCORING_ROWS, gb_sample_size(self->reader.layout));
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
    const gb_encoding *encoding = &self->model->encoding;
    const gb_network *network = &self->model->network;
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

/* Adds the samples at hand to the metrics, or else emits their predictions. */
static gb_status score_batch(session *self, gb_error *err)
{
    const size_t count = self->count;
    self->count = 0;
    if (count == 0)
        return GB_OK;
    gb_runner_forward(&self->runner, self->reader.layout, self->samples, count);
    if (self->metrics)
        gb_runner_score(&self->runner, self->reader.layout, self->samples, self->metrics);
    for (size_t row = 0; row < count && !self->metrics; row++)
        GB_TRY(print_row(self->run, self, row, err));
    return GB_OK;
}

static gb_status answer_so_far(void *context, gb_error *err)
{
    session *self = context;
    GB_TRY(score_batch(self, err));
    return self->run->flush(self->run->listener, err);
}

static gb_status score(void *context, gb_error *err)
{
    session *self = context;
    const gb_sample_layout layout = self->reader.layout;
    self->count = 0;
    for (const gb_sample *sample;;) {
        GB_TRY(gb_sample_reader_next(&self->reader, &sample, err));
        if (!sample)
            return score_batch(self, err);
        memcpy(gb_sample_at(self->samples, layout, self->count++), sample, gb_sample_size(layout));
        if (self->count == GB_SCORING_ROWS)
            GB_TRY(score_batch(self, err));
    }
}

static gb_status evaluate(const scoring *run, loaded_mlp *model, gb_node result, gb_error *err)
{
    GB_AUTO(gb_metrics_destroy) gb_metrics *metrics = gb_metrics_new();
    GB_AUTO(end_session) session self = {run, .metrics = metrics};
    GB_TRY(begin_session(&self, model, err));
    GB_TRY(score(&self, err));
    gb_put_u64(result, "rows", self.reader.rows + self.reader.weightless);
    gb_metrics_put_scores(metrics, result);
    return GB_OK;
}

gb_status mlp_eval(const scoring *run, gb_node result, gb_error *err)
{
    void *model = NULL;
    gb_status status = load(run->model_path, &model, err);
    if (status == GB_OK)
        status = evaluate(run, model, result, err);
    unload(model);
    return status;
}

static gb_status open_session(void *model, const scoring *run, void **sessionp, gb_error *err)
{
    session *self = *sessionp = gb_alloc(1, sizeof *self);
    self->run = run;
    GB_TRY(begin_session(self, model, err));
    if (self->model->encoding.task == GB_CLASSIFY && run->announce)
        announce_classes(run, self->model->encoding.classes);
    return GB_OK;
}

static void close_session(void *self)
{
    end_session(self);
    free(self);
}

const predictor mlp_predictor = {load, unload, shape, open_session, score, close_session};

/* `gradbus eval`, `predict` and `serve` for logistic regression and factorization machines. */

#include "formats/tabular/json_rows.h"
#include "formats/tabular/row_values.h"
#include "trainers/click/model_file.h"
#include "trainers/click/scorer.h"
#include "trainers/click/trainer.h"
#include "trainers/predictor.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH_ROWS = 1024 };

void click_add_metrics(const gb_click_batch *batch, gb_metrics *metrics)
{
    const double scale = batch->scaling->target.scale; /* an offset would not change the errors */
    for (const gb_batch_row *row = batch->rows; row < batch->rows + batch->row_count; row++) {
        if (gb_scaling_regresses(batch->scaling))
            gb_metrics_add_values(metrics, &(double){row->logit * scale},
                                  &(double){row->target * scale}, 1, row->weight);
        else
            gb_metrics_add_binary(metrics, row->logit, row->target > 0, row->weight);
    }
}

gb_status click_find_positive(const gb_click_schema *schema, const char *named, uint32_t *positive,
                              gb_error *err)
{
    *positive = 1;
    if (named && schema->task == GB_CLICK_REGRESS)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--positive names a class, but the model regresses");
    return named ? gb_classes_positive(schema->classes, named, gb_label_match(&schema->columns),
                                       positive, err)
                 : GB_OK;
}

static gb_status emit_batch(const scoring *run, const gb_click_batch *batch, uint32_t positive,
                            gb_error *err)
{
    for (const gb_batch_row *row = batch->rows; row < batch->rows + batch->row_count; row++) {
        const double value =
            row->weight > 0 ? gb_prediction(batch->scaling, positive ? row->logit : -row->logit)
                            : NAN;
        const float probability = (float)value;
        const gb_array values = gb_scaling_regresses(batch->scaling)
                                    ? (gb_array){GB_FLOAT64, 1, &value}
                                    : (gb_array){GB_FLOAT32, 1, &probability};
        GB_TRY(run->emit(run->listener, NULL, values, err));
    }
    return GB_OK;
}

typedef struct {
    const scoring *run;
    click_scorer *scorer;
    gb_metrics *metrics;    /* NULL while predicting */
    gb_click_schema schema; /* a copy, since reading may add to it */
    uint32_t positive;
    gb_click_log *log;
    gb_click_batch batch;
    uint64_t rows;

    /* The batch's features, if they have to be fetched. */
    gb_key_set keys;
    float *fetched;
    size_t fetched_capacity;
} session;

static void end_session(session *self)
{
    gb_click_log_destroy(&self->log);
    gb_click_schema_clear(&self->schema);
    gb_click_batch_clear(&self->batch);
    gb_key_set_clear(&self->keys);
    free(self->fetched);
}

static gb_click_weights own_weights(const gb_click_model *model, gb_click_batch *batch)
{
    const size_t known = model->keys.count, dim = model->recipe.dim;
    const gb_new_keys fresh = gb_click_batch_take_keys(batch);
    for (size_t i = 0; i < fresh.count; i++) {
        const uint32_t number = gb_key_set_find(&model->keys, fresh.keys[i]);
        fresh.slots[i] = number == GB_NO_KEY ? (uint32_t)known : number;
    }
    return (gb_click_weights){{model->values[GB_WEIGHTS], model->values[GB_FACTORS]},
                              {1, dim},
                              known + 1,
                              dim,
                              model->bias};
}

static gb_status fetch_weights(session *self, gb_click_weights *weights, gb_error *err)
{
    const click_scorer *scorer = self->scorer;
    /* Emptying a set takes as long as the largest batch that it has held. */
    if (self->keys.capacity > 16 * self->batch.entry_count + 1024)
        gb_key_set_clear(&self->keys);
    gb_key_set_empty(&self->keys);
    GB_TRY(gb_click_batch_number(&self->batch, &self->keys, err));
    const size_t count = self->keys.count, dim = scorer->model.recipe.dim;
    const size_t floats = count * (1 + dim) + GB_CLICK_LANES;
    if (floats > self->fetched_capacity) {
        GB_TRY(gb_features_resize((void *)&self->fetched, floats, sizeof(float), err));
        self->fetched_capacity = floats;
    }
    memset(self->fetched, 0, floats * sizeof(float));
    *weights = (gb_click_weights){
        {self->fetched, self->fetched + count}, {1, dim}, count, dim, scorer->model.bias};
    return scorer->fetch(scorer->context, self->keys.keys, count, weights->rows, err);
}

/* Adds the rows at hand to the metrics, or else emits their predictions. */
static gb_status score_batch(session *self, gb_error *err)
{
    gb_click_batch *batch = &self->batch;
    if (batch->row_count == 0)
        return GB_OK;
    gb_click_weights weights;
    if (self->scorer->fetch)
        GB_TRY(fetch_weights(self, &weights, err));
    else
        weights = own_weights(&self->scorer->model, batch);
    gb_click_predict(batch, 0, batch->row_count, &weights);
    if (self->metrics)
        click_add_metrics(batch, self->metrics);
    else
        GB_TRY(emit_batch(self->run, batch, self->positive, err));
    return gb_click_batch_begin(batch, err);
}

static gb_status answer_so_far(void *context, gb_error *err)
{
    session *self = context;
    GB_TRY(score_batch(self, err));
    return self->run->flush(self->run->listener, err);
}

static gb_status begin_session(session *self, gb_error *err)
{
    const scoring *run = self->run;
    const gb_click_model *model = &self->scorer->model;
    if (run->labels || run->reconstruct)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--%s is for networks only",
                       run->labels ? "labels" : "reconstruct");
    self->batch.scaling = &model->scaling;
    GB_TRY(gb_click_schema_copy(&model->schema, &self->schema, err));
    GB_TRY(click_find_positive(&self->schema, run->positive, &self->positive, err));
    gb_row_source source = {&run->input,
                            1,
                            .watcher = {.context = self, run->flush ? answer_so_far : NULL},
                            .options = run->format,
                            .needs_label = self->metrics,
                            .note = run->note};
    if (run->rows)
        source = gb_json_rows_source(run->rows, self->schema.columns.count == 0);
    const gb_column_choices choices = {run->label, .weight = run->weight};
    return gb_click_log_open(source, self->metrics ? &choices : NULL, &self->schema, &self->log,
                             err);
}

static gb_status score(void *context, gb_error *err)
{
    session *self = context;
    GB_TRY(gb_click_batch_begin(&self->batch, err));
    for (gb_example example;; self->rows++) {
        GB_TRY(gb_click_log_next(self->log, &example, err));
        if (!example.keys)
            break;
        bool is_new = false;
        if (self->batch.row_count == 0 && self->scorer->renew)
            GB_TRY(self->scorer->renew(self->scorer, &is_new, err));
        if (is_new)
            GB_TRY(gb_click_log_revise(self->log, &self->scorer->model.schema, &example, err));
        GB_TRY(gb_click_batch_add(&self->batch, &example, err));
        if (gb_click_batch_is_full(&self->batch, BATCH_ROWS))
            GB_TRY(score_batch(self, err));
    }
    if (self->rows == 0 && !self->run->rows)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data%s",
                       gb_input_name_of(self->run->input),
                       gb_click_log_weightless(self->log) ? " with a weight above 0" : "");
    return score_batch(self, err);
}

static void clear_scorer(click_scorer *scorer)
{
    gb_click_model_clear(&scorer->model);
    if (scorer->release)
        scorer->release(scorer->context);
}

gb_status click_eval(const scoring *run, gb_node result, gb_error *err)
{
    GB_AUTO(clear_scorer) click_scorer scorer = {0};
    GB_AUTO(gb_metrics_destroy) gb_metrics *metrics = gb_metrics_new();
    GB_AUTO(end_session) session self = {run, &scorer, metrics};
    GB_TRY(gb_click_model_read(run->model_path, &scorer.model, err));
    GB_TRY(begin_session(&self, err));
    GB_TRY(score(&self, err));
    gb_put_u64(result, "rows", self.rows + gb_click_log_weightless(self.log));
    gb_metrics_put_scores(metrics, result);
    return GB_OK;
}

static gb_status load(const char *path, void **model, gb_error *err)
{
    click_scorer *scorer = *model = gb_alloc(1, sizeof *scorer);
    return gb_click_model_read(path, &scorer->model, err);
}

static void unload(void *scorer)
{
    clear_scorer(scorer);
    free(scorer);
}

static predictor_shape shape(const void *scorer)
{
    const gb_click_model *model = &((const click_scorer *)scorer)->model;
    return (predictor_shape){model->recipe.dim ? "fm" : "logistic", &model->schema.columns};
}

static gb_status open_session(void *scorer, const scoring *run, void **sessionp, gb_error *err)
{
    session *self = *sessionp = gb_alloc(1, sizeof *self);
    *self = (session){run, scorer};
    GB_TRY(begin_session(self, err));
    if (run->announce && self->schema.task == GB_CLICK_CLASSIFY)
        run->announce(run->listener,
                      (const char *[]){gb_classes_name(self->schema.classes, self->positive)}, 1);
    return GB_OK;
}

static void close_session(void *self)
{
    end_session(self);
    free(self);
}

const predictor click_predictor = {load, unload, shape, open_session, score, close_session};

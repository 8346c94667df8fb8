/* `gradbus eval` and `predict` for logistic regression and factorization machines. */

#include "formats/tabular/row_values.h"
#include "trainers/click/model_file.h"
#include "trainers/click/trainer.h"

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

/* Adds to the metrics, or prints if there are none. */
static gb_status score_batch(const scoring *run, const gb_click_model *model, gb_click_batch *batch,
                             uint32_t positive, gb_metrics *metrics, gb_error *err)
{
    const size_t known = model->keys.count, dim = model->recipe.dim;
    const gb_new_keys fresh = gb_click_batch_take_keys(batch);
    for (size_t i = 0; i < fresh.count; i++) {
        const uint32_t number = gb_key_set_find(&model->keys, fresh.keys[i]);
        fresh.slots[i] = number == GB_NO_KEY ? (uint32_t)known : number;
    }
    const gb_click_weights weights = {{model->values[GB_WEIGHTS], model->values[GB_FACTORS]},
                                      {1, dim},
                                      known + 1,
                                      dim,
                                      model->bias};
    gb_click_predict(batch, 0, batch->row_count, &weights);
    if (metrics)
        click_add_metrics(batch, metrics);
    else
        GB_TRY(emit_batch(run, batch, positive, err));
    return gb_click_batch_begin(batch, err);
}

static gb_status score(const scoring *run, gb_metrics *metrics, uint64_t *rows, gb_error *err)
{
    GB_AUTO(gb_click_model_clear) gb_click_model model = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    if (run->labels || run->reconstruct)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--%s is for networks only",
                       run->labels ? "labels" : "reconstruct");
    GB_TRY(gb_click_model_read(run->model_path, &model, err));
    const gb_classes *classes = model.schema.classes;
    uint32_t positive;
    GB_TRY(click_find_positive(&model.schema, run->positive, &positive, err));
    const gb_row_source source = {&run->input, 1, .options = run->format, .needs_label = metrics,
                                  .note = run->note};
    const gb_column_choices choices = {run->label, .weight = run->weight};
    GB_TRY(gb_click_log_open(source, metrics ? &choices : NULL, &model.schema, &log, err));
    if (!metrics && run->announce && model.schema.task == GB_CLICK_CLASSIFY)
        run->announce(run->listener, (const char *[]){gb_classes_name(classes, positive)}, 1);
    GB_AUTO(gb_click_batch_clear) gb_click_batch batch = {&model.scaling};
    GB_TRY(gb_click_batch_begin(&batch, err));
    for (gb_example example;; ++*rows) {
        GB_TRY(gb_click_log_next(log, &example, err));
        if (!example.keys)
            break;
        GB_TRY(gb_click_batch_add(&batch, &example, err));
        if (gb_click_batch_is_full(&batch, BATCH_ROWS))
            GB_TRY(score_batch(run, &model, &batch, positive, metrics, err));
    }
    if (*rows == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data%s", gb_input_name_of(run->input),
                       gb_click_log_weightless(log) ? " with a weight above 0" : "");
    *rows += gb_click_log_weightless(log);
    return score_batch(run, &model, &batch, positive, metrics, err);
}

gb_status click_eval(const scoring *run, gb_node result, gb_error *err)
{
    GB_AUTO(gb_metrics_destroy) gb_metrics *metrics = gb_metrics_new();
    uint64_t rows = 0;
    GB_TRY(score(run, metrics, &rows, err));
    gb_put_u64(result, "rows", rows);
    gb_metrics_put_scores(metrics, result);
    return GB_OK;
}

gb_status click_predict(const scoring *run, gb_error *err)
{
    return score(run, NULL, &(uint64_t){0}, err);
}

/* `gradbus eval` and `predict` for logistic regression and factorization machines. */

#include "trainers/click/model.h"
#include "trainers/click/trainer.h"
#include "trainers/metrics.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH_ROWS = 1024 };

/* Adds to the metrics, or prints if there are none. */
static gb_status score_batch(const scoring *run, const gb_click_model *model, gb_click_batch *batch,
                             gb_metrics *metrics, gb_error *err)
{
    gb_click_model_fill(model, batch);
    gb_click_batch_predict(batch, model->bias);
    for (const gb_batch_row *row = batch->rows; row < batch->rows + batch->row_count; row++) {
        const float probability = (float)(1 / (1 + exp(-(double)row->logit)));
        if (metrics)
            gb_metrics_add_binary(metrics, row->logit, row->positive, row->weight);
        else
            GB_TRY(run->emit(run->listener, NULL, (gb_array){GB_FLOAT32, 1, &probability}, err));
    }
    return gb_click_batch_begin(batch, err);
}

static gb_status score(const scoring *run, gb_metrics *metrics, gb_error *err)
{
    GB_AUTO(gb_click_model_clear) gb_click_model model = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    if (run->labels || run->reconstruct)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--%s is for networks only",
                       run->labels ? "labels" : "reconstruct");
    GB_TRY(gb_click_model_read(run->model_path, false, &model, err));
    const gb_row_source source = {&run->input, 1, .options = run->format, .needs_label = metrics};
    GB_TRY(gb_click_log_open(source, &(gb_column_choices){run->label}, &model.schema, &log, err));
    GB_AUTO(gb_click_batch_clear) gb_click_batch batch = {&model.scaling, model.recipe.dim};
    GB_TRY(gb_click_batch_begin(&batch, err));
    uint64_t rows = 0;
    for (gb_example example;; rows++) {
        GB_TRY(gb_click_log_next(log, &example, err));
        if (!example.keys)
            break;
        GB_TRY(gb_click_batch_add(&batch, &example, err));
        if (gb_click_batch_is_full(&batch, BATCH_ROWS))
            GB_TRY(score_batch(run, &model, &batch, metrics, err));
    }
    if (rows == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data", gb_input_name_of(run->input));
    return score_batch(run, &model, &batch, metrics, err);
}

gb_status click_eval(const scoring *run, gb_node result, gb_error *err)
{
    GB_AUTO(gb_metrics_destroy) gb_metrics *metrics = gb_metrics_new();
    GB_TRY(score(run, metrics, err));
    gb_metrics_put(metrics, result);
    return GB_OK;
}

gb_status click_predict(const scoring *run, gb_error *err)
{
    return score(run, NULL, err);
}

#include "serve/slot.h"

#include "common/base/clock.h"
#include "common/system/log.h"

served_model *model_slot_share(model_slot *slot, slot_record *record)
{
    pthread_mutex_lock(&slot->lock);
    served_model *model = slot->model ? served_model_share(slot->model) : NULL;
    if (record)
        *record = slot->record;
    pthread_mutex_unlock(&slot->lock);
    return model;
}

gb_status model_slot_check_successor(const model_slot *slot, const served_model *model,
                                     gb_error *err)
{
    const served_model *present = slot->model;
    /* A click model's table gets its head only when a job ends, or a stream has begun. */
    if (!present || !present->predictor == !model->predictor || strcmp(present->kind, "table") == 0)
        return GB_OK;
    return gb_fail(
        err, GB_UNSUPPORTED, "%s is now of the kind '%s', which has no %s; restart to serve it",
        model->settings->model, model->kind, present->predictor ? "/predict" : "/similar");
}

void model_slot_fill(model_slot *slot, served_model *model)
{
    pthread_mutex_lock(&slot->lock);
    served_model *former = slot->model;
    slot->model = served_model_share(model);
    slot->record.loads++;
    slot->record.outdated_ms = 0;
    slot->record.problem = (gb_error){0};
    pthread_mutex_unlock(&slot->lock);
    /* A young stream revises its head many times a second. */
    if (!former || !model->tables || model->tables != former->tables)
        gb_log(GB_LOG_INFO, "%s %s (%s)", former ? "switched to the new" : "loaded",
               model->settings->model, model->kind);
    served_model_release(&former);
}

void model_slot_set_outdated(model_slot *slot, bool is_outdated)
{
    pthread_mutex_lock(&slot->lock);
    if (!is_outdated || !slot->record.outdated_ms)
        slot->record.outdated_ms = is_outdated ? gb_now_ms() : 0;
    pthread_mutex_unlock(&slot->lock);
}

void model_slot_count_refusal(model_slot *slot)
{
    pthread_mutex_lock(&slot->lock);
    slot->record.refusals++;
    pthread_mutex_unlock(&slot->lock);
}

void model_slot_report(model_slot *slot, const gb_error *outcome)
{
    const gb_error *known = &slot->record.problem;
    if (outcome->code == GB_OK && known->code != GB_OK)
        gb_log(GB_LOG_INFO, "following the model again");
    else if (outcome->code != GB_OK &&
             (outcome->code != known->code || strcmp(outcome->text, known->text) != 0))
        gb_log(GB_LOG_WARNING, "%s: %s",
               slot->model ? "still serving the last good model" : "waiting for the model",
               outcome->text);
    pthread_mutex_lock(&slot->lock);
    slot->record.problem = *outcome;
    pthread_mutex_unlock(&slot->lock);
}

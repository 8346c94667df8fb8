#include "serve/model.h"

#include "formats/tabular/json_rows.h"
#include "trainers/click/scorer.h"
#include "trainers/registry.h"

#include <stdlib.h>

typedef struct {
    const predictor *kind;
    scoring run;
    json_answer answer;
    void *state;
} session;

static void close_session(void *item)
{
    session *own = item;
    if (own->state)
        own->kind->close(own->state);
    gb_json_rows_destroy(&own->run.rows);
    json_answer_clear(&own->answer);
    free(own);
}

static gb_status take_session(served_model *model, session **taken, gb_error *err)
{
    if ((*taken = idle_pool_take(&model->sessions)))
        return GB_OK;
    const serve_settings *settings = model->settings;
    session *own = gb_alloc(1, sizeof *own);
    own->kind = model->predictor;
    own->run = (scoring){.rows = gb_json_rows_new("the request", settings->max_rows),
                         .positive = settings->positive,
                         .reconstruct = settings->reconstruct,
                         .emit = json_answer_prediction,
                         .announce = json_answer_classes,
                         .listener = &own->answer};
    const gb_status status = own->kind->open(model->loaded_model, &own->run, &own->state, err);
    if (status == GB_OK)
        *taken = own;
    else
        close_session(own);
    return status;
}

served_model *served_model_new(const serve_settings *settings, const char *kind)
{
    served_model *model = gb_alloc(1, sizeof *model);
    *model = (served_model){settings, kind, time(NULL), 1, .sessions = IDLE_POOL_EMPTY};
    return model;
}

served_model *served_model_share(served_model *model)
{
    model->owners++;
    return model;
}

void served_model_release(served_model **modelp)
{
    served_model *model = GB_MOVE(*modelp);
    if (!model || --model->owners > 0)
        return;
    gb_list_clear(&model->sessions.items, close_session);
    gb_recommender_destroy(&model->recommender);
    if (model->loaded_model)
        model->predictor->unload(model->loaded_model);
    if (model->vectors)
        model->release_vectors(model->vectors);
    free(model->classes);
    free(model);
}

gb_status served_model_take_predictor(served_model *model, const predictor *kind, void *loaded,
                                      gb_error *err)
{
    model->predictor = kind;
    model->loaded_model = loaded;
    model->shape = kind->shape(loaded);
    model->kind = model->shape.kind;
    session *first = NULL;
    GB_TRY(take_session(model, &first, err));
    model->classes = first->answer.classes ? gb_strdup(first->answer.classes) : NULL;
    idle_pool_put(&model->sessions, first);
    return GB_OK;
}

static gb_status read_predictor(served_model *model, const predictor *kind, gb_error *err)
{
    const char *path = model->settings->model;
    model->predictor = kind;
    GB_TRY(kind->load(path, &model->loaded_model, err));
    GB_TRY(served_model_take_predictor(model, kind, model->loaded_model, err));
    if (kind != trainer_named("fm")->predictor || model->shape.columns->count == 0)
        return GB_OK;
    const click_scorer *scorer = model->loaded_model;
    return gb_recommender_open(path, &scorer->model, &model->recommender, err);
}

static gb_status find_in_set(const served_model *model, const char *word, size_t top,
                             gb_neighbours *found, gb_error *err)
{
    return gb_neighbours_in_set(model->vectors, "the model", word, top, found, err);
}

static void release_set(void *set)
{
    gb_vector_set_destroy(&(gb_vector_set *){set});
}

static gb_status read_vectors(served_model *model, gb_error *err)
{
    const serve_settings *settings = model->settings;
    if (settings->positive || settings->reconstruct)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--%s is not for vectors, which %s holds",
                       settings->positive ? "positive" : "reconstruct", settings->model);
    gb_vector_set *set = NULL;
    GB_TRY(gb_vector_set_read(settings->model, &set, err));
    model->find_similar = find_in_set;
    model->release_vectors = release_set;
    model->vectors = set;
    model->some_word = gb_vector_set_first_word(set);
    return GB_OK;
}

gb_status served_model_read(const serve_settings *settings, served_model **model, gb_error *err)
{
    const trainer *kind;
    GB_TRY(trainer_of_model(settings->model, &kind, err));
    GB_AUTO(served_model_release) served_model *fresh = served_model_new(settings, "vectors");
    GB_TRY(kind->predictor ? read_predictor(fresh, kind->predictor, err)
                           : read_vectors(fresh, err));
    *model = GB_MOVE(fresh);
    return GB_OK;
}

bool served_model_recommends(const served_model *model)
{
    for (size_t i = 0; (model->recommender || model->tables) && i < model->shape.columns->count;
         i++)
        if (model->shape.columns->items[i].role & GB_COLUMN_CATEGORICAL)
            return true;
    return false;
}

static gb_status predict(session *own, gb_view document, answer_note *note, gb_error *err)
{
    GB_TRY(gb_json_rows_start(own->run.rows, document, err));
    GB_TRY(own->kind->predict(own->state, err));
    json_answer_end_predictions(&own->answer);
    const char *stray = gb_json_rows_stray_key(own->run.rows);
    if (stray)
        snprintf(note->text, sizeof note->text,
                 "The key '%.60s' is no column of the model, and a row that has it lacks a feature",
                 stray);
    return GB_OK;
}

gb_status served_model_predict(served_model *model, gb_view document, FILE *out, answer_note *note,
                               gb_error *err)
{
    session *own = NULL;
    GB_TRY(take_session(model, &own, err));
    own->answer.out = out;
    own->answer.items = 0;
    const gb_status status = predict(own, document, note, err);
    if (gb_json_rows_is_cluttered(own->run.rows))
        close_session(own);
    else
        idle_pool_put(&model->sessions, own);
    return status;
}

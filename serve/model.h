/* One version of the model that is served. Requests share it, and the last to let go frees it. */
#pragma once

#include "serve/json_answer.h"
#include "serve/pool.h"
#include "serve/settings.h"
#include "trainers/predictor.h"

#include <time.h>

typedef struct served_model {
    const serve_settings *settings;
    const char *kind;
    time_t loaded;
    atomic_size_t owners;

    /* It has either a predictor or `find_similar`. */
    const predictor *predictor;
    void *loaded_model;
    predictor_shape shape;
    char *classes; /* as a JSON list, or NULL */
    idle_pool sessions;
    gb_recommender *recommender; /* optional */
    struct live_tables *tables;  /* optional, and held by `loaded_model` */

    gb_status (*find_similar)(const struct served_model *model, const char *word, size_t top,
                              gb_neighbours *found, gb_error *err);
    void (*release_vectors)(void *vectors);
    void *vectors;
    const char *some_word; /* optional */
} served_model;

served_model *served_model_new(const serve_settings *settings, const char *kind);
served_model *served_model_share(served_model *model);
void served_model_release(served_model **modelp);

/* Takes `loaded`, and fails if the settings don't suit it. */
gb_status served_model_take_predictor(served_model *model, const predictor *kind, void *loaded,
                                      gb_error *err);

/* Reads the file that the settings name, and keeps nothing of it open. */
gb_status served_model_read(const serve_settings *settings, served_model **model, gb_error *err);

bool served_model_recommends(const served_model *model);

/* What a command would say on stderr beside its answer. */
typedef struct {
    char text[256];
} answer_note;

/* `document` is as gb_json_rows_start takes it. */
gb_status served_model_predict(served_model *model, gb_view document, FILE *out, answer_note *note,
                               gb_error *err);

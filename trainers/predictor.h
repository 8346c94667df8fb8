/* How a kind of model predicts, for `predict` and `serve` alike. */
#pragma once

#include "formats/tabular/schema.h"
#include "trainers/trainer.h"

/* What a model takes and gives. It lasts as long as the model. */
typedef struct {
    const char *kind;          /* as `train` calls it */
    const gb_columns *columns; /* of the rows in a `scoring`; none if they are sparse */
    bool gives_labels;
} predictor_shape;

/* Any number of threads may share a model, if each has a session of its own. */
typedef struct predictor {
    /* A model that is set must be unloaded, also after an error. */
    gb_status (*load)(const char *path, void **model, gb_error *err);
    void (*unload)(void *model);
    predictor_shape (*shape)(const void *model);

    /* Opens the input, and announces the classes. `run` must outlast the session. A session that is
     * set must be closed, also after an error. */
    gb_status (*open)(void *model, const scoring *run, void **session, gb_error *err);
    /* Emits a prediction for each row, up to their end. With the `rows` of a `scoring`, call it
     * once for each document. */
    gb_status (*predict)(void *session, gb_error *err);
    void (*close)(void *session);
} predictor;

/* Opens a session, predicts and closes it. */
gb_status predictor_run(const predictor *kind, void *model, const scoring *run, gb_error *err);

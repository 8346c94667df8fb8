/* The model that requests get, and how it stands with its file or cluster. For any thread. */
#pragma once

#include "serve/model.h"

typedef struct {
    uint64_t loads, refusals;
    int64_t outdated_ms; /* since when it is known not to be the latest, or 0 */
    gb_error problem;    /* with following it */
} slot_record;

/* Start it with MODEL_SLOT_EMPTY. */
typedef struct {
    pthread_mutex_t lock;
    served_model *model;
    slot_record record;
} model_slot;

#define MODEL_SLOT_EMPTY ((model_slot){PTHREAD_MUTEX_INITIALIZER})

/* The caller releases it. NULL before the first. `record` may be NULL. */
served_model *model_slot_share(model_slot *slot, slot_record *record);

/* The others are for the one thread that follows the model. */

/* Fails if clients that the present model answers would get only errors from this one. */
gb_status model_slot_check_successor(const model_slot *slot, const served_model *model,
                                     gb_error *err);
/* Shares the model. */
void model_slot_fill(model_slot *slot, served_model *model);
void model_slot_set_outdated(model_slot *slot, bool is_outdated);
void model_slot_count_refusal(model_slot *slot);
/* Logs the problem if it is new, or else that it is over. */
void model_slot_report(model_slot *slot, const gb_error *outcome);

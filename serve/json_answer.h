/* The JSON that `predict`, `recommend` and `similar` print, and that `serve` answers with. It is
 * written item by item, since there may be more of them than a message can hold. */
#pragma once

#include "trainers/click/recommend.h"
#include "trainers/embedding/neighbours.h"

#include <stdio.h>

/* Start with `out`, and else zeros. It is the listener of the functions below. */
typedef struct {
    FILE *out;
    char *classes; /* as a JSON list, or NULL */
    uint64_t items;
} json_answer;

void json_answer_clear(json_answer *answer);

/* The `announce` and the `emit` of a `scoring`. */
void json_answer_classes(void *answer, const char *const *classes, size_t count);
gb_status json_answer_prediction(void *listener, const char *label, gb_array values, gb_error *err);
void json_answer_end_predictions(const json_answer *answer);

/* The `emit` of a gb_recommending. */
gb_status json_answer_recommendation(void *listener, const gb_recommendation *found, gb_error *err);
void json_answer_end_recommendations(const json_answer *answer);

void json_answer_neighbours(FILE *out, const char *word, gb_neighbours found);

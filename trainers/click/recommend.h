/* `gradbus recommend`: the values of one column that a model scores highest, beside given values of
 * others. */
#pragma once

#include "formats/tabular/read_options.h"
#include "trainers/click/value_list.h"

/* For one query. It lasts as long as the call that takes it. */
typedef struct {
    gb_strings query; /* its cells, in the order of the model's columns */
    const gb_value_list *values;
    const uint32_t *numbers; /* in that list, the best first */
    gb_array scores;         /* as `predict` gives them */
} gb_recommendation;

typedef struct {
    const char *model_path, *column;
    gb_strings given;    /* the one query, as NAME=VALUE */
    const char *queries; /* or else a table of them */
    uint64_t top;
    bool include_seen;
    /* Each may be NULL. The first two are tables. */
    const char *candidates, *seen, *seen_by, *positive;
    gb_read_options format;

    gb_status (*emit)(void *listener, const gb_recommendation *found, gb_error *err);
    void *listener;
    void (*note)(void *unused, const char *text);
} gb_recommending;

gb_status gb_recommend(const gb_recommending *run, gb_error *err);

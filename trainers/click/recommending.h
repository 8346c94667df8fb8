/* What a run of recommend.h is asked, and what it gives back. */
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

/* A file, or else JSON Lines in memory. With neither, it was not given. */
typedef struct {
    const char *path;
    gb_source *lines;
} gb_recommend_table;

typedef struct {
    const char *model_path, *column;
    gb_strings given;           /* the one query, as NAME=VALUE */
    gb_recommend_table queries; /* or else a table of them */
    uint64_t top;
    bool include_seen;
    /* Each is optional. */
    gb_recommend_table candidates, seen;
    const char *seen_by, *positive;
    gb_read_options format;
    unsigned threads; /* 0 for all cores */

    gb_status (*emit)(void *listener, const gb_recommendation *found, gb_error *err);
    void *listener;
    void (*note)(void *listener, const char *text);
} gb_recommending;

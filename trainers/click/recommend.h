/* `gradbus recommend`: the values of one column that a model scores highest, beside given values of
 * others. */
#pragma once

#include "formats/tabular/read_options.h"
#include "trainers/click/scorer.h"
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

gb_status gb_recommend_from_file(const gb_recommending *run, gb_error *err);

/* With a model of a table whose features are fetched. It remembers nothing, so the run must have
 * `queries` and `candidates`, as lines. */
gb_status gb_recommend_fetched(const click_scorer *scorer, const gb_recommending *run,
                               gb_error *err);

/* For many runs, on any threads. It keeps the candidates of the last few kinds of query. */
typedef struct gb_recommender gb_recommender;

/* `model` was read from `path`, and must outlast the result, which has no more need of the file. */
gb_status gb_recommender_open(const char *path, const gb_click_model *model,
                              gb_recommender **recommender, gb_error *err);
void gb_recommender_destroy(gb_recommender **recommenderp);
/* Whether it knows the values of a column, and so needs no `candidates` for it. */
bool gb_recommender_remembers(const gb_recommender *recommender, size_t column);
gb_status gb_recommend(gb_recommender *recommender, const gb_recommending *run, gb_error *err);

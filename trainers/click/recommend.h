/* `gradbus recommend`: the values of one column that a model scores highest, beside given values of
 * others. */
#pragma once

#include "trainers/click/recommending.h"
#include "trainers/click/scorer.h"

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

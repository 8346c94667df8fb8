/* A merged model: dense weights that workers' updates are averaged into, and the test of
 * convergence on the errors that come with them. */
#pragma once

#include "protocol/message.h"

typedef struct merged_model merged_model;

/* From the fields of a `create_model` request. */
gb_status model_new(gb_node request, merged_model **model, gb_error *err);
void model_destroy(merged_model **modelp);

/* Whether two models have the same type, sizes and rules. */
bool model_matches(const merged_model *a, const merged_model *b);

/* Checks a `merge` request and, unless the model has converged, applies it. `workers` overrides the
 * model's own number if it is not 0. */
gb_status model_merge(merged_model *model, gb_node request, uint64_t workers, gb_error *err);

bool model_has_converged(const merged_model *model);

/* The type, sizes and rules. */
void model_describe(const merged_model *model, gb_node map);
/* merges, last_error, window_mean, converged and reason. */
void model_report(const merged_model *model, gb_node map);
/* Copies of the weights and the momentum. */
void model_put_values(const merged_model *model, gb_node map);

gb_msg *model_save(const merged_model *model);
gb_status model_load(gb_node saved, merged_model **model, gb_error *err);

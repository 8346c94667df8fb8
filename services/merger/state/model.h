/* A merged model: dense weights that workers' updates are averaged into, and the test of
 * convergence on the errors that come with them. */
#pragma once

#include "services/merger/state/weights.h"

typedef enum { MODE_ASYNC, MODE_BOUNDED, MODE_SYNC } merge_mode;

typedef struct {
    merge_mode mode;
    uint64_t workers;
    uint64_t staleness;                                     /* 0 unless the mode is bounded */
    double expiry;                                          /* seconds; for a model without a job */
    uint64_t window, patience, merge_limit, valid_patience; /* 0 is none */
    double outer_momentum;                                  /* see weights_merge */
    bool keep_best, score_start;                            /* see best.h */
} model_rules;

/* Means or validation errors, as they come. */
typedef struct {
    double last, best;
    uint64_t count, worse; /* `worse` than the best, in a row */
} error_trend;

enum { MODEL_COPIES = 2 };

/* Where a job keeps the model of its best validation. */
typedef struct {
    uint64_t copy;  /* from 1; 0 until there is a best */
    uint64_t step;  /* the pushes that its tables had taken */
    char *claimant; /* the worker that may fill the other copy, or NULL */
    bool is_start;  /* it is the model that the job began with */
} best_model;

typedef struct {
    model_rules rules;
    weight_set *values;
    uint64_t merges;
    double error, window_sum;
    error_trend windows, validations;
    gb_msg *metrics, *best_metrics; /* of the last validation, and of the best */
    best_model best;
} merged_model;

/* From the fields of a `create_model` request. */
gb_status model_new(gb_node request, merged_model **model, gb_error *err);
void model_destroy(merged_model **modelp);

/* The memory that its values take, at most. */
size_t model_bytes(const merged_model *model);
/* The same, for the model that model_new or model_load would make. */
gb_status model_measure(gb_node request, size_t *bytes, gb_error *err);

/* Whether two models have the same type, sizes and rules. */
bool model_matches(const merged_model *a, const merged_model *b);

void model_count_merge(merged_model *model, double error);
/* Whether it is the best so far. */
bool model_count_validation(merged_model *model, double error, gb_node metrics);

/* Why the model has converged, or NULL if it hasn't. */
const char *model_convergence(const merged_model *model);

/* The type, sizes and rules. */
void model_describe(const merged_model *model, gb_node map);
/* merges, last_error, window_mean, validation, converged and reason. */
void model_report(const merged_model *model, gb_node map);

gb_msg *model_save(const merged_model *model);
gb_status model_load(gb_node saved, merged_model **model, gb_error *err);

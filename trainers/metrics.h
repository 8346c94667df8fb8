/* How well predictions match labels. */
#pragma once

#include "protocol/message.h"

/* Whether the losses of some rows, or groups of rows, are lower than their `others` by more than
 * chance would make them. */
bool gb_is_clearly_lower(const double *losses, const double *others, size_t count);

typedef struct gb_metrics gb_metrics;

gb_metrics *gb_metrics_new(void);
void gb_metrics_destroy(gb_metrics **metricsp);

/* Each adds one row, which counts `weight` times. Use only one of the three on the same metrics. */

/* For accuracy, logloss and auc. The last is exact, and so takes 4 bytes a row, or 8 once
 * a weight is not 1. */
void gb_metrics_add_binary(gb_metrics *metrics, double logit, bool positive, double weight);
/* For accuracy and logloss. A label of `classes` or more is one that the model doesn't know. */
void gb_metrics_add_class(gb_metrics *metrics, const float *probabilities, size_t classes,
                          size_t label, double weight);
/* For rmse. Targets that are NaN are left out. */
void gb_metrics_add_values(gb_metrics *metrics, const double *predicted, const double *targets,
                           size_t count, double weight);

/* Puts each metric that the rows define: there is no auc unless both labels occur. */
void gb_metrics_put_scores(gb_metrics *metrics, gb_node map);

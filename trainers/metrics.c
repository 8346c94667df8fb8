#include "trainers/metrics.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    float *items;           /* each row's score, and if they are `weighted` its weight */
    size_t count, capacity; /* in rows */
    bool weighted;
} scores;

/* The numbers are sums over weights. */
struct gb_metrics {
    double classified, correct, log_loss;
    scores by_label[2];
    double values, squared_error;
};

gb_metrics *gb_metrics_new(void)
{
    return gb_alloc(1, sizeof(gb_metrics));
}

void gb_metrics_destroy(gb_metrics **metricsp)
{
    for (size_t label = 0; *metricsp && label < 2; label++)
        free((*metricsp)->by_label[label].items);
    gb_free(metricsp);
}

static void add_verdict(gb_metrics *metrics, bool correct, double probability, double weight)
{
    metrics->classified += weight;
    metrics->correct += correct ? weight : 0;
    /* As in scikit-learn, so that one confident mistake doesn't make the mean infinite. */
    metrics->log_loss -= weight * log(fmax(probability, DBL_EPSILON));
}

static void add_score(scores *list, float score, float weight)
{
    if (weight != 1 && !list->weighted) {
        list->weighted = true;
        list->items = gb_resize(list->items, 2 * list->capacity + 1, sizeof *list->items);
        for (size_t i = list->count; i-- > 0;) {
            list->items[2 * i + 1] = 1;
            list->items[2 * i] = list->items[i];
        }
    }
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 1024;
        list->items = gb_resize(list->items, list->capacity << list->weighted, sizeof *list->items);
    }
    float *item = list->items + (list->count++ << list->weighted);
    item[0] = score;
    if (list->weighted)
        item[1] = weight;
}

static float score_at(scores list, size_t row)
{
    return list.items[row << list.weighted];
}

static double weight_at(scores list, size_t row)
{
    return list.weighted ? list.items[2 * row + 1] : 1;
}

void gb_metrics_add_binary(gb_metrics *metrics, double logit, bool positive, double weight)
{
    add_verdict(metrics, (logit > 0) == positive, 1 / (1 + exp(positive ? -logit : logit)), weight);
    if ((float)weight > 0)
        add_score(&metrics->by_label[positive], (float)logit, (float)weight);
}

void gb_metrics_add_class(gb_metrics *metrics, const float *probabilities, size_t classes,
                          size_t label, double weight)
{
    size_t best = 0;
    for (size_t i = 1; i < classes; i++)
        best = probabilities[i] > probabilities[best] ? i : best;
    add_verdict(metrics, best == label, label < classes ? probabilities[label] : 0, weight);
}

void gb_metrics_add_values(gb_metrics *metrics, const double *predicted, const double *targets,
                           size_t count, double weight)
{
    for (size_t i = 0; i < count; i++) {
        if (isnan(targets[i]))
            continue;
        metrics->values += weight;
        metrics->squared_error +=
            weight * (predicted[i] - targets[i]) * (predicted[i] - targets[i]);
    }
}

static int compare_scores(const void *first, const void *second)
{
    const float a = *(const float *)first;
    const float b = *(const float *)second;
    return (a > b) - (a < b);
}

/* The share of (positive, negative) pairs that are in the right order. A tie counts half. */
static double area_under_curve(scores negatives, scores positives)
{
    qsort(negatives.items, negatives.count, sizeof(float) << negatives.weighted, compare_scores);
    qsort(positives.items, positives.count, sizeof(float) << positives.weighted, compare_scores);
    double pairs = 0, below = 0, not_above = 0, positive = 0, negative = 0;
    for (size_t i = 0, low = 0, high = 0; i < positives.count; i++) {
        while (low < negatives.count && score_at(negatives, low) < score_at(positives, i))
            below += weight_at(negatives, low++);
        while (high < negatives.count && score_at(negatives, high) <= score_at(positives, i))
            not_above += weight_at(negatives, high++);
        pairs += weight_at(positives, i) * (below + not_above) / 2;
        positive += weight_at(positives, i);
    }
    for (size_t i = 0; i < negatives.count; i++)
        negative += weight_at(negatives, i);
    return pairs / negative / positive;
}

void gb_metrics_put_scores(gb_metrics *metrics, gb_node map)
{
    if (metrics->classified > 0) {
        gb_put_f64(map, "accuracy", metrics->correct / metrics->classified);
        gb_put_f64(map, "logloss", metrics->log_loss / metrics->classified);
    }
    if (metrics->by_label[0].count && metrics->by_label[1].count)
        gb_put_f64(map, "auc", area_under_curve(metrics->by_label[0], metrics->by_label[1]));
    if (metrics->values > 0)
        gb_put_f64(map, "rmse", sqrt(metrics->squared_error / metrics->values));
}

bool gb_is_clearly_lower(const double *losses, const double *others, size_t count)
{
    enum { STANDARD_ERRORS = 3 };
    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        sum += others[i] - losses[i];
        squares += (others[i] - losses[i]) * (others[i] - losses[i]);
    }
    return count > 1 && sum > STANDARD_ERRORS * sqrt(fmax(squares - sum * sum / (double)count, 0));
}

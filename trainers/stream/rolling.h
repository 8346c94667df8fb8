/* The scores of a stream's predictions, over all its rows and over the recent ones, in a fixed
 * amount of memory. */
#pragma once

#include "protocol/message.h"
#include "trainers/click/batch.h"

enum { ROLLING_BINS = 4096, ROLLING_RECENT_ROWS = 50000 };

typedef struct {
    uint64_t rows;
    double weight, loss;
    double bins[2][ROLLING_BINS]; /* the weight of each class, by the logit */
} rolling_sums;

/* All zeros has seen no row. */
typedef struct {
    rolling_sums earlier, last, present; /* the last two are the recent rows */
    bool regresses;
} rolling_scores;

/* For a batch that has been predicted. */
void rolling_add(rolling_scores *scores, const gb_click_batch *batch);

uint64_t rolling_rows(const rolling_scores *scores);
/* Puts `logloss` and `auc`, or `rmse`, and the same with `recent_` before them, as far as the rows
 * define them. Returns the recent loss, or NaN. */
double rolling_put(const rolling_scores *scores, gb_node map);

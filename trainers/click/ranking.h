/* Finds a query's best candidates. A row's output splits into what each half gives alone, and the
 * dot product of the halves' summed factors, so a candidate costs `dim` multiplications. */
#pragma once

#include "trainers/click/model.h"

/* A half is 1 + dim floats: its own part of the output, and then its sums. This adds a feature. */
void gb_half_add(float *half, const gb_click_model *model, uint64_t key, float value);

/* All zeros, but for `dim`, has no candidates. */
typedef struct {
    size_t dim, count;
    float *blocks;
    size_t capacity; /* in blocks */
} gb_ranking;

void gb_ranking_clear(gb_ranking *ranking);
/* Candidates are numbered from 0. */
gb_status gb_ranking_add(gb_ranking *ranking, const float *half, gb_error *err);

typedef struct {
    uint32_t candidate;
    float output; /* without the bias */
} gb_ranked;

/* Fills `best` with up to `top` candidates, and returns how many. The highest output × `sign` comes
 * first, and of equal ones the first candidate. Any thread may call it. */
size_t gb_ranking_best(const gb_ranking *ranking, const float *query, float sign,
                       const bool *is_left_out, size_t top, gb_ranked *best);

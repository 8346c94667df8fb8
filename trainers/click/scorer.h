/* A click model as click_predictor takes it, wherever its features are. */
#pragma once

#include "trainers/click/model.h"

typedef struct click_scorer {
    gb_click_model model;
    /* Optional, if the features are not in `model`. Gives each part's values of keys that differ,
     * and leaves the zeros that `values` has for absent ones. Any thread may call it. */
    gb_status (*fetch)(void *context, const uint64_t *keys, size_t count, float *const *values,
                       gb_error *err);
    /* Optional, for a scorer with one session. Comes before each batch, and may bring `model` up to
     * date, as far as gb_click_log_revise allows. */
    gb_status (*renew)(struct click_scorer *scorer, bool *is_new, gb_error *err);
    void (*release)(void *context); /* optional */
    void *context;
} click_scorer;

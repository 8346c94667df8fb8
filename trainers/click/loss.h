/* What a click model minimises: the log loss. */
#pragma once

#include <math.h>

/* With its first two derivatives by the logit. */
typedef struct {
    float value, slope, curvature;
} gb_click_loss;

static inline gb_click_loss gb_click_loss_at(float logit, float target)
{
    const float odds = expf(-fabsf(logit)), likelier = 1 / (1 + odds);
    const float probability = logit > 0 ? likelier : odds * likelier;
    return (gb_click_loss){(logit > 0 ? logit * (1 - target) : -logit * target) - logf(likelier),
                           probability - target, odds * likelier * likelier};
}

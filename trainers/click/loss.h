/* What a click model minimises: the log loss, or in a regression the squared error. */
#pragma once

#include <math.h>
#include <stdbool.h>

/* With its first two derivatives by the logit. */
typedef struct {
    float value, slope, curvature;
} gb_click_loss;

/* A regression's targets are scaled to this deviation, and its loss is divided by the square of it.
 * Slopes and curvature are then those of the log loss at even odds, so the same rates suit both. */
enum { GB_TARGET_DEVIATION = 2 };

static inline gb_click_loss gb_click_loss_at(bool regresses, float logit, float target)
{
    if (regresses) {
        const float curvature = 1.0F / (GB_TARGET_DEVIATION * GB_TARGET_DEVIATION);
        const float slope = curvature * (logit - target);
        return (gb_click_loss){slope * (logit - target) / 2, slope, curvature};
    }
    const float odds = expf(-fabsf(logit)), likelier = 1 / (1 + odds);
    const float probability = logit > 0 ? likelier : odds * likelier;
    return (gb_click_loss){(logit > 0 ? logit * (1 - target) : -logit * target) - logf(likelier),
                           probability - target, odds * likelier * likelier};
}

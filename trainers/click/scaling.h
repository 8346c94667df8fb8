/* Brings numeric features to a size near 1. docs/reference/features.md has the rules. */
#pragma once

#include "formats/tabular/example.h"
#include "trainers/click/key_set.h"
#include "trainers/scaler.h"

enum { GB_SCALED_LIMIT = 6 };

typedef struct {
    float centre, factor;
} gb_scale;

/* A regression predicts its output × `scale` + `offset`. A classifier has zeros. */
typedef struct {
    double offset, scale;
} gb_target_scale;

/* All zeros scales nothing. */
typedef struct {
    gb_key_set keys;
    gb_scale *scales; /* by the keys' numbers */
    /* Where a feature that a row leaves out is 0: the keys for which 0 scales to something else. */
    gb_key_set centred;
    /* The few keys that need more than two floats have a scaler, and the first numbers. */
    gb_scaler *scalers;
    size_t scaler_count;
    bool absent_is_zero; /* the rows are sparse; set it before adding keys */
    gb_target_scale target;
} gb_scaling;

static inline bool gb_scaling_regresses(const gb_scaling *scaling)
{
    return scaling->target.scale > 0;
}

/* What the model's output is compared with. */
static inline float gb_scaled_target(const gb_scaling *scaling, const gb_example *example)
{
    const gb_target_scale target = scaling->target;
    return target.scale > 0 ? (float)((example->target - target.offset) / target.scale)
                            : (float)example->label;
}

/* The value of a regression, or the probability of the positive class. */
static inline double gb_prediction(const gb_scaling *scaling, double output)
{
    const gb_target_scale target = scaling->target;
    return target.scale > 0 ? output * target.scale + target.offset : 1 / (1 + exp(-output));
}

void gb_scaling_clear(gb_scaling *scaling);

/* A key that it has already keeps its scale. */
gb_status gb_scaling_add(gb_scaling *scaling, uint64_t key, gb_scale scale, gb_error *err);
/* The same, with a scale in its place if that does as well. It may renumber the keys. */
gb_status gb_scaling_add_scaler(gb_scaling *scaling, uint64_t key, gb_scaler scaler, gb_error *err);

/* `number` is the key's in the scaling. */
static inline float gb_scaled(const gb_scaling *scaling, uint32_t number, double value)
{
    if (number < scaling->scaler_count)
        return (float)gb_scaler_apply(&scaling->scalers[number], value);
    const gb_scale scale = scaling->scales[number];
    const float limit = GB_SCALED_LIMIT, scaled = ((float)value - scale.centre) * scale.factor;
    return scaled < -limit ? -limit : scaled > limit ? limit : scaled;
}

/* Whether a row that lists this value also has the feature gb_missing_key, with the value 1. Where
 * the sentinel is the 0 that rows leave out, that feature marks the other rows instead. */
static inline bool gb_scaling_marks(const gb_scaling *scaling, uint32_t number, double value)
{
    if (number >= scaling->scaler_count)
        return false;
    const gb_scaler *scaler = &scaling->scalers[number];
    return gb_scaler_is_sentinel(scaler, value) !=
           (scaling->absent_is_zero && gb_scaler_is_sentinel(scaler, 0));
}

/* The key of an empty cell in the column that has this key. */
uint64_t gb_missing_key(uint64_t key);

/* As the field "scalers" of a model's settings. Read them before adding the scales. */
void gb_scaling_write_scalers(const gb_scaling *scaling, gb_node map);
gb_status gb_scaling_read_scalers(gb_node map, gb_scaling *scaling, gb_error *err);

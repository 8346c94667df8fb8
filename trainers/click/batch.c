#include "trainers/click/batch.h"

#include "common/system/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BIAS_SLOT, FIRST_CENTRED_SLOT, MOST_FLOATS = 1 << 20 };

void gb_click_batch_clear(gb_click_batch *batch)
{
    gb_key_set_clear(&batch->keys);
    for (int part = 0; part < GB_CLICK_PARTS; part++) {
        free(batch->values[part]);
        free(batch->gradients[part]);
    }
    free(batch->rows);
    free(batch->entries);
    free(batch->scales);
    free(batch->decays);
    free(batch->sums);
    *batch = (gb_click_batch){batch->scaling, batch->dim};
}

static gb_status reserve(gb_click_batch *batch, size_t entries, gb_error *err)
{
    if (batch->keys.count + entries >= batch->keys.capacity) {
        GB_TRY(gb_key_set_grow(&batch->keys, entries, err));
        const size_t keys = batch->keys.capacity;
        for (int part = 0; part < GB_CLICK_PARTS; part++) {
            const size_t bytes = (part == GB_WEIGHTS ? 1 : batch->dim) * sizeof(float);
            GB_TRY(gb_features_resize((void *)&batch->values[part], keys, bytes, err));
            GB_TRY(gb_features_resize((void *)&batch->gradients[part], keys, bytes, err));
        }
        GB_TRY(gb_features_resize((void *)&batch->scales, keys, sizeof *batch->scales, err));
        GB_TRY(gb_features_resize((void *)&batch->decays, keys, sizeof *batch->decays, err));
    }
    if (batch->entry_count + entries >= batch->entry_capacity) {
        batch->entry_capacity = 2 * (batch->entry_count + entries) + 1;
        GB_TRY(gb_features_resize((void *)&batch->entries, batch->entry_capacity,
                                  sizeof *batch->entries, err));
    }
    if (batch->row_count == batch->row_capacity) {
        batch->row_capacity = 2 * batch->row_count + 1;
        batch->rows = gb_resize(batch->rows, batch->row_capacity, sizeof *batch->rows);
        batch->sums = gb_resize(batch->sums, batch->row_capacity * batch->dim + 1, sizeof(float));
    }
    return GB_OK;
}

static uint32_t add_scaled_key(gb_click_batch *batch, uint64_t key)
{
    const size_t known = batch->keys.count;
    const uint32_t slot = gb_key_set_add(&batch->keys, key);
    if (slot == known)
        batch->scales[slot] = gb_key_set_find(&batch->scaling->keys, key);
    return slot;
}

gb_status gb_click_batch_begin(gb_click_batch *batch, gb_error *err)
{
    const gb_key_set *centred = &batch->scaling->centred;
    gb_key_set_empty(&batch->keys);
    batch->row_count = batch->entry_count = 0;
    batch->weight = 0;
    GB_TRY(reserve(batch, FIRST_CENTRED_SLOT + centred->count, err));
    add_scaled_key(batch, GB_BIAS_KEY);
    for (size_t i = 0; i < centred->count; i++)
        add_scaled_key(batch, centred->keys[i]);
    return GB_OK;
}

/* Returns the end of the row's entries, which start with one for each centred key. */
static gb_batch_entry *add_scaled(gb_click_batch *batch, const gb_example *example,
                                  gb_batch_entry *first)
{
    const gb_scaling *scaling = batch->scaling;
    const size_t centred = scaling->centred.count;
    gb_batch_entry *end = first;
    for (uint32_t slot = FIRST_CENTRED_SLOT; slot < FIRST_CENTRED_SLOT + centred; slot++)
        *end++ = (gb_batch_entry){slot, gb_scaled(scaling, batch->scales[slot], 0)};
    for (size_t i = 0; i < example->count; i++) {
        const uint32_t slot = add_scaled_key(batch, example->keys[i]);
        const double raw = i < example->valued ? example->values[i] : 1;
        const uint32_t number = batch->scales[slot];
        const float value = number == GB_NO_KEY ? (float)raw : gb_scaled(scaling, number, raw);
        const uint32_t place = slot - FIRST_CENTRED_SLOT;
        *(place < centred ? first + place : end++) = (gb_batch_entry){slot, value};
        if (gb_scaling_marks(scaling, number, raw))
            *end++ = (gb_batch_entry){add_scaled_key(batch, gb_missing_key(example->keys[i])), 1};
    }
    return end;
}

gb_status gb_click_batch_add(gb_click_batch *batch, const gb_example *example, gb_error *err)
{
    const size_t marks = GB_MIN(batch->scaling->scaler_count, example->count);
    GB_TRY(reserve(batch, example->count + batch->scaling->centred.count + marks, err));
    gb_batch_entry *end = batch->entries + batch->entry_count;
    if (batch->scaling->keys.count > 0) {
        end = add_scaled(batch, example, end);
    } else {
        gb_key_set keys = batch->keys; /* a copy stays in registers */
        for (size_t i = 0; i < example->count; i++) {
            *end++ = (gb_batch_entry){gb_key_set_add(&keys, example->keys[i]),
                                      i < example->valued ? (float)example->values[i] : 1};
        }
        batch->keys = keys;
    }
    batch->entry_count = (size_t)(end - batch->entries);
    batch->rows[batch->row_count++] = (gb_batch_row){
        batch->entry_count, .weight = (float)example->weight, .positive = example->label};
    batch->weight += example->weight;
    return GB_OK;
}

bool gb_click_batch_is_full(const gb_click_batch *batch, size_t rows)
{
    return batch->row_count >= rows || batch->entry_count * (1 + batch->dim) >= MOST_FLOATS;
}

/* Each entry meets the sum of those before it, which covers every pair once. */
GB_INLINE void add_interactions(gb_click_batch *batch)
{
    const size_t dim = batch->dim;
    for (size_t r = 0, i = 0; r < batch->row_count; r++) {
        float *restrict sums = memset(batch->sums + r * dim, 0, dim * sizeof(float));
        float pairs[8] = {0};
        const size_t first = i, end = batch->rows[r].end;
        size_t k = 0;
        for (; k + 8 <= dim; k += 8) {
            float own[8] = {0};
            for (i = first; i < end; i++) {
                const gb_batch_entry entry = batch->entries[i];
                const float *factors = batch->values[GB_FACTORS] + entry.slot * dim + k;
#pragma omp simd
                for (size_t lane = 0; lane < 8; lane++) {
                    pairs[lane] += own[lane] * (entry.value * factors[lane]);
                    own[lane] += entry.value * factors[lane];
                }
            }
            memcpy(sums + k, own, sizeof own);
        }
        for (; k < dim; k++) {
            for (i = first; i < end; i++) {
                const gb_batch_entry entry = batch->entries[i];
                const float term = entry.value * batch->values[GB_FACTORS][entry.slot * dim + k];
                pairs[0] += sums[k] * term;
                sums[k] += term;
            }
        }
        for (size_t lane = 0; lane < 8; lane++)
            batch->rows[r].logit += pairs[lane];
    }
}
GB_FOR_EACH_ISA(void, add_interactions, (gb_click_batch * batch), add_interactions(batch));

void gb_click_batch_predict(gb_click_batch *batch, float bias)
{
    const float *weights = batch->values[GB_WEIGHTS];
    for (size_t r = 0, i = 0; r < batch->row_count; r++) {
        float logit = bias + weights[BIAS_SLOT];
        for (; i < batch->rows[r].end; i++)
            logit += weights[batch->entries[i].slot] * batch->entries[i].value;
        batch->rows[r].logit = logit;
    }
    if (batch->dim > 0)
        add_interactions_by_isa[gb_cpu_isa()](batch);
}

double gb_click_batch_loss(const gb_click_batch *batch)
{
    double loss = 0;
    for (size_t r = 0; r < batch->row_count; r++) {
        const float against =
            batch->rows[r].positive ? -batch->rows[r].logit : batch->rows[r].logit;
        loss +=
            batch->rows[r].weight * ((against > 0 ? against : 0) + logf(1 + expf(-fabsf(against))));
    }
    return loss;
}

/* Returns the sum of the residuals, and takes out of them what a better bias would explain. Else
 * all common features would correct that same error at once, and overshoot. The damping leaves
 * them some of it. */
static float set_residuals(gb_click_batch *batch, float damping)
{
    float total = 0, curvature = damping;
    for (gb_batch_row *row = batch->rows; row < batch->rows + batch->row_count; row++) {
        const float probability = row->residual = 1 / (1 + expf(-row->logit));
        total += row->weight * (probability - (float)row->positive);
        curvature += row->weight * probability * (1 - probability);
    }
    const float shift = fmaxf(fminf(total / curvature, 1), -1);
    for (gb_batch_row *row = batch->rows; row < batch->rows + batch->row_count; row++) {
        row->residual -= (float)row->positive + shift * row->residual * (1 - row->residual);
        row->residual *= row->weight;
    }
    return total;
}

GB_INLINE void differentiate_factors(gb_click_batch *batch, float factor_l2)
{
    const size_t dim = batch->dim;
    memset(batch->gradients[GB_FACTORS], 0, batch->keys.count * dim * sizeof(float));
    /* The penalty holds small factors down, which are mostly noise, and spares large ones. */
    for (size_t slot = 0; slot < batch->keys.count; slot++) {
        const float *factors = batch->values[GB_FACTORS] + slot * dim;
        float square = 0;
#pragma omp simd reduction(+ : square)
        for (size_t k = 0; k < dim; k++)
            square += factors[k] * factors[k];
        batch->decays[slot] = factor_l2 / (1 + square);
    }
    for (size_t r = 0, i = 0; r < batch->row_count; r++) {
        const float *restrict sums = batch->sums + r * dim;
        for (; i < batch->rows[r].end; i++) {
            const gb_batch_entry entry = batch->entries[i];
            const float *restrict factors = batch->values[GB_FACTORS] + entry.slot * dim;
            float *restrict gradients = batch->gradients[GB_FACTORS] + entry.slot * dim;
            const float with_all = batch->rows[r].residual * entry.value;
            const float with_itself =
                batch->rows[r].weight * batch->decays[entry.slot] - with_all * entry.value;
            size_t k = 0;
            for (; k + 8 <= dim; k += 8) {
#pragma omp simd
                for (size_t lane = k; lane < k + 8; lane++)
                    gradients[lane] += with_all * sums[lane] + with_itself * factors[lane];
            }
            for (; k < dim; k++)
                gradients[k] += with_all * sums[k] + with_itself * factors[k];
        }
    }
}
GB_FOR_EACH_ISA(void, differentiate_factors, (gb_click_batch * batch, float factor_l2),
                differentiate_factors(batch, factor_l2));

void gb_click_batch_differentiate(gb_click_batch *batch, float factor_l2, float damping)
{
    float *gradients = memset(batch->gradients[GB_WEIGHTS], 0, batch->keys.count * sizeof(float));
    gradients[BIAS_SLOT] = set_residuals(batch, damping);
    for (size_t r = 0, i = 0; r < batch->row_count; r++) {
        const float residual = batch->rows[r].residual;
        for (; i < batch->rows[r].end; i++)
            gradients[batch->entries[i].slot] += residual * batch->entries[i].value;
    }
    if (batch->dim > 0)
        differentiate_factors_by_isa[gb_cpu_isa()](batch, factor_l2);
}

#include "trainers/stream/learner.h"

#include "engine/optimizer/optimizer.h"
#include "engine/table/initial.h"
#include "formats/tensors/safetensors.h"
#include "trainers/click/schedule.h"

#include <stdlib.h>

/* By default a model this small takes every key, since that costs little and learns sooner. */
enum { FREE_KEYS = 100000, CANDIDATES = 1 << 22 };

void learner_clear(stream_learner *learner)
{
    gb_click_learner_destroy(&learner->descent);
    gb_sightings_release(&learner->sightings);
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        free(learner->pulled[part]);
    free(learner->values);
    free(learner->states);
    free(learner->found);
    free(learner->uses);
    free(learner->keys);
}

static size_t row_width(const gb_click_recipe *recipe, int part)
{
    return gb_click_width(recipe, part) + gb_click_state_width(recipe, part);
}

static gb_status make_room(stream_learner *learner, const stream_round *round, gb_error *err)
{
    if (!learner->descent) {
        learner->descent = gb_click_learner_new();
        GB_TRY(gb_sightings_init(&learner->sightings, CANDIDATES, err));
    }
    if (round->key_count <= learner->capacity)
        return GB_OK;
    const size_t slots = round->key_count + round->key_count / 4;
    const size_t widest = GB_MAX(round->recipe.dim, 1) * sizeof(float);
    for (int part = 0; part < gb_click_parts(&round->recipe); part++)
        GB_TRY(gb_features_resize((void *)&learner->pulled[part], slots + GB_CLICK_LANES,
                                  row_width(&round->recipe, part) * sizeof(float), err));
    GB_TRY(gb_features_resize((void *)&learner->values, slots, widest, err));
    GB_TRY(gb_features_resize((void *)&learner->states, slots, GB_MAX_STATES * widest, err));
    GB_TRY(gb_features_resize((void *)&learner->found, slots, sizeof(bool), err));
    GB_TRY(gb_features_resize((void *)&learner->uses, slots, 1, err));
    GB_TRY(gb_features_resize((void *)&learner->keys, slots, sizeof(uint64_t), err));
    learner->capacity = slots;
    return GB_OK;
}

static gb_status pull(stream_learner *learner, const stream_tables *tables,
                      const stream_round *round, gb_error *err)
{
    const int parts = gb_click_parts(&round->recipe);
    for (int part = 0; part < parts; part++)
        GB_TRY(gb_table_start_pull_rows(tables->items[part], round->keys, round->key_count,
                                        learner->pulled[part],
                                        part == GB_WEIGHTS ? learner->found : NULL, err));
    /* Meanwhile. A count that stops at 255 is enough for admission. */
    uint8_t *uses = memset(learner->uses, 0, round->key_count);
    for (size_t i = 0; i < round->batch.entry_count; i++)
        uses[round->batch.slots[i]] += uses[round->batch.slots[i]] < UINT8_MAX;
    gb_error failure = {GB_OK};
    for (int part = 0; part < parts; part++)
        if (gb_table_wait(tables->items[part], err) != GB_OK)
            failure = *err;
    return gb_error_take(&failure, err);
}

/* As a new model would have them. */
static void blank_rows(stream_learner *learner, const stream_tables *tables,
                       const stream_round *round)
{
    for (int part = 0; part < gb_click_parts(&round->recipe); part++) {
        const gb_table_settings *settings = gb_table_settings_of(tables->items[part]);
        for (size_t slot = 0; slot < round->key_count; slot++) {
            float *row = learner->pulled[part] + slot * row_width(&round->recipe, part);
            gb_initial_values(gb_cpu_isa(), settings, round->keys[slot], row);
            gb_optimizer_init_state(&settings->optimizer, settings->dim, row + settings->dim);
        }
    }
    memset(learner->found, 0, round->key_count);
    learner->rows = learner->steps = learner->admitted = 0;
}

/* The rate suits the usual row, and one with many more features would overshoot. So it weighs less
 * while it is learnt, and with `undoes` gets its weight back for the scores. */
static void damp_long_rows(stream_round *round, bool undoes)
{
    const double longest = 2 * round->row_features;
    gb_batch_row *rows = round->batch.rows;
    for (size_t i = 0; longest > 0 && i < round->batch.row_count; i++) {
        const double features = (double)(rows[i].end - gb_click_batch_start(&round->batch, i));
        if (features > longest)
            rows[i].weight *= (float)(undoes ? features / longest : longest / features);
    }
}

static gb_status take_steps(stream_learner *learner, stream_round *round, gb_error *err)
{
    const gb_click_recipe *recipe = &round->recipe;
    gb_click_batch *batch = &round->batch;
    gb_click_weights weights = {.slots = round->key_count, recipe->dim, learner->bias};
    for (int part = 0; part < gb_click_parts(recipe); part++) {
        weights.rows[part] = learner->pulled[part];
        weights.strides[part] = row_width(recipe, part);
    }
    gb_click_step step = gb_click_stream_step(recipe, gb_click_batch_row_features(batch));
    step.number = learner->steps + 1;
    damp_long_rows(round, false);
    gb_click_learn_each(learner->descent, batch, &weights, step);
    damp_long_rows(round, true);
    learner->steps += batch->row_count;
    learner->rows += batch->row_count;
    bool is_finite = true;
    for (size_t row = 0; row < batch->row_count; row++)
        is_finite &= !isnan(batch->rows[row].logit);
    for (int part = 0; part < gb_click_parts(recipe); part++)
        is_finite &= gb_all_finite(weights.rows[part], weights.slots * weights.strides[part]);
    return is_finite ? GB_OK
                     : gb_fail(err, GB_FAILED,
                               "training diverged, so the model is left as it was before the "
                               "latest rows; lower --lr");
}

/* Marks the keys that are to be written back as `found`. */
static void admit(stream_learner *learner, const stream_round *round)
{
    enum { AHEAD = 16 };
    const uint64_t *keys = round->keys;
    for (size_t slot = 1; slot < round->key_count; slot++) {
        if (slot + AHEAD < round->key_count && !learner->found[slot + AHEAD])
            gb_sightings_prefetch(&learner->sightings, keys[slot + AHEAD]);
        if (learner->found[slot])
            continue;
        const uint32_t needed = learner->admit_after            ? (uint32_t)learner->admit_after
                                : learner->admitted < FREE_KEYS ? 1
                                                                : STREAM_ADMIT_AFTER;
        bool is_admitted = learner->uses[slot] >= needed;
        for (size_t use = 0; !is_admitted && use < learner->uses[slot]; use++)
            is_admitted = gb_sightings_count(&learner->sightings, keys[slot], needed);
        learner->found[slot] = is_admitted;
        learner->admitted += is_admitted;
    }
}

static gb_status write_part(stream_learner *learner, gb_table *table, const stream_round *round,
                            int part, gb_error *err)
{
    const size_t width = gb_click_width(&round->recipe, part);
    const size_t floats = gb_click_state_width(&round->recipe, part);
    size_t count = 0;
    for (size_t slot = 1; slot < round->key_count; slot++) {
        const float *row = learner->pulled[part] + slot * (width + floats);
        learner->keys[count] = round->keys[slot];
        for (size_t i = 0; i < width; i++)
            learner->values[count * width + i] = row[i];
        for (size_t i = 0; i < floats; i++)
            learner->states[count * floats + i] = row[width + i];
        count += learner->found[slot];
    }
    const gb_table_access set = {GB_SET_KEYS, learner->keys, count, learner->values,
                                 floats ? learner->states : NULL};
    GB_TRY(gb_table_start(table, &set, err));
    /* The bias comes last, so that it is never the key that has gone unused the longest. */
    const float *row = learner->pulled[part];
    const gb_table_access bias = {GB_SET_KEYS, round->keys, 1, row, floats ? row + width : NULL};
    return gb_table_start(table, &bias, err);
}

/* The round's keys are numbered first, so the stale ones follow them. */
static gb_status add_keys(void *set, const uint64_t *keys, size_t count, const float *values,
                          gb_error *err)
{
    (void)values;
    GB_TRY(gb_key_set_reserve(set, count, err));
    for (size_t i = 0; i < count; i++)
        gb_key_set_add(set, keys[i]);
    return GB_OK;
}

/* Removes what an earlier design has left. */
static gb_status sweep_table(gb_table *table, const stream_round *round, gb_error *err)
{
    GB_AUTO(gb_key_set_clear) gb_key_set all = {0};
    const size_t kept = round->key_count;
    GB_TRY(add_keys(&all, round->keys, kept, NULL, err));
    GB_TRY(gb_table_scan(table, add_keys, &all, err));
    return all.count > kept ? gb_table_delete(table, all.keys + kept, all.count - kept, err)
                            : GB_OK;
}

gb_status learner_learn(stream_learner *learner, const stream_tables *tables, stream_round *round,
                        gb_error *err)
{
    const int parts = gb_click_parts(&round->recipe);
    GB_TRY(make_room(learner, round, err));
    GB_TRY(pull(learner, tables, round, err));
    if (round->starts_over)
        blank_rows(learner, tables, round);
    GB_TRY(take_steps(learner, round, err));
    admit(learner, round);
    for (int part = 0; part < parts; part++)
        GB_TRY(write_part(learner, tables->items[part], round, part, err));
    for (int part = 0; part < parts; part++)
        GB_TRY(gb_table_wait(tables->items[part], err));
    for (int part = 0; round->starts_over && part < parts; part++)
        GB_TRY(sweep_table(tables->items[part], round, err));
    return GB_OK;
}

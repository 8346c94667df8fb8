/* What changes a table's part: pushes, sets, deletes and pulls that create. */
#include "common/base/floats.h"
#include "common/base/pace.h"
#include "engine/optimizer/optimizer.h"
#include "engine/table/initial.h"
#include "engine/table/table.h"
#include "engine/table/table_private.h"
#include "protocol/keys.h"

#include <stdlib.h>

enum { ROWS_AT_ONCE = 1024, KEYS_AHEAD = 16 };

struct gb_table_change {
    gb_table_part *table;
    gb_table_access access;
    gb_key_split *split;
    uint64_t *positions; /* of the split's keys */
    size_t missing;
    float *sums; /* of the gradients, unless the access has each key once */
};

static bool changes_nothing(const gb_table_access *access)
{
    return access->op == GB_PULL && !access->create;
}

static const float *gradients_of(const gb_table_change *change)
{
    return change->sums ? change->sums : change->access.values;
}

static gb_status sum_gradients(gb_table_change *change, gb_error *err)
{
    const gb_key_split *split = change->split;
    const size_t dim = change->table->settings.dim;
    if (split->count < change->access.count) {
        change->sums = gb_resize(NULL, split->count * dim, sizeof(float));
        gb_key_run_sum(gb_key_run_of(split, 0, 0, 1), change->access.values, dim, change->sums);
    }
    return gb_gradients_check(split->keys, split->count, gradients_of(change), dim, GB_FLOAT32,
                              err);
}

gb_status gb_table_change_prepare(gb_table_part *table, const gb_table_access *access,
                                  gb_table_change **changep, gb_error *err)
{
    GB_AUTO(gb_table_change_destroy) gb_table_change *change = gb_alloc(1, sizeof *change);
    *change = (gb_table_change){table, *access};
    gb_pace_whole(true);
    if (access->op != GB_DELETE_KEYS && !changes_nothing(access)) {
        const gb_key_split *split = change->split =
            gb_key_split_new(access->keys, access->count, NULL);
        if (access->op == GB_PUSH)
            GB_TRY(sum_gradients(change, err));
        change->positions = gb_resize(NULL, split->count + 1, sizeof *change->positions);
        gb_index_find(&table->rows, split->keys, split->count, change->positions);
        for (size_t i = 0; i < split->count; i++)
            change->missing += change->positions[i] == GB_ABSENT;
        GB_TRY(gb_table_part_reserve(table, change->missing, err));
        const gb_row_owner owner = gb_table_row_owner(table);
        if (!access->more)
            gb_ages_look_ahead(&table->ages, &table->rows, &owner, split->count);
    }
    *changep = GB_MOVE(change);
    return GB_OK;
}

void gb_table_change_destroy(gb_table_change **changep)
{
    if (*changep) {
        gb_key_split_destroy(&(*changep)->split);
        free((*changep)->positions);
        free((*changep)->sums);
    }
    gb_free(changep);
}

/* Adds the missing keys among `count` from `first` on, if the table admits them. */
static void add_missing(gb_table_change *change, size_t first, size_t count)
{
    gb_table_part *table = change->table;
    const bool sets = change->access.op == GB_SET_KEYS;
    const bool counts = !sets && table->sightings.counters;
    const uint64_t *keys = change->split->keys;
    uint64_t *positions = change->positions;
    uint64_t admitted[ROWS_AT_ONCE];
    size_t added = 0;
    for (size_t i = first; i < first + count; i++) {
        if (counts && i + KEYS_AHEAD < first + count && positions[i + KEYS_AHEAD] == GB_ABSENT)
            gb_sightings_prefetch(&table->sightings, keys[i + KEYS_AHEAD]);
        if (positions[i] == GB_ABSENT &&
            (!counts || gb_sightings_count(&table->sightings, keys[i],
                                           (uint32_t)table->settings.admit_after))) {
            positions[i] = table->rows.count + added;
            admitted[added++] = keys[i];
        }
    }
    if (added == 0)
        return;
    gb_index_add(&table->rows, admitted, added, table->blank, NULL);
    const bool brings_values = sets && !change->access.state_only;
    for (size_t i = 0; !brings_values && table->settings.init != GB_INIT_ZEROS && i < added; i++)
        gb_initial_values(table->isa, &table->settings, admitted[i],
                          gb_table_row(table, table->rows.count - added + i));
}

static void train(const gb_table_change *change, size_t first, size_t count)
{
    const gb_table_part *table = change->table;
    const size_t dim = table->settings.dim;
    gb_optimizer optimizer = table->settings.optimizer;
    optimizer.legacy = change->access.legacy;
    if (change->access.has_lr)
        optimizer.lr = change->access.lr;
    float *rows[ROWS_AT_ONCE];
    gb_optimizer_batch batch = {rows, gradients_of(change) + first * dim, 0, dim};
    for (size_t i = first; i < first + count; i++)
        if (change->positions[i] != GB_ABSENT)
            rows[batch.count++] = gb_table_row(table, change->positions[i]);
    /* The gradients of keys that are not admitted are dropped. */
    GB_AUTO(gb_free) float *kept = NULL;
    if (batch.count && batch.count < count) {
        kept = gb_resize(NULL, batch.count * dim, sizeof *kept);
        for (size_t i = 0, row = 0; i < count; i++)
            if (change->positions[first + i] != GB_ABSENT)
                gb_copy_floats(kept + row++ * dim, batch.gradients + i * dim, dim);
        batch.gradients = kept;
    }
    const uint64_t before = table->step - GB_MIN(table->step, change->access.counted);
    gb_optimizer_step(table->isa, &optimizer, before + 1, &batch);
}

static void overwrite(const gb_table_change *change, size_t first, size_t count)
{
    gb_table_part *table = change->table;
    const gb_table_access *access = &change->access;
    const size_t dim = table->settings.dim;
    const size_t state_floats = gb_table_state_floats(&table->settings);
    for (size_t i = first; i < first + count; i++) {
        if (i + KEYS_AHEAD < first + count)
            __builtin_prefetch(gb_table_row(table, change->positions[i + KEYS_AHEAD]));
        const size_t place = gb_key_split_last(change->split, i);
        float *row = gb_table_row(table, change->positions[i]);
        if (!access->state_only)
            gb_copy_floats(row, access->values + place * dim, dim);
        if (access->state)
            gb_copy_floats(row + dim, access->state + place * state_floats, state_floats);
        if (access->ages && gb_table_evicts(table))
            gb_ages_set(&table->ages, change->positions[i], access->ages[place]);
    }
}

/* A pull changes only the keys that it adds, unless the table keeps their ages. */
static void note_changed(const gb_table_change *change, size_t first, size_t count, size_t old_rows)
{
    gb_table_part *table = change->table;
    if (change->access.op != GB_PULL || gb_table_evicts(table))
        gb_history_touch(table->history, change->positions + first, count);
    else
        for (uint64_t added = old_rows; added < table->rows.count; added++)
            gb_history_touch(table->history, &added, 1);
}

static void write_rows(gb_table_change *change)
{
    gb_table_part *table = change->table;
    for (size_t first = 0; first < change->split->count; first += ROWS_AT_ONCE) {
        const size_t count = GB_MIN(ROWS_AT_ONCE, change->split->count - first);
        gb_pace(count * (table->settings.dim + GB_PACE_LOOKUP));
        const size_t old_rows = table->rows.count;
        if (change->missing)
            add_missing(change, first, count);
        if (table->history)
            note_changed(change, first, count, old_rows);
        for (size_t i = first; gb_table_evicts(table) && i < first + count; i++)
            if (change->positions[i] != GB_ABSENT)
                gb_ages_touch(&table->ages, change->positions[i]);
        if (change->access.op == GB_PUSH)
            train(change, first, count);
        else if (change->access.op == GB_SET_KEYS)
            overwrite(change, first, count);
    }
    gb_table_note_written(table, change->split->keys, change->positions, change->split->count);
}

static void age_and_evict(gb_table_part *table, const gb_table_access *access)
{
    const uint64_t max_age = table->settings.max_age;
    /* `max_age` counts pushes. Without it only the order of uses matters, which every change marks,
     * unless it brings ages of its own. */
    table->ages.clock += max_age ? access->op == GB_PUSH : !access->ages;
    const size_t before = table->rows.count;
    const gb_row_owner owner = gb_table_row_owner(table);
    gb_ages_evict(&table->ages, &table->rows, &owner, max_age ? (uint32_t)max_age : UINT32_MAX,
                  table->settings.max_keys ? table->key_share : SIZE_MAX);
    table->evicted += before - table->rows.count;
}

void gb_table_change_apply(gb_table_change *change)
{
    gb_table_part *table = change->table;
    const gb_table_access *access = &change->access;
    if (changes_nothing(access))
        return;
    gb_pace_whole(false);
    if (access->op == GB_DELETE_KEYS) {
        gb_rounds_close(&table->rounds);
        const gb_row_owner owner = gb_table_row_owner(table);
        gb_ages_remove(&table->ages, &table->rows, &owner, access->keys, access->count);
    } else {
        write_rows(change);
    }
    if (!access->more) { /* or an eviction could take keys that the rest of the call names */
        table->step += access->op == GB_PUSH;
        if (gb_table_evicts(table))
            age_and_evict(table, access);
    }
    if (table->history)
        table->history->version++;
}

void gb_table_change_trim(gb_table_change *change)
{
    gb_pace_whole(true);
    if (!changes_nothing(&change->access) && !change->access.more)
        gb_table_part_trim(change->table);
}

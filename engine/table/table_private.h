/* What the files behind table.h share. */
#pragma once

#include "common/system/cpu.h"
#include "engine/table/ages.h"
#include "engine/table/history.h"
#include "engine/table/round.h"
#include "engine/table/sightings.h"
#include "protocol/table.h"

/* How many keys it has in each slot; see census.c. It follows from the rows, so it is not saved. */
typedef struct {
    uint32_t keys[GB_SLOTS];
    size_t counted; /* positions */
    size_t strangers;
} gb_census;

/* Hears of the keys that a change has named, with their positions or GB_ABSENT, and without
 * `positions` of a key that is about to be removed. */
typedef struct {
    void *context;
    void (*changed)(void *context, const uint64_t *keys, const uint64_t *positions, size_t count);
} gb_table_watcher;

struct gb_table_part {
    gb_table_settings settings;
    gb_layout layout;
    uint32_t part;
    gb_isa isa;
    gb_index rows;          /* each key's values, and then its state */
    float *blank;           /* a row of zeros with a new key's state */
    gb_sightings sightings; /* empty if the first sighting admits a key */
    gb_ages ages;           /* empty unless the table evicts */
    gb_rounds rounds;
    gb_census census;
    const gb_table_watcher *watcher; /* or NULL */
    gb_history *history;             /* NULL unless the table has followers */
    gb_imported imported;
    uint64_t step, evicted;
    uint64_t key_share; /* of `max_keys`, if that is set */
};

static inline float *gb_table_row(const struct gb_table_part *table, uint64_t position)
{
    return gb_index_value(&table->rows, position);
}

static inline bool gb_table_evicts(const struct gb_table_part *table)
{
    return table->settings.max_age || table->settings.max_keys;
}

/* Makes room for `extra` more keys. */
gb_status gb_table_part_reserve(struct gb_table_part *table, size_t extra, gb_error *err);
/* Gives back memory that removals have left unused. */
void gb_table_part_trim(struct gb_table_part *table);

gb_slot_bits gb_table_part_slots(const struct gb_table_part *table);
/* Does nothing if it has one. */
gb_status gb_table_part_begin_history(struct gb_table_part *table, gb_error *err);

/* Like gb_table_part_put_rows, for rows anywhere. */
void gb_table_part_put_rows_at(const struct gb_table_part *table, const uint64_t *positions,
                               size_t count, bool with_state, gb_node map);

static inline bool gb_table_owns(const struct gb_table_part *table, uint64_t key)
{
    return table->layout.slots[gb_slot_of(key)] == table->part;
}

/* Counts the keys that were added since it last did. */
void gb_table_take_census(struct gb_table_part *table);
void gb_table_set_map(struct gb_table_part *table, const gb_layout *layout, uint32_t part);
/* For gb_ages_remove and gb_ages_evict, by which every row is removed. */
gb_row_owner gb_table_row_owner(struct gb_table_part *table);

static inline void gb_table_note_written(struct gb_table_part *table, const uint64_t *keys,
                                         const uint64_t *positions, size_t count)
{
    gb_table_take_census(table);
    if (table->watcher)
        table->watcher->changed(table->watcher->context, keys, positions, count);
}

/* What the files behind table.h share. */
#pragma once

#include "common/system/cpu.h"
#include "engine/table/ages.h"
#include "engine/table/round.h"
#include "engine/table/sightings.h"
#include "protocol/table.h"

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
    gb_history *history; /* NULL unless the table has followers */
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

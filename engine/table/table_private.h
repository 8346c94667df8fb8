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

/* Which of a part's keys are its own. Around a move it also has **strangers**: keys that have
 * arrived but are not yet served here, or have left but are not yet dropped. No call sees them. */
#include "engine/table/table.h"
#include "engine/table/table_private.h"

enum { TIDIED_ROWS = 1 << 17, TIDIED_BYTES = 32 << 20 };

void gb_table_take_census(gb_table_part *table)
{
    gb_census *census = &table->census;
    for (; census->counted < table->rows.count; census->counted++) {
        const uint32_t slot = gb_slot_of(table->rows.keys[census->counted]);
        census->keys[slot]++;
        census->strangers += table->layout.slots[slot] != table->part;
    }
}

void gb_table_set_map(gb_table_part *table, const gb_layout *layout, uint32_t part)
{
    table->layout = *layout;
    table->part = part;
    table->census.strangers = 0;
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        table->census.strangers += layout->slots[slot] == part ? 0 : table->census.keys[slot];
    const gb_slot_bits slots = gb_table_part_slots(table);
    if (table->history)
        gb_history_set_slots(table->history, &slots);
}

static bool is_stranger(void *table, uint64_t key)
{
    return !gb_table_owns(table, key);
}

static void note_removal(void *context, size_t position)
{
    gb_table_part *table = context;
    const uint64_t key = table->rows.keys[position];
    gb_table_take_census(table);
    table->census.counted--;
    table->census.keys[gb_slot_of(key)]--;
    table->census.strangers -= !gb_table_owns(table, key);
    gb_rounds_remove(&table->rounds, position, table->rows.count - 1);
    if (table->history)
        gb_history_remove(table->history, &table->rows, position);
    if (table->watcher)
        table->watcher->changed(table->watcher->context, &key, NULL, 1);
}

gb_row_owner gb_table_row_owner(gb_table_part *table)
{
    gb_table_take_census(table);
    return (gb_row_owner){table, note_removal, is_stranger, table->census.strangers};
}

size_t gb_table_part_count(const gb_table_part *table)
{
    return table->rows.count - table->census.strangers;
}

size_t gb_table_part_extent(const gb_table_part *table)
{
    return table->rows.count;
}

size_t gb_table_part_strangers(const gb_table_part *table)
{
    return table->census.strangers;
}

size_t gb_table_part_tidy(gb_table_part *table, uint64_t below)
{
    const size_t end = GB_MIN(below, table->rows.count);
    const size_t some = GB_MIN(end, GB_MIN(TIDIED_ROWS, TIDIED_BYTES / table->rows.value_size));
    GB_AUTO(gb_free) uint64_t *keys = gb_resize(NULL, some + 1, sizeof *keys);
    size_t count = 0;
    for (size_t position = end; position-- > end - some;)
        if (!gb_table_owns(table, table->rows.keys[position]))
            keys[count++] = table->rows.keys[position];
    const gb_row_owner owner = gb_table_row_owner(table);
    gb_ages_remove(&table->ages, &table->rows, &owner, keys, count);
    /* In steps, so that no call finds most of the memory unused and rebuilds the whole index. */
    if (!table->census.strangers || table->rows.count < table->rows.key_capacity / 2) {
        gb_index_shrink(&table->rows);
        gb_table_part_trim(table);
    }
    return table->census.strangers ? end - some : 0;
}

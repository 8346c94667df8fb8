#include "engine/table/changes.h"

#include "engine/table/table_private.h"

/* A page should hold up nobody, and its rows lie anywhere in memory. */
/* A reader of a busy shard gets one page for each request of a writer, and must keep up with it. */
enum { PAGE_BYTES = 4 << 20, PAGE_KEYS = 1 << 16 };

gb_tracking gb_table_part_tracking(const gb_table_part *table)
{
    const gb_history *history = table->history;
    return history ? (gb_tracking){history->keep_seconds, history->era} : (gb_tracking){0};
}

size_t gb_table_tracking_growth(const gb_table_part *table)
{
    return table->history ? 0 : gb_versions_bytes(table->rows.key_capacity);
}

gb_status gb_table_part_track(gb_table_part *table, gb_tracking tracking, gb_error *err)
{
    if (!tracking.keep_seconds) {
        gb_history_destroy(&table->history);
        return GB_OK;
    }
    GB_TRY(gb_table_part_begin_history(table, err));
    table->history->keep_seconds = tracking.keep_seconds;
    if (!table->history->era)
        table->history->era = tracking.era;
    return GB_OK;
}

void gb_table_part_close_era(gb_table_part *table)
{
    if (table->history)
        gb_history_close_era(table->history);
}

gb_status gb_changes_query_init(gb_changes_query *query, const gb_table_part *table,
                                const gb_cursor *since, gb_error *err)
{
    *query = (gb_changes_query){.rows_left = UINT64_MAX};
    if (since->count)
        return gb_history_resolve(table->history, since, query->from, err);
    const gb_slot_bits own = gb_table_part_slots(table);
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        query->from[slot] = gb_slot_bit(&own, slot) ? 0 : UINT64_MAX;
    query->next_removal = UINT64_MAX;
    return GB_OK;
}

/* Looks at `*budget` removals at most, and takes those off it. */
static void put_removals(const gb_table_part *table, gb_changes_query *query, uint64_t least,
                         size_t *budget, gb_node page)
{
    const size_t room = query->next_removal < table->history->removed ? *budget : 0;
    GB_AUTO(gb_free) uint64_t *keys = gb_resize(NULL, 2 * room + 1, sizeof *keys);
    size_t count = 0;
    for (; *budget; --*budget) {
        const gb_removal *next =
            gb_history_next_removal(table->history, least, &query->next_removal);
        if (!next) {
            query->next_removal = UINT64_MAX;
            break;
        }
        if (next->version >= query->from[gb_slot_of(next->key)])
            keys[count++] = next->key;
    }
    /* A key that has come back is among the rows. */
    uint64_t *positions = keys + room;
    gb_index_find(&table->rows, keys, count, positions);
    size_t absent = 0;
    for (size_t i = 0; i < count; i++)
        if (positions[i] == GB_ABSENT)
            keys[absent++] = keys[i];
    gb_put_array(page, "deleted", (gb_array){GB_UINT64, absent, keys});
}

bool gb_table_part_put_changes(const gb_table_part *table, gb_changes_query *query, size_t limit,
                               gb_node page)
{
    const gb_history *history = table->history;
    gb_put_u64(page, "era", history->era);
    gb_put_u64(page, "version", history->version);
    gb_put_u64(page, "step", table->step);
    uint64_t least = UINT64_MAX;
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        least = GB_MIN(least, query->from[slot]);
    size_t budget = GB_MIN(limit, GB_MIN(PAGE_KEYS, PAGE_BYTES / table->rows.value_size + 1));
    put_removals(table, query, least, &budget, page);

    GB_AUTO(gb_free) uint64_t *positions = gb_resize(NULL, budget + 1, sizeof *positions);
    size_t count = 0, left = GB_MIN(query->rows_left, table->rows.count);
    for (; budget && (left = gb_versions_find_last(&history->rows, left, least)); budget--) {
        const uint32_t slot = gb_slot_of(table->rows.keys[--left]);
        if (gb_version_at(&history->rows, left) >= query->from[slot])
            positions[count++] = left;
    }
    query->rows_left = left;
    gb_table_part_put_rows_at(table, positions, count, query->with_state, page);
    return left > 0 || query->next_removal != UINT64_MAX;
}

/* A table's side of an `exchange`: whole stored rows go out, and changes to them come in. */
#include "common/base/pace.h"
#include "engine/table/initial.h"
#include "engine/table/table.h"
#include "engine/table/table_private.h"
#include "engine/table/wire_row.h"

#include <math.h>

enum { KEYS_AT_ONCE = 1024 };

/* Adding 1 to an exponent of all ones carries into the sign's bit. That vectorises. */
GB_INLINE bool all_finite(gb_array values)
{
    const uint16_t *halves = values.data;
    const uint32_t *words = values.data;
    uint16_t half_carries = 0;
    uint32_t carries = 0;
    if (values.dtype == GB_BFLOAT16)
        for (size_t i = 0; i < values.count; i++)
            half_carries |= (uint16_t)((halves[i] & 0x7F80) + 0x80);
    else
        for (size_t i = 0; i < values.count; i++)
            carries |= (words[i] & 0x7F800000) + 0x800000;
    return !(half_carries >> 15 | carries >> 31);
}

GB_FOR_EACH_ISA(bool, all_finite, (gb_array values), return all_finite(values));

static bool has_finite_changes(const gb_table_part *table, const gb_exchange *push)
{
    if (push->wire != GB_UINT8)
        return all_finite_by_isa[table->isa](push->changes);
    const size_t bytes = gb_wire_row_bytes(GB_UINT8, gb_runs_columns(&push->runs));
    bool finite = true;
    for (size_t i = 0; i < push->keys.count; i++) {
        float unit;
        memcpy(&unit, (const char *)push->changes.data + i * bytes, sizeof unit);
        finite &= isfinite(unit * INT8_MIN) != 0;
    }
    return finite;
}

gb_status gb_table_exchange_check(const gb_table_part *table, const gb_exchange *exchange,
                                  gb_error *err)
{
    if (gb_table_evicts(table) || table->sightings.counters)
        return gb_fail(err, GB_UNSUPPORTED,
                       "a table with admit_after, max_age or max_keys can't be trained in rounds");
    const gb_array keys[] = {exchange->keys, exchange->wanted};
    for (size_t i = 0; i < GB_COUNT(keys); i++)
        GB_TRY(gb_table_part_check(table, &(gb_table_access){GB_PULL, keys[i].data, keys[i].count},
                                   err));
    return GB_OK;
}

size_t gb_table_exchange_growth(const gb_table_part *table, const gb_exchange *exchange,
                                size_t missing)
{
    return gb_table_part_growth(table, missing) +
           gb_rounds_growth(&table->rounds, exchange, table->rows.count + missing);
}

gb_status gb_table_exchange_prepare(gb_table_part *table, const gb_exchange *exchange,
                                    uint64_t *positions, gb_error *err)
{
    if (!has_finite_changes(table, exchange))
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'changes' is not finite");
    gb_pace_whole(true);
    gb_index_find(&table->rows, exchange->keys.data, exchange->keys.count, positions);
    size_t missing = 0;
    for (size_t i = 0; i < exchange->keys.count; i++)
        missing += positions[i] == GB_ABSENT;
    if (missing)
        GB_TRY(gb_table_part_reserve(table, missing, err));
    return gb_rounds_reserve(&table->rounds, exchange, table->rows.count + missing, err);
}

static void add_missing(gb_table_part *table, const uint64_t *keys, size_t count,
                        uint64_t *positions)
{
    uint64_t absent[KEYS_AT_ONCE], added[KEYS_AT_ONCE];
    uint32_t places[KEYS_AT_ONCE];
    size_t missing = 0;
    for (size_t i = 0; i < count; i++) {
        absent[missing] = keys[i];
        places[missing] = (uint32_t)i;
        missing += positions[i] == GB_ABSENT;
    }
    if (!missing)
        return;
    gb_pace(missing * table->settings.dim);
    size_t fresh = table->rows.count;
    gb_index_add(&table->rows, absent, missing, table->blank, added);
    for (size_t i = 0; i < missing; i++)
        positions[places[i]] = added[i];
    for (; table->settings.init != GB_INIT_ZEROS && fresh < table->rows.count; fresh++)
        gb_initial_values(table->isa, &table->settings, table->rows.keys[fresh],
                          gb_table_row(table, fresh));
}

void gb_table_exchange_push(gb_table_part *table, const gb_exchange *exchange, uint64_t *positions)
{
    const gb_array keys = exchange->keys;
    gb_pace_whole(false);
    for (size_t at = 0; at < keys.count; at += KEYS_AT_ONCE)
        add_missing(table, (const uint64_t *)keys.data + at, GB_MIN(KEYS_AT_ONCE, keys.count - at),
                    positions + at);
    gb_rounds_apply(&table->rounds, table->isa, exchange, positions, &table->rows);
    gb_table_note_written(table, keys.data, positions, keys.count);
    table->step += !exchange->more;
    if (table->history) {
        gb_history_touch(table->history, positions, keys.count);
        table->history->version++;
    }
    gb_pace_whole(true);
}

/* `fresh` is a blank row, which gets the initial values of each absent key in turn. */
GB_INLINE void copy_rows(const gb_table_part *table, const gb_exchange *exchange, float *fresh,
                         void *values)
{
    const gb_dtype wire = exchange->wire;
    const size_t columns = gb_runs_columns(&exchange->runs);
    const size_t ahead = gb_rows_ahead(columns);
    const size_t bytes = gb_wire_row_bytes(wire, columns);
    const bool draws = table->settings.init != GB_INIT_ZEROS;
    for (size_t first = 0; first < exchange->wanted.count; first += KEYS_AT_ONCE) {
        const uint64_t *keys = (const uint64_t *)exchange->wanted.data + first;
        const size_t count = GB_MIN(KEYS_AT_ONCE, exchange->wanted.count - first);
        uint64_t positions[KEYS_AT_ONCE];
        const float *rows[KEYS_AT_ONCE];
        gb_index_find(&table->rows, keys, count, positions);
        gb_pace(count * columns);
        for (size_t i = 0; i < count; i++)
            rows[i] = positions[i] == GB_ABSENT ? fresh : gb_table_row(table, positions[i]);
        for (size_t i = 0; i < count; i++) {
            if (i + ahead < count)
                gb_prefetch_floats(rows[i + ahead], columns);
            if (draws && rows[i] == fresh)
                gb_initial_values(table->isa, &table->settings, keys[i], fresh);
            gb_row_to_wire(wire, rows[i], columns, (char *)values + (first + i) * bytes);
        }
    }
}

GB_FOR_EACH_ISA(void, copy_rows,
                (const gb_table_part *table, const gb_exchange *exchange, float *fresh,
                 void *values),
                copy_rows(table, exchange, fresh, values));

void gb_table_exchange_pull(const gb_table_part *table, const gb_exchange *exchange, gb_node reply)
{
    GB_AUTO(gb_free) float *fresh = gb_resize(NULL, table->rows.value_size, 1);
    memcpy(fresh, table->blank, table->rows.value_size);
    const size_t count = gb_wire_elements(exchange->wire, &exchange->runs, exchange->wanted.count);
    copy_rows_by_isa[table->isa](table, exchange, fresh,
                                 gb_put_new_array(reply, "values", exchange->wire, count));
    gb_put_u64(reply, "round", table->rounds.newest + 1);
}

bool gb_table_part_has_open_rounds(const gb_table_part *table)
{
    return gb_rounds_bytes(&table->rounds) > 0;
}

void gb_table_part_close_rounds(gb_table_part *table)
{
    gb_rounds_close(&table->rounds);
}

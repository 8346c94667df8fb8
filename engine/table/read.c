/* What reads a table's part: pulls and scans. */
#include "common/base/floats.h"
#include "common/base/pace.h"
#include "engine/table/initial.h"
#include "engine/table/table.h"
#include "engine/table/table_private.h"

enum { LOOKED_UP_AT_ONCE = 1024, PAGE_BYTES = 4 << 20 };

static void copy_rows(const gb_table_part *table, const uint64_t *keys, const uint64_t *positions,
                      size_t count, size_t dim, float *values)
{
    const size_t ahead = gb_rows_ahead(dim);
    for (size_t i = 0; i < count; i++) {
        if (i + ahead < count && positions[i + ahead] != GB_ABSENT)
            gb_prefetch_floats(gb_table_row(table, positions[i + ahead]), dim);
        if (positions[i] == GB_ABSENT && dim > table->settings.dim)
            gb_copy_floats(values + i * dim, (const float *)table->blank, dim);
        if (positions[i] == GB_ABSENT)
            gb_initial_values(table->isa, &table->settings, keys[i], values + i * dim);
        else
            gb_copy_floats(values + i * dim, gb_table_row(table, positions[i]), dim);
    }
}

void gb_table_part_pull(const gb_table_part *table, const gb_table_access *access, gb_node reply)
{
    const size_t dim = gb_pulled_width(access, &table->settings);
    char *values = gb_put_new_array(reply, "values", access->wire, access->count * dim);
    uint8_t *found =
        access->found ? gb_put_new_array(reply, "found", GB_UINT8, access->count) : NULL;
    const size_t step = GB_MIN(LOOKED_UP_AT_ONCE, access->count);
    GB_AUTO(gb_free)
    float *wide = access->wire == GB_FLOAT32 ? NULL : gb_resize(NULL, step * dim + 1, sizeof *wide);
    for (size_t at = 0; at < access->count; at += step) {
        uint64_t positions[LOOKED_UP_AT_ONCE];
        const size_t count = GB_MIN(step, access->count - at);
        void *target = values + at * dim * gb_dtype_size(access->wire);
        gb_index_find(&table->rows, access->keys + at, count, positions);
        gb_pace(count * dim);
        copy_rows(table, access->keys + at, positions, count, dim, wide ? wide : target);
        if (wide)
            gb_floats_narrow(wide, count * dim, access->wire, target);
        for (size_t i = 0; found && i < count; i++)
            found[at + i] = positions[i] != GB_ABSENT;
    }
}

/* Those at `positions`, or else from `first` on. */
typedef struct {
    const uint64_t *positions;
    size_t first, count;
} some_rows;

static size_t position_of(some_rows rows, size_t index)
{
    return rows.positions ? rows.positions[index] : rows.first + index;
}

static void put_columns(const gb_table_part *table, some_rows rows, size_t col, size_t width,
                        gb_node map, const char *field)
{
    float *values = gb_put_new_array(map, field, GB_FLOAT32, rows.count * width);
    for (size_t i = 0; width && i < rows.count; i++)
        gb_copy_floats(values + i * width, gb_table_row(table, position_of(rows, i)) + col, width);
}

static void put_rows(const gb_table_part *table, some_rows rows, bool with_state, gb_node map)
{
    const size_t dim = table->settings.dim;
    uint64_t *keys = gb_put_new_array(map, "keys", GB_UINT64, rows.count);
    for (size_t i = 0; i < rows.count; i++)
        keys[i] = table->rows.keys[position_of(rows, i)];
    put_columns(table, rows, 0, dim, map, "values");
    if (with_state)
        put_columns(table, rows, dim, gb_table_state_floats(&table->settings), map, "state");
    if (with_state && gb_table_evicts(table)) {
        uint32_t *ages = gb_put_new_array(map, "ages", GB_UINT32, rows.count);
        for (size_t i = 0; i < rows.count; i++)
            ages[i] = gb_age_at(&table->ages, position_of(rows, i));
    }
}

void gb_table_part_put_rows(const gb_table_part *table, size_t first, size_t count, bool with_state,
                            gb_node map)
{
    GB_AUTO(gb_free)
    uint64_t *own = table->census.strangers ? gb_resize(NULL, count + 1, sizeof *own) : NULL;
    size_t kept = own ? 0 : count;
    for (size_t position = first; own && position < first + count; position++)
        if (gb_table_owns(table, table->rows.keys[position]))
            own[kept++] = position;
    put_rows(table, (some_rows){own, first, kept}, with_state, map);
}

void gb_table_part_put_rows_at(const gb_table_part *table, const uint64_t *positions, size_t count,
                               bool with_state, gb_node map)
{
    put_rows(table, (some_rows){positions, 0, count}, with_state, map);
}

/* A removal moves the last key into the gap. A scan runs from the last to the first, so that it may
 * meet that key again, but can't miss it. The cursor is how many positions are left. */
gb_status gb_table_part_scan(const gb_table_part *table, gb_node request, gb_node reply,
                             gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t cursor = gb_opt_u64(&in, "cursor", 1, UINT64_MAX, UINT64_MAX);
    const uint64_t limit = gb_opt_u64(&in, "limit", 1, UINT64_MAX, UINT64_MAX);
    const bool with_state = gb_opt_bool(&in, "state");
    GB_TRY(in.status);
    const size_t left = GB_MIN(cursor, table->rows.count);
    const size_t fitting = PAGE_BYTES / (sizeof(uint64_t) + table->rows.value_size);
    const size_t count = GB_MIN(left, GB_MIN(limit, fitting));
    gb_table_part_put_rows(table, left - count, count, with_state, reply);
    if (count < left)
        gb_put_u64(reply, "cursor", left - count);
    if (count < left && table->census.strangers) /* which are yet to be removed */
        gb_put_bool(reply, "may_repeat", true);
    return GB_OK;
}

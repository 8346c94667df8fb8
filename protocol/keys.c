#include "protocol/keys.h"

#include "common/base/floats.h"
#include "common/base/pace.h"

#include <stdlib.h>

enum {
    REPEATED = GB_MAX_SHARDS, /* in place of a part */
    /* Rows pass through a buffer of about this many floats on their way to or from 16 bits. */
    BUFFER_FLOATS = 4096,
    KEYS_AHEAD = 16,
    PACED_KEYS = 1024,
};

static inline void pace_at(size_t index, size_t work_each)
{
    if (index % PACED_KEYS == PACED_KEYS - 1)
        gb_pace(PACED_KEYS * work_each);
}

/* Links each place to the next with its key, and gives each key's first place its part. */
static void link_repeats(const uint64_t *keys, size_t count, const gb_layout *layout,
                         uint32_t *repeats, uint16_t *parts)
{
    /* While it fits in the cache, an emptier table saves more in probes than it costs to clear. */
    const size_t size = GB_MIN(count * (count <= 1 << 15 ? 4 : 2) + 1, UINT32_MAX);
    GB_AUTO(gb_free) uint32_t *places = gb_alloc(size, sizeof *places); /* each plus 1 */
    uint32_t *homes = repeats; /* each is read just before it is overwritten */
    for (size_t i = 0; i < count; i++) {
        pace_at(i, 4);
        homes[i] = (uint32_t)((gb_mix(keys[i]) >> 32) * size >> 32);
        parts[i] = layout ? layout->slots[gb_slot_of(keys[i])] : 0;
    }
    for (size_t i = count; i-- > 0;) {
        pace_at(i, GB_PACE_LOOKUP);
        __builtin_prefetch(places + homes[i - GB_MIN(i, KEYS_AHEAD)]);
        size_t at = homes[i];
        while (places[at] && keys[places[at] - 1] != keys[i])
            at = at + 1 == size ? 0 : at + 1;
        repeats[i] = places[at] ? places[at] - 1 : 0;
        if (places[at])
            parts[repeats[i]] = REPEATED;
        places[at] = (uint32_t)i + 1;
    }
}

gb_key_split *gb_key_split_new(const uint64_t *keys, size_t count, const gb_layout *layout)
{
    gb_key_split *split = gb_alloc(1, sizeof *split);
    const uint32_t part_count = layout ? layout->part_count : 1;
    GB_AUTO(gb_free) uint16_t *parts = gb_resize(NULL, count + 1, sizeof *parts);
    split->repeats = gb_resize(NULL, count + 1, sizeof *split->repeats);
    link_repeats(keys, count, part_count > 1 ? layout : NULL, split->repeats, parts);

    size_t ends[GB_MAX_SHARDS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        ends[parts[i]]++;
    for (uint32_t part = 0; part < part_count; part++) {
        split->starts[part + 1] = split->starts[part] + ends[part];
        ends[part] = split->starts[part];
    }
    /* Repeats go to the end, where nobody looks, which spares a branch that can't be predicted. */
    split->count = ends[REPEATED] = split->starts[part_count];
    split->keys = gb_resize(NULL, count + 1, sizeof *split->keys);
    split->firsts = gb_resize(NULL, count + 1, sizeof *split->firsts);
    for (size_t i = 0; i < count; i++) {
        pace_at(i, 4);
        const size_t at = ends[parts[i]]++;
        split->keys[at] = keys[i];
        split->firsts[at] = (uint32_t)i;
    }
    return split;
}

void gb_key_split_destroy(gb_key_split **splitp)
{
    if (*splitp) {
        free((*splitp)->keys);
        free((*splitp)->firsts);
        free((*splitp)->repeats);
    }
    gb_free(splitp);
}

gb_key_run gb_key_run_of(const gb_key_split *split, uint32_t part, size_t piece, size_t pieces)
{
    const size_t count = split->starts[part + 1] - split->starts[part];
    const size_t skipped = count * piece / pieces;
    return (gb_key_run){split, split->starts[part] + skipped,
                        count * (piece + 1) / pieces - skipped};
}

size_t gb_key_split_last(const gb_key_split *split, size_t key)
{
    size_t place = split->firsts[key];
    while (split->repeats[place])
        place = split->repeats[place];
    return place;
}

/* Goes through all the places of a run's keys, key by key, to fetch the rows there before their
 * use.
 */
typedef struct {
    const uint32_t *repeats;
    const uint32_t *next_first, *end;
    const float *rows;
    size_t dim;
    uint32_t place; /* 0 between keys */
} scout;

static inline void scout_advance(scout *s)
{
    if (!s->place && s->next_first == s->end)
        return;
    const uint32_t place = s->place ? s->place : *s->next_first++;
    gb_prefetch_floats(s->rows + place * s->dim, s->dim);
    s->place = s->repeats[place];
}

static inline scout scout_ahead(gb_key_run run, const float *rows, size_t dim)
{
    const uint32_t *firsts = run.split->firsts + run.first;
    scout s = {run.split->repeats, firsts, firsts + run.count, rows, dim};
    for (size_t i = gb_rows_ahead(dim); i > 0; i--)
        scout_advance(&s);
    return s;
}

void gb_key_run_sum(gb_key_run run, const float *rows, size_t dim, float *sums)
{
    const uint32_t *firsts = run.split->firsts + run.first;
    const uint32_t *repeats = run.split->repeats;
    scout ahead = scout_ahead(run, rows, dim);
    for (size_t i = 0; i < run.count; i++) {
        pace_at(i, dim + GB_PACE_LOOKUP);
        float *sum = sums + i * dim;
        scout_advance(&ahead);
        gb_copy_floats(sum, rows + firsts[i] * dim, dim);
        for (size_t place = repeats[firsts[i]]; place; place = repeats[place]) {
            scout_advance(&ahead);
#pragma omp simd
            for (size_t col = 0; col < dim; col++)
                sum[col] += rows[place * dim + col];
        }
    }
}

static size_t rows_per_buffer(size_t dim)
{
    return GB_MAX(BUFFER_FLOATS / dim, 1);
}

static gb_status put_gradients(gb_key_run run, const gb_table_access *access, size_t dim,
                               gb_node item, gb_error *err)
{
    const gb_dtype wire = access->wire;
    char *sent = gb_put_new_array(item, "gradients", wire, run.count * dim);
    const size_t step = rows_per_buffer(dim);
    GB_AUTO(gb_free) float *buffer = gb_resize(NULL, step * dim, sizeof *buffer);
    for (size_t at = 0; at < run.count; at += step) {
        const gb_key_run some = {run.split, run.first + at, GB_MIN(step, run.count - at)};
        void *target = sent + at * dim * gb_dtype_size(wire);
        float *sums = wire == GB_FLOAT32 ? target : buffer;
        gb_key_run_sum(some, access->values, dim, sums);
        GB_TRY(gb_gradients_check(run.split->keys + some.first, some.count, sums, dim, wire, err));
        if (wire != GB_FLOAT32)
            gb_floats_narrow(sums, some.count * dim, wire, target);
    }
    return GB_OK;
}

/* Of a key that is set twice, the last row stands. */
static void put_last_rows(gb_key_run run, const void *rows, gb_dtype dtype, size_t width,
                          gb_node item, const char *field)
{
    if (!rows)
        return;
    const size_t size = width * gb_dtype_size(dtype);
    char *sent = gb_put_new_array(item, field, dtype, run.count * width);
    for (size_t i = 0; size && i < run.count; i++)
        memcpy(sent + i * size,
               (const char *)rows + gb_key_split_last(run.split, run.first + i) * size, size);
}

gb_status gb_key_run_scatter(gb_key_run run, const gb_table_access *access,
                             const gb_table_settings *settings, gb_node item, gb_error *err)
{
    gb_put_array(item, "keys", (gb_array){GB_UINT64, run.count, run.split->keys + run.first});
    if (access->create)
        gb_put_bool(item, "create", true);
    if (access->found)
        gb_put_bool(item, "found", true);
    if (access->whole_rows)
        gb_put_bool(item, "whole_rows", true);
    if (access->more)
        gb_put_bool(item, "more", true);
    if (access->counted)
        gb_put_u64(item, "counted", access->counted);
    if (access->has_lr)
        gb_put_f64(item, "lr", access->lr);
    if (access->op == GB_PULL && access->wire != GB_FLOAT32)
        gb_put_str(item, "wire", gb_dtype_name(access->wire));
    if (access->op == GB_SET_KEYS) {
        const float none = 0; /* an empty array may have no data */
        if (!access->state_only)
            put_last_rows(run, access->values ? access->values : &none, GB_FLOAT32, settings->dim,
                          item, "values");
        put_last_rows(run, access->state || !access->state_only ? access->state : &none, GB_FLOAT32,
                      gb_table_state_floats(settings), item, "state");
        put_last_rows(run, access->ages, GB_UINT32, 1, item, "ages");
    }
    return access->op == GB_PUSH ? put_gradients(run, access, settings->dim, item, err) : GB_OK;
}

static void spread_rows(gb_key_run run, const float *rows, size_t dim, float *values)
{
    const uint32_t *firsts = run.split->firsts + run.first;
    const uint32_t *repeats = run.split->repeats;
    scout ahead = scout_ahead(run, values, dim);
    for (size_t i = 0; i < run.count; i++) {
        size_t place = firsts[i];
        do {
            scout_advance(&ahead);
            gb_copy_floats(values + place * dim, rows + i * dim, dim);
        } while ((place = repeats[place]));
    }
}

static void spread_flags(gb_key_run run, const uint8_t *flags, uint8_t *found)
{
    for (size_t i = 0; i < run.count; i++) {
        size_t place = run.split->firsts[run.first + i];
        do
            found[place] = flags[i] != 0;
        while ((place = run.split->repeats[place]));
    }
}

gb_status gb_key_run_gather(gb_key_run run, gb_node item, size_t dim, float *values, uint8_t *found,
                            gb_error *err)
{
    gb_reader in = gb_read(item, err);
    const gb_array rows = gb_need_array(&in, "values", GB_FLOAT32);
    const gb_array flags = found ? gb_need_array(&in, "found", GB_UINT8) : (gb_array){0};
    GB_TRY(in.status);
    if (rows.count != run.count * dim || (found && flags.count != run.count))
        return gb_fail(err, GB_MALFORMED, "a shard sent %zu values for %zu keys", rows.count,
                       run.count);
    spread_rows(run, rows.data, dim, values);
    if (found)
        spread_flags(run, flags.data, found);
    return GB_OK;
}

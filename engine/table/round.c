#include "engine/table/round.h"

#include "common/base/pace.h"
#include "engine/memory/packer.h"
#include "engine/memory/pages.h"
#include "engine/table/wire_row.h"
#include "protocol/reader.h"

enum { LINE_FLOATS = GB_CACHE_LINE / sizeof(float), ALIGNED_FROM = 64, PACED_ROWS = 256 };

/* An entry is Σd, and then this. */
typedef struct {
    uint32_t position, pushes;
    struct {
        float squares; /* Σ|d|² */
        float factor;  /* by which Σd is in the row */
    } runs[];
} entry_tail;

/* In floats. */
static size_t stride_of(const gb_row_runs *runs)
{
    const size_t columns = gb_runs_columns(runs);
    const size_t floats = columns + sizeof(entry_tail) / sizeof(float) + 2 * gb_runs_count(runs);
    return columns < ALIGNED_FROM ? floats : (floats + LINE_FLOATS - 1) / LINE_FLOATS * LINE_FLOATS;
}

void gb_rounds_close(gb_rounds *rounds)
{
    for (gb_round_sums *sums = rounds->open; sums < rounds->open + GB_OPEN_ROUNDS; sums++) {
        gb_pages_free(sums->entries, sums->entry_bytes);
        gb_pages_free(sums->serials, sums->serial_bytes);
    }
    *rounds = (gb_rounds){rounds->newest};
}

size_t gb_rounds_bytes(const gb_rounds *rounds)
{
    size_t bytes = 0;
    for (size_t i = 0; i < GB_OPEN_ROUNDS; i++)
        bytes += rounds->open[i].entry_bytes + rounds->open[i].serial_bytes;
    return bytes;
}

/* The round that a push joins. */
static uint64_t round_of(const gb_rounds *rounds, const gb_exchange *push)
{
    const uint64_t oldest = rounds->newest - GB_MIN(rounds->newest, GB_OPEN_ROUNDS - 1);
    return GB_MIN(GB_MAX(push->round, oldest), rounds->newest + 1);
}

static size_t entry_bytes_for(const gb_rounds *rounds, const gb_exchange *push, size_t rows)
{
    const uint64_t round = round_of(rounds, push);
    const size_t before = round > rounds->newest ? 0 : rounds->open[round % GB_OPEN_ROUNDS].count;
    return GB_MIN(before + push->keys.count, rows) * stride_of(&push->runs) * sizeof(float);
}

static size_t growth(size_t has, size_t needs)
{
    return needs > has ? gb_pages_footprint(needs) - gb_pages_footprint(has) : 0;
}

size_t gb_rounds_growth(const gb_rounds *rounds, const gb_exchange *push, size_t rows)
{
    const gb_round_sums *sums = &rounds->open[round_of(rounds, push) % GB_OPEN_ROUNDS];
    return push->round ? growth(sums->entry_bytes, entry_bytes_for(rounds, push, rows)) +
                             growth(sums->serial_bytes, rows * sizeof *sums->serials)
                       : 0;
}

/* Returns the block, or NULL. */
static void *grow(void *block, size_t *has, size_t needs, gb_error *err)
{
    const size_t roomy = needs + needs / 4;
    const size_t bytes = gb_pages_can_spare(4 * growth(*has, roomy)) ? roomy : needs;
    void *grown = gb_pages_resize(block, *has, bytes, err);
    if (grown)
        *has = bytes;
    return grown;
}

static gb_status reserve(gb_round_sums *sums, size_t entry_bytes, size_t rows, gb_error *err)
{
    if (entry_bytes > sums->entry_bytes) {
        float *entries = grow(sums->entries, &sums->entry_bytes, entry_bytes, err);
        if (!entries)
            return GB_OUT_OF_MEMORY;
        sums->entries = entries;
    }
    const size_t had = sums->serial_bytes;
    if (rows * sizeof *sums->serials > had) {
        char *serials = grow(sums->serials, &sums->serial_bytes, rows * sizeof *sums->serials, err);
        if (!serials)
            return GB_OUT_OF_MEMORY;
        memset(serials + had, 0, sums->serial_bytes - had);
        sums->serials = (uint32_t *)serials;
    }
    return GB_OK;
}

gb_status gb_rounds_reserve(gb_rounds *rounds, const gb_exchange *push, size_t rows, gb_error *err)
{
    return push->round ? reserve(&rounds->open[round_of(rounds, push) % GB_OPEN_ROUNDS],
                                 entry_bytes_for(rounds, push, rows), rows, err)
                       : GB_OK;
}

static void forget(gb_round_sums *sums)
{
    sums->closed += sums->count;
    sums->count = 0;
}

/* One push, as the kernels see it. */
typedef struct {
    const gb_exchange *push;
    const uint64_t *positions;
    const gb_index *rows;
    gb_round_sums *sums;
    uint64_t missed; /* rounds */
    size_t columns, runs, stride;
    float *scratch; /* for one change */
} application;

GB_INLINE const float *change_at(const application *job, size_t index)
{
    const gb_dtype wire = job->push->wire;
    const void *change =
        (const char *)job->push->changes.data + index * gb_wire_row_bytes(wire, job->columns);
    if (wire == GB_FLOAT32)
        return change;
    gb_row_from_wire(wire, change, job->columns, job->scratch);
    return job->scratch;
}

GB_INLINE void add(float *restrict row, const float *restrict change, size_t columns)
{
    for (size_t i = 0; i < columns; i++)
        row[i] += change[i];
}

GB_INLINE void add_all(const application *given)
{
    const application job = *given;
    const size_t count = job.push->keys.count;
    const size_t ahead = gb_rows_ahead(job.columns);
    for (size_t i = 0; i < count; i++) {
        if (i % PACED_ROWS == 0)
            gb_pace(PACED_ROWS * (job.columns + GB_PACE_LOOKUP));
        if (i + ahead < count)
            gb_prefetch_floats(gb_index_value(job.rows, job.positions[i + ahead]), job.columns);
        float *row = gb_index_value(job.rows, job.positions[i]);
        const float *change = change_at(&job, i);
        if (job.columns >= GB_FEW_COLUMNS)
            add(row, change, job.columns);
        else
            for (size_t k = 0; k < job.columns % GB_FEW_COLUMNS; k++)
                row[k] += change[k];
    }
}

GB_FOR_EACH_ISA(void, add_all, (const application *job), add_all(job));

/* Sums are taken in lanes of a fixed width, so that they round alike on any CPU. */
enum { LANES = 8 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

GB_INLINE float total(const lanes *x)
{
    return (((*x)[0] + (*x)[4]) + ((*x)[2] + (*x)[6])) +
           (((*x)[1] + (*x)[5]) + ((*x)[3] + (*x)[7]));
}

/* Gives |d|², and |Σd|² with d in the sum. */
GB_INLINE void measure(const float *sum, const float *change, size_t columns, float *own,
                       float *joint)
{
    lanes owns = {0}, joints = {0};
    size_t i = 0;
    for (; i + LANES <= columns; i += LANES) {
        const lanes d = *(const lanes *)(change + i);
        const lanes s = *(const lanes *)(sum + i) + d;
        owns += d * d;
        joints += s * s;
    }
    *own = total(&owns);
    *joint = total(&joints);
    for (; i < columns; i++) {
        *own += change[i] * change[i];
        *joint += (sum[i] + change[i]) * (sum[i] + change[i]);
    }
}

GB_INLINE void move(float *restrict row, float *restrict sum, const float *restrict change,
                    size_t columns, float before, float after)
{
    for (size_t i = 0; i < columns; i++) {
        row[i] += (after - before) * sum[i] + after * change[i];
        sum[i] += change[i];
    }
}

GB_INLINE void combine_run(float *row, float *sum, const float *change, size_t columns,
                           gb_run_rule rule, entry_tail *tail, size_t run)
{
    float factor = 1;
    if (rule == GB_COMBINED) {
        float own = change[0] * change[0], joint = (sum[0] + change[0]) * (sum[0] + change[0]);
        if (columns > 1)
            measure(sum, change, columns, &own, &joint);
        const float ratio = (tail->runs[run].squares += own) / joint;
        factor = ratio < 1 ? ratio : 1; /* 0 / 0 too */
    } else {
        factor /= (float)tail->pushes;
    }
    move(row, sum, change, columns, tail->runs[run].factor, factor);
    tail->runs[run].factor = factor;
}

static const float *shrink_late(const application *job, const float *change, uint32_t pushes)
{
    const float share = 1 / (1 + (float)pushes * (float)job->missed);
    for (size_t run = 0, at = 0; run < job->runs; run++) {
        const gb_row_run each = job->push->runs.items[run];
        for (const size_t end = at + each.columns; at < end; at++)
            job->scratch[at] = change[at] * (each.rule == GB_ADDED ? 1 : share);
    }
    return job->scratch;
}

GB_INLINE void combine_row(const application *job, float *row, float *sum, const float *change)
{
    entry_tail *tail = (entry_tail *)(sum + job->columns);
    if (job->missed)
        change = shrink_late(job, change, tail->pushes);
    tail->pushes++;
    for (size_t run = 0, at = 0; run < job->runs; at += job->push->runs.items[run++].columns) {
        const gb_row_run each = job->push->runs.items[run];
        if (each.rule == GB_ADDED && each.columns == 1)
            row[at] += change[at];
        else if (each.rule == GB_ADDED)
            add(row + at, change + at, each.columns);
        else if (each.columns == 1)
            combine_run(row + at, sum + at, change + at, 1, each.rule, tail, run);
        else
            combine_run(row + at, sum + at, change + at, each.columns, each.rule, tail, run);
    }
}

/* Finds or makes the entries of `count` rows, without a branch that depends on which it is. */
GB_INLINE void enter(const application *job, const uint64_t *positions, size_t count,
                     uint32_t *entries)
{
    gb_round_sums *sums = job->sums;
    uint32_t *serials = sums->serials;
    const uint32_t first = sums->closed + 1, before = sums->count;
    uint32_t used = before;
    for (size_t i = 0; i < count; i++)
        entries[i] = serials[positions[i]]; /* so that the cache misses overlap */
    for (size_t i = 0; i < count; i++) {
        const uint32_t entry = GB_MIN(serials[positions[i]] - first, used);
        used += entry == used;
        serials[positions[i]] = first + entry;
        entries[i] = entry;
    }
    memset(sums->entries + before * job->stride, 0, (used - before) * job->stride * sizeof(float));
    sums->count = used;
}

GB_INLINE void combine_all(const application *given)
{
    enum { MOST_AT_ONCE = 512, BLOCK_FLOATS = 1 << 15 };
    const application job = *given;
    const size_t count = job.push->keys.count;
    const size_t ahead = gb_rows_ahead(job.columns);
    const size_t step = GB_MIN(BLOCK_FLOATS / job.stride + 1, MOST_AT_ONCE);
    for (size_t first = 0; first < count; first += step) {
        uint32_t entries[MOST_AT_ONCE];
        const size_t some = GB_MIN(step, count - first);
        const uint64_t *positions = job.positions + first;
        gb_pace(some * (job.stride + GB_PACE_LOOKUP));
        enter(&job, positions, some, entries);
        for (size_t i = 0; i < some; i++) {
            if (first + i + ahead < count)
                gb_prefetch_floats(gb_index_value(job.rows, positions[i + ahead]), job.columns);
            if (i + ahead < some) {
                const float *later = job.sums->entries + entries[i + ahead] * job.stride;
                gb_prefetch_floats(later, job.columns);
                __builtin_prefetch(later + job.columns + 2 * job.runs + 1);
            }
            float *sum = job.sums->entries + entries[i] * job.stride;
            ((entry_tail *)(sum + job.columns))->position = (uint32_t)positions[i];
            combine_row(&job, gb_index_value(job.rows, positions[i]), sum,
                        change_at(&job, first + i));
        }
    }
}

GB_FOR_EACH_ISA(void, combine_all, (const application *job), combine_all(job));

/* Before the serials would wrap, they are counted from the start again. */
static void renumber(gb_round_sums *sums)
{
    for (size_t i = 0; i < sums->serial_bytes / sizeof *sums->serials; i++)
        sums->serials[i] -= GB_MIN(sums->serials[i], sums->closed);
    sums->closed = 0;
}

void gb_rounds_apply(gb_rounds *rounds, gb_isa isa, const gb_exchange *push,
                     const uint64_t *positions, const gb_index *rows)
{
    const size_t columns = gb_runs_columns(&push->runs);
    GB_AUTO(gb_free) float *scratch = gb_resize(NULL, columns, sizeof *scratch);
    const uint64_t round = round_of(rounds, push);
    const application job = {push,
                             positions,
                             rows,
                             &rounds->open[round % GB_OPEN_ROUNDS],
                             round - GB_MIN(round, push->round),
                             columns,
                             gb_runs_count(&push->runs),
                             stride_of(&push->runs),
                             scratch};
    if (!push->round) {
        add_all_by_isa[isa](&job);
        return;
    }
    for (size_t i = 0; i < GB_OPEN_ROUNDS; i++)
        if (memcmp(&rounds->runs, &push->runs, sizeof push->runs) != 0)
            forget(&rounds->open[i]);
    rounds->runs = push->runs;
    if (round > rounds->newest)
        forget(job.sums);
    rounds->newest = GB_MAX(rounds->newest, round);
    if (job.sums->closed >= UINT32_MAX - rows->count)
        renumber(job.sums);
    combine_all_by_isa[isa](&job);
}

/* The number of the row's entry, which is not below the count if it has none. */
static uint32_t entry_of(const gb_round_sums *sums, size_t position)
{
    const bool has_serial = position < sums->serial_bytes / sizeof *sums->serials;
    return has_serial ? sums->serials[position] - sums->closed - 1 : UINT32_MAX;
}

static entry_tail *tail_at(const gb_rounds *rounds, const gb_round_sums *sums, uint32_t entry)
{
    return (entry_tail *)(sums->entries + entry * stride_of(&rounds->runs) +
                          gb_runs_columns(&rounds->runs));
}

static void link_entry(const gb_rounds *rounds, gb_round_sums *sums, uint32_t entry,
                       size_t position)
{
    tail_at(rounds, sums, entry)->position = (uint32_t)position;
    sums->serials[position] = sums->closed + 1 + entry;
}

void gb_rounds_remove(gb_rounds *rounds, size_t position, size_t last)
{
    for (gb_round_sums *sums = rounds->open; sums < rounds->open + GB_OPEN_ROUNDS; sums++) {
        const uint32_t gone = entry_of(sums, position);
        if (gone < sums->count) {
            const size_t stride = stride_of(&rounds->runs);
            memmove(sums->entries + gone * stride, sums->entries + --sums->count * stride,
                    stride * sizeof(float));
            link_entry(rounds, sums, gone, tail_at(rounds, sums, gone)->position);
            sums->serials[position] = 0;
        }
        const uint32_t moved = entry_of(sums, last);
        if (moved < sums->count) {
            link_entry(rounds, sums, moved, position);
            sums->serials[last] = 0;
        }
    }
}

size_t gb_rounds_entry_floats(const gb_row_runs *runs)
{
    return stride_of(runs);
}

const float *gb_rounds_entry(const gb_rounds *rounds, uint64_t round, size_t position)
{
    const gb_round_sums *sums = &rounds->open[round % GB_OPEN_ROUNDS];
    const uint32_t entry = entry_of(sums, position);
    return entry < sums->count ? sums->entries + entry * stride_of(&rounds->runs) : NULL;
}

void gb_rounds_advance(gb_rounds *rounds, uint64_t newest)
{
    for (uint64_t back = 0; back < GB_OPEN_ROUNDS && newest > rounds->newest + back; back++)
        forget(&rounds->open[(newest - back) % GB_OPEN_ROUNDS]);
    rounds->newest = GB_MAX(rounds->newest, newest);
}

bool gb_rounds_can_adopt(const gb_rounds *rounds, uint64_t round, const gb_row_runs *runs)
{
    return round <= rounds->newest && rounds->newest - round < GB_OPEN_ROUNDS &&
           (!gb_runs_count(&rounds->runs) || memcmp(&rounds->runs, runs, sizeof *runs) == 0);
}

gb_status gb_rounds_reserve_entries(gb_rounds *rounds, uint64_t round, const gb_row_runs *runs,
                                    size_t entries, size_t rows, gb_error *err)
{
    gb_round_sums *sums = &rounds->open[round % GB_OPEN_ROUNDS];
    GB_TRY(reserve(sums, (sums->count + entries) * stride_of(runs) * sizeof(float), rows, err));
    rounds->runs = *runs;
    if (sums->closed >= UINT32_MAX - rows)
        renumber(sums);
    return GB_OK;
}

void gb_rounds_adopt(gb_rounds *rounds, uint64_t round, size_t position, const float *entry)
{
    gb_round_sums *sums = &rounds->open[round % GB_OPEN_ROUNDS];
    const uint32_t own = GB_MIN(entry_of(sums, position), sums->count);
    const size_t stride = stride_of(&rounds->runs);
    sums->count += own == sums->count;
    memcpy(sums->entries + own * stride, entry, stride * sizeof *entry);
    link_entry(rounds, sums, own, position);
}

void gb_rounds_describe(const gb_rounds *rounds, gb_node head)
{
    if (!rounds->newest)
        return;
    const gb_node map = gb_put_map(head, "rounds");
    gb_put_u64(map, "newest", rounds->newest);
    if (!gb_runs_count(&rounds->runs))
        return;
    gb_runs_put(&rounds->runs, map);
    const gb_node counts = gb_put_list(map, "entries");
    for (size_t i = 0; i < GB_OPEN_ROUNDS; i++)
        gb_put_u64(counts, NULL, rounds->open[i].count);
}

void gb_rounds_save(const gb_rounds *rounds, gb_sink *sink)
{
    for (const gb_round_sums *sums = rounds->open; sums < rounds->open + GB_OPEN_ROUNDS; sums++) {
        if (!sums->count)
            continue;
        gb_packer packer = {sink};
        gb_pack(&packer, sums->entries, sums->count * stride_of(&rounds->runs) * sizeof(float));
        gb_packer_finish(&packer);
    }
}

static gb_status load_sums(gb_round_sums *sums, const gb_row_runs *runs, uint32_t count,
                           size_t rows, gb_source *source, gb_error *err)
{
    if (count > rows)
        return gb_fail(err, GB_MALFORMED, "a saved round has more rows than its table");
    const size_t stride = stride_of(runs);
    GB_AUTO(gb_unpacker_release) gb_unpacker unpacker = {source, count * stride * sizeof(float)};
    GB_TRY(reserve(sums, unpacker.unread, rows, err));
    GB_TRY(gb_unpack(&unpacker, sums->entries, unpacker.unread, err));
    for (; sums->count < count; sums->count++) {
        const entry_tail *tail =
            (entry_tail *)(sums->entries + sums->count * stride + gb_runs_columns(runs));
        if (tail->position >= rows || sums->serials[tail->position])
            return gb_fail(err, GB_MALFORMED, "a saved round does not fit its table");
        sums->serials[tail->position] = sums->count + 1;
    }
    return GB_OK;
}

gb_status gb_rounds_load(gb_rounds *rounds, gb_node head, const gb_table_settings *settings,
                         size_t rows, gb_source *source, gb_error *err)
{
    if (!gb_has(head, "rounds"))
        return GB_OK;
    gb_reader in = gb_read(gb_field(head, "rounds"), err);
    rounds->newest = gb_need_u64(&in, "newest", 1, INT64_MAX);
    if (!gb_has(in.map, "runs"))
        return in.status;
    const gb_array entries = gb_need_array(&in, "entries", GB_UINT32);
    GB_TRY(in.status);
    GB_TRY(gb_runs_read(in.map, settings, &rounds->runs, err));
    if (entries.count != GB_OPEN_ROUNDS)
        return gb_fail(err, GB_MALFORMED, "a saved table has %zu open rounds", entries.count);
    const uint32_t *counts = entries.data;
    for (size_t i = 0; i < GB_OPEN_ROUNDS; i++)
        if (counts[i])
            GB_TRY(load_sums(&rounds->open[i], &rounds->runs, counts[i], rows, source, err));
    return GB_OK;
}

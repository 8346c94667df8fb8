/* Taking a parcel into a table's part. */
#include "engine/move/table_private.h"
#include "protocol/reader.h"

static gb_sightings *next_sightings(table_move *move)
{
    return move->sightings.counters ? &move->sightings : &receiver_of(&move->base)->sightings;
}

/* A new part's are like those of the others. */
static gb_status inherit_sightings(gb_table_part *table, gb_node parcel, gb_error *err)
{
    gb_reader in = gb_read(parcel, err);
    const uint64_t buckets = gb_need_u64(&in, "buckets", 1, table->settings.max_candidates + 2);
    const bool by_slot = gb_opt_bool(&in, "by_slot");
    GB_TRY(in.status);
    return table_move_make_sightings(&table->sightings, buckets, by_slot, err);
}

static gb_status take_counters(table_move *move, gb_node parcel, gb_error *err)
{
    gb_reader in = gb_read(parcel, err);
    const uint64_t buckets = gb_need_u64(&in, "buckets", 1, UINT32_MAX);
    const gb_array counters = gb_need_array(&in, "counters", GB_UINT32);
    GB_TRY(in.status);
    const uint32_t *words = counters.data;
    const bool alike = next_sightings(move)->counters &&
                       next_sightings(move)->by_slot == gb_field_is_true(parcel, "by_slot");
    for (size_t i = 0; alike && i + 1 < counters.count; i += COUNTER_WORDS)
        if (words[i] < buckets)
            gb_sightings_adopt(next_sightings(move), words[i + 1], words[i], buckets);
    return GB_OK;
}

typedef struct {
    uint64_t step, round;
    uint32_t clock;
    gb_array keys, rows, stamps, absent, sightings;
    gb_node rounds;
    uint64_t keep_seconds; /* 0 unless it has `versions` */
    gb_array versions;
} arrival;

static bool all_come_from(const gb_part_move *move, uint32_t source, gb_array keys)
{
    for (size_t i = 0; i < keys.count; i++) {
        const uint32_t slot = gb_slot_of(((const uint64_t *)keys.data)[i]);
        if (move->from.shards[move->from.slots[slot]] != source ||
            move->to.slots[slot] != move->to_part)
            return false;
    }
    return source != move->shard;
}

static gb_status read_arrival(const gb_part_move *move, uint32_t source, gb_node parcel,
                              arrival *got, gb_error *err)
{
    const gb_table_part *table = receiver_of(move);
    gb_reader in = gb_read(parcel, err);
    got->step = gb_need_u64(&in, "step", 0, UINT64_MAX);
    got->round = gb_need_u64(&in, "round", 0, INT64_MAX);
    got->clock = (uint32_t)gb_need_u64(&in, "clock", 0, UINT32_MAX);
    got->keys = gb_need_array(&in, "keys", GB_UINT64);
    got->rows = gb_need_array(&in, "rows", GB_FLOAT32);
    got->stamps = gb_table_evicts(table) ? gb_need_array(&in, "stamps", GB_UINT32) : got->keys;
    got->absent = gb_need_array(&in, "absent", GB_UINT64);
    got->sightings = gb_need_array(&in, "sightings", GB_UINT8);
    got->rounds = gb_need_list(&in, "rounds");
    got->keep_seconds = gb_opt_u64(&in, "keep", 0, GB_MAX_KEEP_SECONDS, 0);
    got->versions = got->keep_seconds ? gb_need_array(&in, "versions", GB_UINT64) : got->keys;
    GB_TRY(in.status);
    if (got->rows.count * sizeof(float) != got->keys.count * table->rows.value_size ||
        got->stamps.count != got->keys.count || got->versions.count != got->keys.count ||
        got->sightings.count != got->absent.count)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the arrays of a parcel disagree in size");
    if (!all_come_from(move, source, got->keys) || !all_come_from(move, source, got->absent))
        return gb_fail(err, GB_OUT_OF_RANGE, "a parcel has keys that don't move here");
    return GB_OK;
}

/* Under `max_age` a clock counts pushes, so the steps tell just how two clocks differ. A new part
 * takes no calls yet, and follows its sources. */
static uint32_t align_clocks(table_move *move, uint32_t source, const arrival *got)
{
    gb_table_part *table = receiver_of(&move->base);
    clocks *heard = &move->heard;
    if (!heard->known[source]) {
        const uint32_t ahead = table->settings.max_age ? (uint32_t)(got->step - table->step) : 0;
        heard->offsets[source] = table->ages.clock + ahead - got->clock;
        heard->known[source] = true;
    }
    const uint32_t clock = got->clock + heard->offsets[source];
    const bool first = !move->base.held.table && !table->step && !table->rows.count;
    if (first || is_after(clock, heard->latest))
        heard->latest = clock;
    if (!move->base.held.table && heard->latest == clock) {
        table->ages.clock = clock;
        table->step = got->step;
    }
    if (!move->base.held.table)
        gb_rounds_advance(&table->rounds, got->round);
    return heard->offsets[source];
}

static gb_status take_round(gb_table_part *table, gb_node map, const uint64_t *positions,
                            size_t count, gb_error *err)
{
    gb_row_runs runs;
    gb_reader in = gb_read(map, err);
    const uint64_t round = gb_need_u64(&in, "round", 1, INT64_MAX);
    const gb_array places = gb_need_array(&in, "places", GB_UINT32);
    const gb_array sums = gb_need_array(&in, "sums", GB_FLOAT32);
    GB_TRY(in.status);
    GB_TRY(gb_runs_read(map, &table->settings, &runs, err));
    const size_t floats = gb_rounds_entry_floats(&runs);
    if (sums.count != places.count * floats)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the sums of a round disagree with its rows");
    if (!gb_rounds_can_adopt(&table->rounds, round, &runs))
        return GB_OK;
    GB_TRY(gb_rounds_reserve_entries(&table->rounds, round, &runs, places.count, table->rows.count,
                                     err));
    for (size_t i = 0; i < places.count; i++) {
        const uint32_t place = ((const uint32_t *)places.data)[i];
        if (place < count)
            gb_rounds_adopt(&table->rounds, round, positions[place],
                            (const float *)sums.data + i * floats);
    }
    return GB_OK;
}

/* Rows from a part that is not tracked are older than any cursor. */
static gb_status take_history(const gb_part_move *move, uint32_t source, gb_node parcel,
                              const arrival *got, const uint64_t *positions, gb_error *err)
{
    gb_history *history = receiver_of(move)->history;
    history->keep_seconds = GB_MAX(history->keep_seconds, got->keep_seconds);
    const uint64_t *versions = got->versions.data;
    for (size_t i = 0; i < got->keys.count; i++) {
        const uint64_t version = got->keep_seconds ? GB_MIN(versions[i], INT64_MAX - 1) : 0;
        gb_versions_set(&history->rows, positions[i], version);
        history->version = GB_MAX(history->version, version + 1);
    }
    if (!gb_field_is_true(parcel, "last"))
        return GB_OK;
    const gb_slot_bits slots =
        table_move_slots_between(move, gb_layout_part_on(&move->from, source), move->to_part);
    gb_history_forget_slots(history, &slots);
    return gb_has(parcel, "history")
               ? gb_history_take_over(history, gb_field(parcel, "history"), err)
               : GB_OK;
}

gb_status table_move_take(gb_part_move *base, uint32_t source, gb_node parcel, gb_error *err)
{
    table_move *move = (table_move *)base;
    if (!base->held.table && !move->heard.any && base->spare.table->sightings.counters)
        GB_TRY(inherit_sightings(base->spare.table, parcel, err));
    move->heard.any = true;
    if (gb_has(parcel, "counters"))
        return take_counters(move, parcel, err);
    gb_table_part *table = receiver_of(base);
    arrival got;
    GB_TRY(read_arrival(base, source, parcel, &got, err));
    const uint64_t *keys = got.keys.data, *absent = got.absent.data;
    GB_TRY(gb_table_part_reserve(table, gb_table_part_missing(table, keys, got.keys.count), err));
    if (got.keep_seconds)
        GB_TRY(gb_table_part_begin_history(table, err));
    const uint32_t offset = align_clocks(move, source, &got);
    const gb_row_owner owner = gb_table_row_owner(table);
    gb_ages_remove(&table->ages, &table->rows, &owner, absent, got.absent.count);
    GB_AUTO(gb_free) uint64_t *positions = gb_resize(NULL, got.keys.count + 1, sizeof *positions);
    gb_index_add(&table->rows, keys, got.keys.count, table->blank, positions);
    gb_table_take_census(table);
    const size_t size = table->rows.value_size;
    gb_sightings *sightings = next_sightings(move);
    for (size_t i = 0; i < got.keys.count; i++) {
        memcpy(gb_table_row(table, positions[i]), (const char *)got.rows.data + i * size, size);
        if (gb_table_evicts(table))
            table->ages.stamps[positions[i]] = ((const uint32_t *)got.stamps.data)[i] + offset;
        if (sightings->counters)
            gb_sightings_set(sightings, keys[i], 0);
    }
    for (size_t i = 0; sightings->counters && i < got.absent.count; i++)
        gb_sightings_set(sightings, absent[i], ((const uint8_t *)got.sightings.data)[i]);
    if (table->history)
        GB_TRY(take_history(base, source, parcel, &got, positions, err));
    for (size_t i = 0; i < gb_length(got.rounds); i++)
        GB_TRY(take_round(table, gb_item(got.rounds, i), positions, got.keys.count, err));
    return GB_OK;
}

/* Moving a table by slots, in place: keys arrive in the part's own index, and leave it later, as
 * strangers (table/census.c). So a part that only gives keys away needs no room for a copy.
 *
 * First go the counters of keys that wait for admission, then the rows from the last position to
 * the first, which misses none, and then the keys that have changed. A parcel has `keys` with their
 * whole `rows`, `stamps` and sums of open `rounds`, and `absent` keys with their `sightings`.
 * Of a followed table it has the rows' `versions`, and the last one has the slots' `history`. */
#include "engine/memory/packer.h"
#include "engine/move/kind.h"
#include "engine/table/table_private.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum { NOTED_AT_ONCE = 256, COUNTER_WORDS = 2 };

/* Each part has its own clock for ages. It is saved as its bytes. */
typedef struct {
    uint32_t offsets[GB_MAX_SHARDS]; /* by source: from its stamps to those here */
    uint8_t known[GB_MAX_SHARDS];
    uint32_t any;    /* parcel has arrived */
    uint32_t latest; /* no stamp that has arrived is after it */
} clocks;

typedef struct {
    gb_part_move base;
    uint32_t slots[GB_MAX_SHARDS]; /* by next part: how many go there from this shard */

    /* Saved. The sightings are the next of a part that needs larger ones, as others go. */
    clocks heard;
    gb_sightings sightings;

    gb_table_watcher watcher;
    size_t next_counter;
    size_t unswept;   /* positions */
    gb_index changed; /* keys */
    bool last_is_due;
} table_move;

static bool leaves(const gb_part_move *move, uint64_t key)
{
    const uint32_t slot = gb_slot_of(key);
    return move->from.slots[slot] == move->from_part && move->to.slots[slot] != move->to_part;
}

static bool sends_to(const table_move *move, uint32_t part)
{
    return move->slots[part] && (int)part != move->base.to_part;
}

static bool sends_any(const table_move *move)
{
    for (uint32_t part = 0; part < move->base.to.part_count; part++)
        if (sends_to(move, part))
            return true;
    return false;
}

static gb_table_part *receiver_of(const gb_part_move *move)
{
    return move->held.table ? move->held.table : move->spare.table;
}

static size_t key_bytes(const gb_table_part *table)
{
    return sizeof(uint64_t) + table->rows.value_size;
}

static gb_status make_sightings(gb_sightings *sightings, size_t buckets, bool by_slot,
                                gb_error *err)
{
    gb_sightings made;
    GB_TRY(gb_sightings_init(&made, gb_sightings_share(buckets), err));
    gb_sightings_release(sightings);
    *sightings = made;
    sightings->by_slot = by_slot;
    return GB_OK;
}

static gb_status init(gb_part_move *base, gb_node order, gb_error *err)
{
    table_move *move = (table_move *)base;
    move->changed.value_size = 1;
    gb_move_count_slots(base, move->slots);
    if (base->to_part < 0)
        return GB_OK;
    if (!base->held.table) {
        GB_AUTO_MSG *description = gb_msg_from(order);
        gb_layout_write_map(&base->to, gb_root(description));
        return gb_table_part_new(gb_root(description), base->shard, &base->spare.table, err);
    }
    const gb_table_part *table = base->held.table;
    move->heard.latest = table->ages.clock;
    if (!table->sightings.counters || base->to.part_count >= base->from.part_count)
        return GB_OK;
    /* Each bucket must split into whole ones, or a key's counter could meet old copies of itself.
     */
    const size_t buckets = gb_sightings_buckets(&table->sightings);
    const size_t factor = table->settings.max_candidates / base->to.part_count /
                              (gb_sightings_share(buckets + 1) + 1) +
                          1;
    return make_sightings(&move->sightings, factor * buckets, table->sightings.by_slot, err);
}

static void release(gb_part_move *base)
{
    table_move *move = (table_move *)base;
    gb_table_part *table = base->held.table;
    if (table)
        table->watcher = NULL;
    /* Slots may come back from a shard that has stopped tracking, and so without their history. */
    if (table && table->history)
        gb_history_forget_others(table->history);
    gb_index_clear(&move->changed);
    gb_sightings_release(&move->sightings);
}

/* By next part. Those that stay count too. */
static void count_keys(const gb_part_move *move, uint64_t keys[GB_MAX_SHARDS])
{
    memset(keys, 0, GB_MAX_SHARDS * sizeof *keys);
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        if (move->from.slots[slot] == move->from_part)
            keys[move->to.slots[slot]] += move->held.table->census.keys[slot];
}

static void estimate(const gb_part_move *base, uint64_t *memory, uint64_t *bytes)
{
    enum { INDEX_BYTES = 12 };
    const gb_table_part *table = base->held.table;
    const size_t beside = INDEX_BYTES + (gb_table_evicts(table) ? sizeof(uint32_t) : 0) +
                          (table->history ? sizeof(uint64_t) : 0);
    uint64_t keys[GB_MAX_SHARDS];
    count_keys(base, keys);
    for (uint32_t part = 0; part < base->to.part_count; part++) {
        if ((int)part == base->to_part)
            continue;
        memory[base->to.shards[part]] += keys[part] * (key_bytes(table) + beside);
        bytes[base->to.shards[part]] += keys[part] * key_bytes(table);
    }
}

static void note_changed(void *context, const uint64_t *keys, const uint64_t *positions,
                         size_t count)
{
    table_move *move = context;
    for (size_t at = 0; at < count && move->base.failure.code == GB_OK; at += NOTED_AT_ONCE) {
        uint64_t noted[NOTED_AT_ONCE];
        size_t some = 0;
        for (size_t i = at; i < GB_MIN(at + NOTED_AT_ONCE, count); i++)
            if (!(positions && positions[i] < move->unswept) && leaves(&move->base, keys[i]))
                noted[some++] = keys[i];
        /* A shard that is full must be able to give keys away, so this may pass its limit. */
        const bool enforced = gb_pages_enforce_limit(false);
        gb_error err;
        if (gb_index_reserve_keys(&move->changed, noted, some, &err) == GB_OK)
            gb_index_add(&move->changed, noted, some, "", NULL);
        else
            move->base.failure = err;
        gb_pages_enforce_limit(enforced);
    }
    /* A removal frees the last position, which a new key may take after the sweep has begun. */
    if (!positions)
        move->unswept = GB_MIN(move->unswept, move->base.held.table->rows.count - 1);
}

static void start(gb_part_move *base)
{
    table_move *move = (table_move *)base;
    gb_table_part *table = base->held.table;
    if (!sends_any(move)) {
        move->next_counter = SIZE_MAX;
        return;
    }
    move->unswept = table->rows.count;
    move->watcher = (gb_table_watcher){move, note_changed};
    table->watcher = &move->watcher;
}

static void pause_sending(gb_part_move *base)
{
    ((table_move *)base)->last_is_due = base->held.table->history && sends_any((table_move *)base);
}

static size_t counters_left(const table_move *move)
{
    const size_t count = move->base.held.table->sightings.bytes / sizeof(uint32_t);
    return count - GB_MIN(count, move->next_counter);
}

static void add_backlog(const gb_part_move *base, gb_backlog *backlog)
{
    const table_move *move = (const table_move *)base;
    const gb_table_part *table = base->held.table;
    uint64_t slots = 0, leaving = 0;
    for (uint32_t part = 0; move->unswept && part < base->to.part_count; part++) {
        slots += move->slots[part];
        leaving += sends_to(move, part) ? move->slots[part] : 0;
    }
    const bool sweeping = move->unswept || counters_left(move);
    const uint64_t keys = move->changed.count + (slots ? move->unswept * leaving / slots : 0);
    backlog->bytes += keys * key_bytes(table) + (sweeping || move->last_is_due);
    backlog->sweeping |= sweeping;
}

static gb_node new_parcel(const gb_part_move *move, gb_shipment *shipment, uint32_t part,
                          size_t keys)
{
    const gb_table_part *table = move->held.table;
    const gb_node parcel =
        gb_move_parcel(move, shipment, move->to.shards[part], keys * (key_bytes(table) + 16));
    gb_put_u64(parcel, "buckets", gb_sightings_buckets(&table->sightings));
    gb_put_bool(parcel, "by_slot", table->sightings.by_slot);
    gb_put_u64(parcel, "step", table->step);
    gb_put_u64(parcel, "clock", table->ages.clock);
    gb_put_u64(parcel, "round", table->rounds.newest);
    return parcel;
}

/* One of 1.0.0 doesn't tell its key's slot, so every part that gets keys gets it. */
static bool counter_goes_to(const gb_part_move *move, uint32_t counter, uint32_t part)
{
    const uint32_t slot = gb_sightings_slot_of(counter);
    return counter && (!move->held.table->sightings.by_slot ||
                       (move->from.slots[slot] == move->from_part && move->to.slots[slot] == part));
}

static void pack_counters(table_move *move, gb_shipment *shipment)
{
    const gb_sightings *sightings = &move->base.held.table->sightings;
    const size_t count = GB_MIN(counters_left(move), shipment->room / sizeof(uint32_t) + 1);
    GB_AUTO(gb_free) uint32_t *going = gb_resize(NULL, count, COUNTER_WORDS * sizeof *going);
    for (uint32_t part = 0; part < move->base.to.part_count; part++) {
        if (!sends_to(move, part))
            continue;
        size_t words = 0;
        for (size_t at = move->next_counter; at < move->next_counter + count; at++) {
            if (!counter_goes_to(&move->base, sightings->counters[at], part))
                continue;
            going[words++] = (uint32_t)gb_sightings_bucket_at(at);
            going[words++] = sightings->counters[at];
        }
        gb_move_spend(&shipment->room, count / 4 + words * sizeof *going + 1);
        if (!words)
            continue;
        const gb_node parcel = new_parcel(&move->base, shipment, part, 0);
        gb_put_array(parcel, "counters", (gb_array){GB_UINT32, words, going});
    }
    move->next_counter += count;
}

/* A key that is to go, and its position or GB_ABSENT. */
typedef struct {
    uint64_t key, position;
    uint32_t part;
} departure;

static int by_part_present_first(const void *left, const void *right)
{
    const departure *a = left, *b = right;
    if (a->part != b->part)
        return a->part < b->part ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static void put_round(const gb_table_part *table, uint64_t round, const departure *rows,
                      size_t count, gb_node list)
{
    size_t touched = 0;
    for (size_t i = 0; i < count; i++)
        touched += gb_rounds_entry(&table->rounds, round, rows[i].position) != NULL;
    if (!touched)
        return;
    const size_t floats = gb_rounds_entry_floats(&table->rounds.runs);
    const gb_node map = gb_put_map(list, NULL);
    gb_put_u64(map, "round", round);
    gb_runs_put(&table->rounds.runs, map);
    uint32_t *places = gb_put_new_array(map, "places", GB_UINT32, touched);
    float *sums = gb_put_new_array(map, "sums", GB_FLOAT32, touched * floats);
    for (size_t i = 0; i < count; i++) {
        const float *entry = gb_rounds_entry(&table->rounds, round, rows[i].position);
        if (!entry)
            continue;
        *places++ = (uint32_t)i;
        sums = (float *)memcpy(sums, entry, floats * sizeof *sums) + floats;
    }
}

static void put_present(const gb_table_part *table, const departure *rows, size_t count,
                        gb_node parcel)
{
    const size_t size = table->rows.value_size;
    uint64_t *keys = gb_put_new_array(parcel, "keys", GB_UINT64, count);
    char *values = gb_put_new_array(parcel, "rows", GB_FLOAT32, count * size / sizeof(float));
    uint32_t *stamps =
        gb_table_evicts(table) ? gb_put_new_array(parcel, "stamps", GB_UINT32, count) : NULL;
    for (size_t i = 0; i < count; i++) {
        keys[i] = rows[i].key;
        memcpy(values + i * size, gb_table_row(table, rows[i].position), size);
        if (stamps)
            stamps[i] = table->ages.stamps[rows[i].position];
    }
    const gb_node rounds = gb_put_list(parcel, "rounds");
    for (uint64_t back = GB_MIN(GB_OPEN_ROUNDS, table->rounds.newest); back-- > 0;)
        put_round(table, table->rounds.newest - back, rows, count, rounds);
}

static gb_slot_bits slots_between(const gb_part_move *move, int from_part, int to_part)
{
    gb_slot_bits slots = {0};
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        gb_slot_bit_set(&slots, slot,
                        move->from.slots[slot] == from_part && move->to.slots[slot] == to_part);
    return slots;
}

static void put_versions(const gb_history *history, const departure *rows, size_t count,
                         gb_node parcel)
{
    gb_put_u64(parcel, "keep", history->keep_seconds);
    uint64_t *versions = gb_put_new_array(parcel, "versions", GB_UINT64, count);
    for (size_t i = 0; i < count; i++)
        versions[i] = gb_version_at(&history->rows, rows[i].position);
}

static void put_history(const gb_part_move *move, uint32_t part, gb_node parcel, size_t *room)
{
    const gb_slot_bits slots = slots_between(move, move->from_part, (int)part);
    const size_t before = gb_msg_payload_bytes(parcel.msg);
    gb_history_hand_over(move->held.table->history, &slots, gb_put_map(parcel, "history"));
    gb_move_spend(room, gb_msg_payload_bytes(parcel.msg) - before);
}

static void put_absent(const gb_table_part *table, const departure *gone, size_t count,
                       gb_node parcel)
{
    uint64_t *keys = gb_put_new_array(parcel, "absent", GB_UINT64, count);
    uint8_t *seen = gb_put_new_array(parcel, "sightings", GB_UINT8, count);
    for (size_t i = 0; i < count; i++) {
        keys[i] = gone[i].key;
        seen[i] = table->sightings.counters ? gb_sightings_get(&table->sightings, keys[i]) : 0;
    }
}

static size_t take_unswept(table_move *move, departure *leaving, size_t most, size_t *room)
{
    const uint64_t *keys = move->base.held.table->rows.keys;
    size_t count = 0;
    for (; move->unswept && count < most && *room; gb_move_spend(room, 2))
        if (leaves(&move->base, keys[--move->unswept]))
            leaving[count++] = (departure){keys[move->unswept], move->unswept};
    return count;
}

static size_t take_changed(table_move *move, departure *leaving, size_t most)
{
    gb_index *changed = &move->changed;
    const size_t count = GB_MIN(changed->count, most), first = changed->count - count;
    GB_AUTO(gb_free) uint64_t *positions = gb_resize(NULL, count + 1, sizeof *positions);
    if (count)
        gb_index_find(&move->base.held.table->rows, changed->keys + first, count, positions);
    for (size_t i = count; i-- > 0;) {
        leaving[i] = (departure){changed->keys[first + i], positions[i]};
        gb_index_remove(changed, first + i);
    }
    if (!changed->count)
        gb_index_clear(changed);
    return count;
}

static void pack_rows(table_move *move, gb_shipment *shipment)
{
    const gb_part_move *base = &move->base;
    const gb_table_part *table = base->held.table;
    const size_t key_work = GB_MAX(key_bytes(table), GB_MOVE_KEY_WORK);
    const size_t most = shipment->room / key_work + 1;
    GB_AUTO(gb_free) departure *leaving = gb_resize(NULL, most, sizeof *leaving);
    const size_t count = move->unswept ? take_unswept(move, leaving, most, &shipment->room)
                                       : take_changed(move, leaving, most);
    gb_move_spend(&shipment->room, count * key_work);
    const bool last = move->last_is_due && !move->unswept && !move->changed.count;
    move->last_is_due &= !last;
    for (size_t i = 0; i < count; i++)
        leaving[i].part = gb_layout_part_of(&base->to, leaving[i].key);
    qsort(leaving, count, sizeof *leaving, by_part_present_first);
    for (size_t part = 0, end = 0; part < base->to.part_count; part++) {
        const size_t first = end;
        size_t present = 0;
        for (; end < count && leaving[end].part == part; end++)
            present += leaving[end].position != GB_ABSENT;
        if (end == first && !(last && sends_to(move, (uint32_t)part)))
            continue;
        const gb_node parcel = new_parcel(base, shipment, (uint32_t)part, present);
        put_present(table, leaving + first, present, parcel);
        put_absent(table, leaving + first + present, end - first - present, parcel);
        gb_put_bool(parcel, "last", last);
        if (table->history)
            put_versions(table->history, leaving + first, present, parcel);
        if (table->history && last)
            put_history(base, (uint32_t)part, parcel, &shipment->room);
    }
}

static void pack(gb_part_move *base, gb_shipment *shipment)
{
    table_move *move = (table_move *)base;
    if (counters_left(move))
        pack_counters(move, shipment);
    else if (move->unswept || move->changed.count || move->last_is_due)
        pack_rows(move, shipment);
}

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
    return make_sightings(&table->sightings, buckets, by_slot, err);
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

static bool is_after(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) > 0;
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
        slots_between(move, gb_layout_part_on(&move->from, source), move->to_part);
    gb_history_forget_slots(history, &slots);
    return gb_has(parcel, "history")
               ? gb_history_take_over(history, gb_field(parcel, "history"), err)
               : GB_OK;
}

static gb_status take(gb_part_move *base, uint32_t source, gb_node parcel, gb_error *err)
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

static void report(const gb_part_move *move, gb_node list)
{
    const gb_table_part *table = move->held.table;
    const gb_node map = gb_put_map(list, NULL);
    gb_put_u64(map, "object", move->from.object);
    gb_put_u64(map, "step", table->step);
    gb_put_u64(map, "round", table->rounds.newest);
    uint64_t keys[GB_MAX_SHARDS];
    count_keys(move, keys);
    if (table->settings.max_keys)
        gb_put_plain_array(map, "keys", (gb_array){GB_UINT64, move->to.part_count, keys});
}

static void set_step_and_clock(table_move *move, gb_table_part *table, uint64_t step)
{
    const uint32_t own = table->ages.clock;
    const uint32_t latest = is_after(move->heard.latest, own) ? move->heard.latest : own;
    if (gb_table_evicts(table))
        gb_ages_set_clock(&table->ages, table->rows.count, latest,
                          table->settings.max_age ? own + (uint32_t)(step - table->step) : latest);
    table->step = step;
}

static bool finish(gb_part_move *base, gb_node terms)
{
    table_move *move = (table_move *)base;
    if (base->to_part < 0)
        return false;
    gb_table_part *table = receiver_of(base);
    gb_table_set_map(table, &base->to, (uint32_t)base->to_part);
    if (move->sightings.counters) {
        gb_sightings_adopt_all(&move->sightings, &table->sightings, &base->from,
                               (uint32_t)base->from_part);
        const gb_sightings old = table->sightings;
        table->sightings = move->sightings;
        move->sightings = old;
    }
    gb_error ignored; /* whatever the terms lack stays as it is */
    gb_reader in = gb_read(terms, &ignored);
    set_step_and_clock(move, table, gb_opt_u64(&in, "step", 0, UINT64_MAX, table->step));
    gb_rounds_advance(&table->rounds, gb_opt_u64(&in, "round", 0, INT64_MAX, 0));
    table->key_share = gb_opt_u64(&in, "key_share", 0, UINT64_MAX, table->key_share);
    if (gb_has(terms, "lr"))
        gb_table_part_set_lr(table, gb_need_f64(&in, "lr"), &ignored);
    return base->held.table != NULL;
}

static void save(const gb_part_move *base, gb_sink *sink)
{
    const table_move *move = (const table_move *)base;
    gb_packer packer = {sink};
    gb_pack(&packer, &move->heard, sizeof move->heard);
    gb_pack(&packer, move->sightings.counters, move->sightings.bytes);
    gb_packer_finish(&packer);
}

static gb_status load(gb_part_move *base, gb_source *source, gb_error *err)
{
    table_move *move = (table_move *)base;
    GB_AUTO(gb_unpacker_release)
    gb_unpacker unpacker = {source, sizeof move->heard + move->sightings.bytes};
    GB_TRY(gb_unpack(&unpacker, &move->heard, sizeof move->heard, err));
    return gb_unpack(&unpacker, move->sightings.counters, move->sightings.bytes, err);
}

const gb_move_kind gb_table_move = {
    sizeof(table_move), init,         release,      estimate, start,
    pause_sending,      add_backlog,  pack,         take,     .report = report,
    .finish = finish,   .save = save, .load = load,
};

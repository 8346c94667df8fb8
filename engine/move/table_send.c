/* Packing the keys that leave a table's part. */
#include "engine/move/table_private.h"

#include <stdlib.h>

enum { NOTED_AT_ONCE = 256 };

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

void table_move_start(gb_part_move *base)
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

void table_move_pause(gb_part_move *base)
{
    ((table_move *)base)->last_is_due = base->held.table->history && sends_any((table_move *)base);
}

static size_t counters_left(const table_move *move)
{
    const size_t count = move->base.held.table->sightings.bytes / sizeof(uint32_t);
    return count - GB_MIN(count, move->next_counter);
}

void table_move_add_backlog(const gb_part_move *base, gb_backlog *backlog)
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
    const gb_slot_bits slots = table_move_slots_between(move, move->from_part, (int)part);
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

void table_move_pack(gb_part_move *base, gb_shipment *shipment)
{
    table_move *move = (table_move *)base;
    if (counters_left(move))
        pack_counters(move, shipment);
    else if (move->unswept || move->changed.count || move->last_is_due)
        pack_rows(move, shipment);
}

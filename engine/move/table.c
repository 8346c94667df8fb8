/* How a table's move begins and ends, and what is saved of it. */
#include "engine/memory/packer.h"
#include "engine/move/table_private.h"
#include "protocol/reader.h"

gb_status table_move_make_sightings(gb_sightings *sightings, size_t buckets, bool by_slot,
                                    gb_error *err)
{
    gb_sightings made;
    GB_TRY(gb_sightings_init(&made, gb_sightings_share(buckets), err));
    gb_sightings_release(sightings);
    *sightings = made;
    sightings->by_slot = by_slot;
    return GB_OK;
}

gb_slot_bits table_move_slots_between(const gb_part_move *move, int from_part, int to_part)
{
    gb_slot_bits slots = {0};
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        gb_slot_bit_set(&slots, slot,
                        move->from.slots[slot] == from_part && move->to.slots[slot] == to_part);
    return slots;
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
    return table_move_make_sightings(&move->sightings, factor * buckets, table->sightings.by_slot,
                                     err);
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
    sizeof(table_move),
    init,
    release,
    estimate,
    table_move_start,
    table_move_pause,
    table_move_add_backlog,
    table_move_pack,
    table_move_take,
    .report = report,
    .finish = finish,
    .save = save,
    .load = load,
};

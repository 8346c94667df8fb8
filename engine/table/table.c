/* Making, describing, saving and loading a table's part. */
#include "engine/table/table.h"
#include "engine/memory/packer.h"
#include "engine/optimizer/optimizer.h"
#include "engine/table/table_private.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LOADED_AT_ONCE = 1024 };

/* What a snapshot has beside the description. */
typedef struct {
    uint32_t shard, clock, oldest;
    uint64_t step, evicted, count;
    uint64_t imported_table, imported_digest;
    bool counts_by_slot;
} saved_table;

static const gb_member table_schema[] = {
    GB_REQUIRED(saved_table, shard),          GB_REQUIRED(saved_table, clock),
    GB_REQUIRED(saved_table, oldest),         GB_REQUIRED(saved_table, step),
    GB_REQUIRED(saved_table, evicted),        GB_REQUIRED(saved_table, count),
    GB_OPTIONAL(saved_table, imported_table), GB_OPTIONAL(saved_table, imported_digest),
    GB_OPTIONAL(saved_table, counts_by_slot), {0}};

gb_status gb_table_part_new(gb_node description, uint32_t shard, gb_table_part **tablep,
                            gb_error *err)
{
    GB_AUTO(gb_table_part_destroy) gb_table_part *table = gb_alloc(1, sizeof *table);
    const gb_table_settings *settings = &table->settings;
    GB_TRY(gb_table_description_read(description, &table->settings, &table->layout, err));
    const int part = gb_layout_part_on(&table->layout, shard);
    if (part < 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "object %" PRIu64 " has no part for shard %u",
                       table->layout.object, shard);
    table->part = (uint32_t)part;
    table->isa = gb_cpu_isa();
    const uint32_t parts = table->layout.part_count;
    const uint64_t even_share =
        settings->max_keys / parts + (table->part < settings->max_keys % parts);
    gb_reader in = gb_read(description, err);
    table->step = gb_opt_u64(&in, "step", 0, UINT64_MAX, 0);
    table->key_share = gb_opt_u64(&in, "key_share", 0, UINT64_MAX, even_share);
    const uint64_t candidates =
        gb_opt_u64(&in, "candidate_share", 0, UINT64_MAX / 8, settings->max_candidates / parts);
    GB_TRY(in.status);
    const size_t width = settings->dim + gb_table_state_floats(settings);
    table->rows.value_size = (uint32_t)(width * sizeof(float));
    table->blank = gb_alloc(width, sizeof(float));
    gb_optimizer_init_state(&settings->optimizer, settings->dim, table->blank + settings->dim);
    if (settings->admit_after > 1)
        GB_TRY(gb_sightings_init(&table->sightings, candidates, err));
    *tablep = GB_MOVE(table);
    return GB_OK;
}

void gb_table_part_make_legacy(gb_table_part *table)
{
    table->sightings.by_slot = false;
}

void gb_table_part_destroy(gb_table_part **tablep)
{
    gb_table_part *table = *tablep;
    if (!table)
        return;
    gb_index_clear(&table->rows);
    gb_sightings_release(&table->sightings);
    gb_ages_release(&table->ages);
    gb_rounds_close(&table->rounds);
    gb_history_destroy(&table->history);
    free(table->blank);
    gb_free(tablep);
}

const gb_table_settings *gb_table_part_settings(const gb_table_part *table)
{
    return &table->settings;
}

const gb_layout *gb_table_part_layout(const gb_table_part *table)
{
    return &table->layout;
}

uint64_t gb_table_part_step(const gb_table_part *table)
{
    return table->step;
}

void gb_table_part_set_step(gb_table_part *table, uint64_t step)
{
    table->step = step;
}

void gb_table_part_age(gb_table_part *table, uint32_t pushes)
{
    if (gb_table_evicts(table))
        table->ages.clock += pushes;
}

gb_imported gb_table_part_imported(const gb_table_part *table)
{
    return table->imported;
}

void gb_table_part_set_imported(gb_table_part *table, gb_imported imported)
{
    table->imported = imported;
    gb_table_part_trim(table);
}

gb_slot_bits gb_table_part_slots(const gb_table_part *table)
{
    gb_slot_bits slots = {0};
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        gb_slot_bit_set(&slots, slot, table->layout.slots[slot] == table->part);
    return slots;
}

gb_status gb_table_part_begin_history(gb_table_part *table, gb_error *err)
{
    const gb_slot_bits slots = gb_table_part_slots(table);
    return table->history ? GB_OK : gb_history_new(&table->rows, &slots, &table->history, err);
}

gb_status gb_table_part_set_lr(gb_table_part *table, double lr, gb_error *err)
{
    return gb_optimizer_set(&table->settings.optimizer, "lr", lr, err);
}

gb_status gb_table_part_check(const gb_table_part *table, const gb_table_access *access,
                              gb_error *err)
{
    const gb_layout *layout = &table->layout;
    for (size_t i = 0; layout->part_count > 1 && i < access->count; i++) {
        const uint32_t part = layout->slots[gb_slot_of(access->keys[i])];
        if (part != table->part)
            return gb_fail(err, GB_OUT_OF_RANGE, "key %" PRIu64 " is on shard %u, not on shard %u",
                           access->keys[i], layout->shards[part], layout->shards[table->part]);
    }
    return GB_OK;
}

/* Fits what is kept by position to the index. */
static gb_status fit_to_rows(gb_table_part *table, gb_error *err)
{
    if (table->history)
        GB_TRY(gb_versions_fit(&table->history->rows, table->rows.key_capacity, err));
    return gb_table_evicts(table) ? gb_ages_fit(&table->ages, &table->rows, err) : GB_OK;
}

gb_status gb_table_part_reserve(gb_table_part *table, size_t extra, gb_error *err)
{
    GB_TRY(gb_index_reserve(&table->rows, extra, err));
    GB_TRY(fit_to_rows(table, err));
    if (table->ages.stamps)
        gb_index_prefault(&table->rows, table->ages.stamps, sizeof *table->ages.stamps, extra);
    if (table->history)
        gb_index_prefault(&table->rows, table->history->rows.levels[0], sizeof(uint64_t), extra);
    return GB_OK;
}

void gb_table_part_trim(gb_table_part *table)
{
    gb_index_trim(&table->rows);
    gb_error ignored; /* it only shrinks, and else keeps what it has */
    fit_to_rows(table, &ignored);
}

static size_t history_growth(const gb_table_part *table, size_t keys)
{
    if (!table->history || keys <= table->history->rows.sizes[0])
        return 0;
    return gb_versions_bytes(keys) - gb_versions_bytes(table->history->rows.sizes[0]);
}

size_t gb_table_part_missing(const gb_table_part *table, const uint64_t *keys, size_t count)
{
    return gb_index_missing(&table->rows, keys, count);
}

size_t gb_table_part_growth(const gb_table_part *table, size_t extra)
{
    const size_t stamps = gb_table_evicts(table) ? table->rows.count + extra : 0;
    return gb_index_growth(&table->rows, extra) + history_growth(table, table->rows.count + extra) +
           (stamps - GB_MIN(stamps, table->ages.capacity)) * sizeof *table->ages.stamps;
}

gb_part_size gb_table_part_size(const gb_table_part *table)
{
    const size_t history = table->history ? gb_history_bytes(table->history, table->rows.count) : 0;
    return (gb_part_size){gb_index_bytes(&table->rows) + history + table->sightings.bytes +
                              gb_rounds_bytes(&table->rounds) +
                              gb_ages_bytes(&table->ages, table->rows.count),
                          gb_table_part_count(table)};
}

void gb_table_part_report(const gb_table_part *table, gb_node map)
{
    gb_put_u64(map, "bytes", gb_table_part_size(table).bytes);
    gb_put_u64(map, "entries", gb_table_part_count(table));
    gb_put_u64(map, "step", table->step);
    gb_put_u64(map, "evicted", table->evicted);
    if (table->history)
        gb_put_bool(map, "tracked", true);
}

static size_t stamp_bytes(const gb_table_part *table, size_t keys)
{
    return gb_table_evicts(table) ? keys * sizeof *table->ages.stamps : 0;
}

void gb_table_part_save(const gb_table_part *table, gb_sink *sink)
{
    const gb_index *rows = &table->rows;
    GB_AUTO_MSG *head = gb_msg_new();
    gb_table_description_write(&table->settings, &table->layout, gb_root(head));
    gb_put_u64(gb_root(head), "key_share", table->key_share);
    /* A reshard may have left it more than an even share. */
    if (table->sightings.counters)
        gb_put_u64(gb_root(head), "candidate_share",
                   gb_sightings_share(gb_sightings_buckets(&table->sightings)));
    const saved_table saved = {table->layout.shards[table->part],
                               table->ages.clock,
                               table->ages.oldest,
                               table->step,
                               table->evicted,
                               rows->count,
                               table->imported.table,
                               table->imported.digest,
                               table->sightings.by_slot};
    gb_encode(gb_root(head), table_schema, &saved);
    gb_rounds_describe(&table->rounds, gb_root(head));
    if (table->history)
        gb_history_describe(table->history, gb_root(head));
    sink->message(sink, head);
    gb_packer packer = {sink};
    gb_pack(&packer, rows->keys, rows->count * sizeof *rows->keys);
    gb_pack(&packer, rows->values, (size_t)rows->count * rows->value_size);
    gb_pack(&packer, table->ages.stamps, stamp_bytes(table, rows->count));
    gb_pack(&packer, table->sightings.counters, table->sightings.bytes);
    gb_packer_finish(&packer);
    gb_rounds_save(&table->rounds, sink);
    if (table->history)
        gb_history_save(table->history, rows->count, sink);
}

static gb_status load_contents(gb_table_part *table, size_t count, gb_source *source, gb_error *err)
{
    gb_index *rows = &table->rows;
    GB_TRY(gb_table_part_reserve(table, count, err));
    GB_AUTO(gb_unpacker_release)
    gb_unpacker unpacker = {source, count * (sizeof *rows->keys + rows->value_size) +
                                        stamp_bytes(table, count) + table->sightings.bytes};
    for (size_t at = 0; at < count; at += LOADED_AT_ONCE) {
        uint64_t keys[LOADED_AT_ONCE];
        const size_t some = GB_MIN(LOADED_AT_ONCE, count - at);
        GB_TRY(gb_unpack(&unpacker, keys, some * sizeof *keys, err));
        gb_index_add(rows, keys, some, table->blank, NULL);
    }
    gb_table_take_census(table);
    if (rows->count != count)
        return gb_fail(err, GB_MALFORMED, "a saved table has a key twice");
    GB_TRY(gb_unpack(&unpacker, rows->values, count * rows->value_size, err));
    GB_TRY(gb_unpack(&unpacker, table->ages.stamps, stamp_bytes(table, count), err));
    return gb_unpack(&unpacker, table->sightings.counters, table->sightings.bytes, err);
}

gb_status gb_table_part_load(gb_source *source, gb_table_part **tablep, gb_error *err)
{
    GB_AUTO_MSG *head = NULL;
    GB_AUTO(gb_table_part_destroy) gb_table_part *table = NULL;
    GB_TRY(source->message(source, &head, err));
    saved_table saved = {0};
    GB_TRY(gb_decode(gb_root(head), table_schema, &saved, err));
    GB_TRY(gb_table_part_new(gb_root(head), saved.shard, &table, err));
    table->sightings.by_slot = saved.counts_by_slot;
    table->evicted = saved.evicted;
    table->imported = (gb_imported){saved.imported_table, saved.imported_digest};
    table->ages.clock = saved.clock;
    table->ages.oldest = saved.oldest;
    GB_TRY(load_contents(table, saved.count, source, err));
    GB_TRY(
        gb_rounds_load(&table->rounds, gb_root(head), &table->settings, saved.count, source, err));
    if (gb_has(gb_root(head), "history")) {
        GB_TRY(gb_table_part_begin_history(table, err));
        GB_TRY(gb_history_load(table->history, gb_root(head), saved.count, source, err));
    }
    *tablep = GB_MOVE(table);
    return GB_OK;
}

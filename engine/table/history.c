#include "engine/table/history.h"

#include "engine/memory/packer.h"
#include "engine/memory/pages.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum {
    CHUNK_REMOVALS = 1024,
    /* It keeps as many removals as the part has had keys, and at least this many. */
    LEAST_REMOVALS = 1 << 18,
    MOST_ERAS = 1024,
    MOST_HANDED_OVER = 1 << 20, /* removals */
};

typedef struct {
    uint64_t newest; /* version */
    gb_removal items[CHUNK_REMOVALS];
} chunk;

/* One that has ended, for these slots. It is saved as its words. */
typedef struct {
    uint64_t id;
    uint64_t end;     /* the first version after it */
    uint64_t goes_on; /* on the shard that the slots came from, though for other slots only */
    gb_slot_bits slots;
} era;

enum { ERA_WORDS = sizeof(era) / sizeof(uint64_t), REMOVAL_WORDS = 2 };

gb_status gb_history_new(const gb_index *rows, const gb_slot_bits *slots, gb_history **historyp,
                         gb_error *err)
{
    GB_AUTO(gb_history_destroy) gb_history *history = gb_alloc(1, sizeof *history);
    history->version = 1;
    history->slots = *slots;
    GB_TRY(gb_versions_fit(&history->rows, rows->key_capacity, err));
    *historyp = GB_MOVE(history);
    return GB_OK;
}

static void free_chunk(void *item)
{
    gb_pages_free(item, sizeof(chunk));
}

void gb_history_destroy(gb_history **historyp)
{
    if (*historyp) {
        gb_versions_release(&(*historyp)->rows);
        gb_list_clear(&(*historyp)->eras, free);
        gb_list_clear(&(*historyp)->chunks, free_chunk);
    }
    gb_free(historyp);
}

size_t gb_history_bytes(const gb_history *history, size_t rows)
{
    return gb_versions_bytes(rows) + history->chunks.count * sizeof(chunk);
}

static void raise_floor(uint64_t floors[GB_SLOTS], gb_removal lost)
{
    uint64_t *floor = &floors[gb_slot_of(lost.key)];
    *floor = GB_MAX(*floor, lost.version + 1);
}

static bool append_removal(gb_history *history, gb_removal removal, gb_error *err)
{
    if (history->removed % CHUNK_REMOVALS == 0) {
        chunk *fresh = gb_pages_borrow(sizeof *fresh, err);
        if (!fresh)
            return false;
        gb_list_append(&history->chunks, fresh);
    }
    chunk *last = history->chunks.items[history->chunks.count - 1];
    last->items[history->removed++ % CHUNK_REMOVALS] = removal;
    last->newest = GB_MAX(last->newest, removal.version);
    return true;
}

static void add_removal(gb_history *history, gb_removal removal)
{
    /* A removal can't be refused. Without memory it costs the followers their cursors. */
    if (!append_removal(history, removal, &(gb_error){0}))
        raise_floor(history->floors, removal);
    if (history->removed - history->forgotten <
        GB_MAX(history->most_keys, LEAST_REMOVALS) + CHUNK_REMOVALS)
        return;
    chunk *oldest = gb_list_remove_at(&history->chunks, 0);
    for (size_t i = 0; i < CHUNK_REMOVALS; i++)
        raise_floor(history->floors, oldest->items[i]);
    free_chunk(oldest);
    history->forgotten += CHUNK_REMOVALS;
}

void gb_history_remove(gb_history *history, const gb_index *rows, size_t position)
{
    const uint64_t key = rows->keys[position];
    history->most_keys = GB_MAX(history->most_keys, rows->count);
    if (gb_slot_bit(&history->slots, gb_slot_of(key)))
        add_removal(history, (gb_removal){key, history->version});
    gb_versions_set(&history->rows, position, gb_version_at(&history->rows, rows->count - 1));
}

static const chunk *chunk_of(const gb_history *history, uint64_t number)
{
    return history->chunks.items[(number - history->forgotten) / CHUNK_REMOVALS];
}

const gb_removal *gb_history_next_removal(const gb_history *history, uint64_t least,
                                          uint64_t *place)
{
    for (uint64_t at = GB_MAX(*place, history->forgotten); at < history->removed; at++) {
        const chunk *some = chunk_of(history, at);
        if (some->newest < least) {
            at |= CHUNK_REMOVALS - 1;
        } else if (some->items[at % CHUNK_REMOVALS].version >= least) {
            *place = at + 1;
            return &some->items[at % CHUNK_REMOVALS];
        }
    }
    return NULL;
}

static bool intersect(gb_slot_bits *slots, const gb_slot_bits *with)
{
    uint64_t any = 0;
    for (size_t i = 0; i < GB_COUNT(slots->bits); i++)
        any |= slots->bits[i] &= with->bits[i];
    return any != 0;
}

static void add_era(gb_history *history, const era *ended)
{
    for (size_t i = 0; i < history->eras.count; i++) {
        era *known = history->eras.items[i];
        if (known->id != ended->id || known->end != ended->end || known->goes_on != ended->goes_on)
            continue;
        for (size_t word = 0; word < GB_COUNT(known->slots.bits); word++)
            known->slots.bits[word] |= ended->slots.bits[word];
        return;
    }
    if (history->eras.count == MOST_ERAS)
        free(gb_list_remove_at(&history->eras, 0));
    gb_list_append(&history->eras, memcpy(gb_alloc(1, sizeof *ended), ended, sizeof *ended));
}

/* Those that have ended, and then the open one as if it ended now. Its id is 0 if there is none. */
static era era_at(const gb_history *history, size_t index)
{
    return index < history->eras.count ? *(era *)history->eras.items[index]
                                       : (era){history->era, history->version, 0, history->slots};
}

void gb_history_close_era(gb_history *history)
{
    const era ended = era_at(history, history->eras.count);
    if (ended.id)
        add_era(history, &ended);
    history->era = 0;
}

static gb_status undone(gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_RANGE,
                   "the table has lost changes that the cursor stands for, as in a power loss");
}

static gb_status apply_era(const era *known, const gb_cursor_part *part, uint64_t from[GB_SLOTS],
                           gb_error *err)
{
    if (!known->goes_on && GB_MAX(part->version, part->seen) > known->end)
        return undone(err);
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        if (gb_slot_bit(&known->slots, slot))
            from[slot] = GB_MIN(from[slot], GB_MIN(part->version, known->end));
    return GB_OK;
}

gb_status gb_history_resolve(const gb_history *history, const gb_cursor *cursor,
                             uint64_t from[GB_SLOTS], gb_error *err)
{
    if (!history)
        return gb_fail(err, GB_OUT_OF_RANGE,
                       "the cursor is too old: the table's changes are no longer tracked");
    memset(from, 0xFF, GB_SLOTS * sizeof *from);
    for (size_t i = 0; i <= history->eras.count; i++) {
        const era known = era_at(history, i);
        for (size_t part = 0; known.id && part < cursor->count; part++)
            if (cursor->parts[part].era == known.id)
                GB_TRY(apply_era(&known, &cursor->parts[part], from, err));
    }
    for (size_t slot = 0; slot < GB_SLOTS; slot++) {
        if (!gb_slot_bit(&history->slots, slot))
            from[slot] = UINT64_MAX;
        else if (from[slot] == UINT64_MAX)
            return gb_fail(err, GB_OUT_OF_RANGE,
                           "the cursor is too old, or the table has lost what it stands for");
        else if (from[slot] < history->floors[slot])
            return gb_fail(err, GB_OUT_OF_RANGE,
                           "the cursor is too old: more keys have been removed since than the "
                           "table keeps track of");
    }
    return GB_OK;
}

static void keep_slots(gb_history *history, const gb_slot_bits *kept)
{
    for (size_t i = history->eras.count; i-- > 0;)
        if (!intersect(&((era *)history->eras.items[i])->slots, kept))
            free(gb_list_remove_at(&history->eras, i));
}

void gb_history_forget_slots(gb_history *history, const gb_slot_bits *slots)
{
    gb_slot_bits kept;
    for (size_t i = 0; i < GB_COUNT(kept.bits); i++)
        kept.bits[i] = ~slots->bits[i];
    keep_slots(history, &kept);
}

void gb_history_forget_others(gb_history *history)
{
    keep_slots(history, &history->slots);
}

void gb_history_set_slots(gb_history *history, const gb_slot_bits *slots)
{
    if (memcmp(&history->slots, slots, sizeof *slots) == 0)
        return;
    gb_history_close_era(history);
    history->slots = *slots;
}

static void put_common(const gb_history *history, const era *eras, size_t count,
                       const uint64_t floors[GB_SLOTS], gb_node map)
{
    gb_put_u64(map, "version", history->version);
    gb_put_u64(map, "keep", history->keep_seconds);
    gb_put_u64(map, "most_keys", history->most_keys);
    gb_put_array(map, "eras", (gb_array){GB_UINT64, count * ERA_WORDS, eras});
    gb_put_array(map, "floors", (gb_array){GB_UINT64, GB_SLOTS, floors});
}

static void put_removals(const gb_history *history, const gb_slot_bits *slots,
                         uint64_t floors[GB_SLOTS], gb_node map)
{
    const size_t room = GB_MIN(history->removed - history->forgotten, MOST_HANDED_OVER);
    GB_AUTO(gb_free) gb_removal *newest = gb_resize(NULL, room + 1, sizeof *newest);
    size_t first = room;
    for (uint64_t at = history->removed; at-- > history->forgotten;) {
        const gb_removal each = chunk_of(history, at)->items[at % CHUNK_REMOVALS];
        if (!gb_slot_bit(slots, gb_slot_of(each.key)))
            continue;
        if (first)
            newest[--first] = each;
        else
            raise_floor(floors, each);
    }
    gb_put_array(map, "removals",
                 (gb_array){GB_UINT64, (room - first) * REMOVAL_WORDS, newest + first});
}

void gb_history_hand_over(const gb_history *history, const gb_slot_bits *slots, gb_node map)
{
    GB_AUTO(gb_free) era *eras = gb_alloc(history->eras.count + 1, sizeof *eras);
    size_t count = 0;
    for (size_t i = 0; i <= history->eras.count; i++) {
        eras[count] = era_at(history, i);
        eras[count].goes_on |= i == history->eras.count;
        count += eras[count].id && intersect(&eras[count].slots, slots);
    }
    uint64_t floors[GB_SLOTS];
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        floors[slot] = gb_slot_bit(slots, slot) ? history->floors[slot] : 0;
    put_removals(history, slots, floors, map);
    put_common(history, eras, count, floors, map);
}

gb_status gb_history_take_over(gb_history *history, gb_node map, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const uint64_t version = gb_need_u64(&in, "version", 1, INT64_MAX);
    const uint64_t keep_seconds = gb_need_u64(&in, "keep", 0, GB_MAX_KEEP_SECONDS);
    const gb_array eras = gb_need_array(&in, "eras", GB_UINT64);
    const gb_array floors = gb_need_array(&in, "floors", GB_UINT64);
    const uint64_t most_keys = gb_need_u64(&in, "most_keys", 0, GB_MAX_INDEX_KEYS);
    const gb_array removals =
        gb_has(map, "removals") ? gb_need_array(&in, "removals", GB_UINT64) : (gb_array){0};
    GB_TRY(in.status);
    if (eras.count % ERA_WORDS || eras.count / ERA_WORDS > MOST_ERAS + 1 ||
        floors.count != GB_SLOTS)
        return gb_fail(err, GB_MALFORMED, "a table's history has eras or floors of a wrong size");
    history->version = GB_MAX(history->version, version);
    history->keep_seconds = GB_MAX(history->keep_seconds, keep_seconds);
    for (size_t i = 0; i < eras.count / ERA_WORDS; i++)
        add_era(history, (const era *)eras.data + i);
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        history->floors[slot] =
            GB_MAX(history->floors[slot], ((const uint64_t *)floors.data)[slot]);
    history->most_keys = GB_MAX(history->most_keys, most_keys);
    for (size_t i = 0; i < removals.count / REMOVAL_WORDS; i++)
        add_removal(history, ((const gb_removal *)removals.data)[i]);
    return GB_OK;
}

void gb_history_describe(const gb_history *history, gb_node head)
{
    const gb_node map = gb_put_map(head, "history");
    GB_AUTO(gb_free) era *eras = gb_alloc(history->eras.count + 1, sizeof *eras);
    for (size_t i = 0; i < history->eras.count; i++)
        eras[i] = era_at(history, i);
    put_common(history, eras, history->eras.count, history->floors, map);
    gb_put_u64(map, "era", history->era);
    gb_put_u64(map, "forgotten", history->forgotten);
    gb_put_u64(map, "removed", history->removed);
}

void gb_history_save(const gb_history *history, size_t rows, gb_sink *sink)
{
    gb_packer packer = {sink};
    gb_pack(&packer, history->rows.levels[0], rows * sizeof(uint64_t));
    uint64_t left = history->removed - history->forgotten;
    for (size_t i = 0; i < history->chunks.count; i++, left -= CHUNK_REMOVALS)
        gb_pack(&packer, ((const chunk *)history->chunks.items[i])->items,
                GB_MIN(left, CHUNK_REMOVALS) * sizeof(gb_removal));
    gb_packer_finish(&packer);
}

gb_status gb_history_load(gb_history *history, gb_node head, size_t rows, gb_source *source,
                          gb_error *err)
{
    gb_reader in = gb_read(gb_field(head, "history"), err);
    GB_TRY(gb_history_take_over(history, in.map, err));
    history->era = gb_need_u64(&in, "era", 0, UINT64_MAX);
    const uint64_t first = gb_need_u64(&in, "forgotten", 0, INT64_MAX);
    const uint64_t end = gb_need_u64(&in, "removed", first, first + UINT32_MAX);
    GB_TRY(in.status);
    if (first % CHUNK_REMOVALS)
        return gb_fail(err, GB_MALFORMED, "a saved history begins within a chunk of removals");
    GB_AUTO(gb_unpacker_release)
    gb_unpacker unpacker = {source, rows * sizeof(uint64_t) + (end - first) * sizeof(gb_removal)};
    GB_TRY(gb_unpack(&unpacker, history->rows.levels[0], rows * sizeof(uint64_t), err));
    for (size_t position = 0; position < rows; position++)
        gb_versions_set(&history->rows, position, gb_version_at(&history->rows, position));
    for (history->forgotten = history->removed = first; history->removed < end;) {
        gb_removal removal;
        GB_TRY(gb_unpack(&unpacker, &removal, sizeof removal, err));
        if (!append_removal(history, removal, err))
            return err->code;
    }
    return GB_OK;
}

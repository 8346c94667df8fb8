#include "matrix/index.h"

#include "matrix/pages.h"
#include "protocol/layout.h"

#include <stdlib.h>

enum {
    SCANNED_KEYS = 8,
    /* Keys between a prefetch and the use of what it fetched. */
    AHEAD = 32,
    RING = 4 * AHEAD,
    COUNTED_BATCH = 1024,
    /* A table with fewer keys is replaced in one go. */
    GRADUAL_FROM = 4096,
    PAGE_SLOTS = 1024,
};

/* Linear probing. A slot is 0 if free. Else it has a position plus 1 under `mask`, and bits of the
 * key's hash above, which spare nearly all looks at the wrong key. */
typedef struct {
    uint32_t *slots;
    size_t size;
    uint32_t mask;
} table;

/* While `current` fills from 70% to 80%, each added key pays for a bit of building `next`: first
 * its pages are faulted in, and then the keys are placed. So no call waits for a whole rehash. */
struct gb_lookup {
    table current;
    table next;
    size_t touched; /* slots of `next` */
    size_t placed;  /* keys in `next` */
};

static size_t comfortable(const table *t)
{
    return t->size * 7 / 10;
}

static size_t full(const table *t)
{
    return t->size * 8 / 10;
}

/* Half as much again, not twice, keeps both tables together under 15 bytes a key. */
static size_t grown(size_t keys)
{
    return GB_MIN(keys + keys / 2, GB_MAX_INDEX_KEYS);
}

static size_t table_slots(size_t keys)
{
    return grown(keys) * 10 / 7 + 2;
}

static gb_status table_init(table *t, size_t keys, gb_error *err)
{
    const size_t size = table_slots(keys);
    uint32_t *slots = gb_pages_alloc(size * sizeof *slots, err);
    if (!slots)
        return GB_OUT_OF_MEMORY;
    *t = (table){slots, size};
    t->mask = UINT32_MAX >> __builtin_clz((uint32_t)full(t));
    return GB_OK;
}

static void table_release(table *t)
{
    gb_pages_free(t->slots, t->size * sizeof *t->slots);
    *t = (table){0};
}

static inline uint32_t *home(const table *t, uint64_t hash)
{
    return t->slots + ((hash >> 32) * t->size >> 32);
}

static inline uint32_t *after(const table *t, uint32_t *slot)
{
    return slot + 1 == t->slots + t->size ? t->slots : slot + 1;
}

/* From `slot` on, the first that is free or has the hash's bits. */
static inline uint32_t *candidate(const table *t, uint32_t *slot, uint64_t hash)
{
    while (*slot && (*slot ^ (uint32_t)hash) & ~t->mask)
        slot = after(t, slot);
    return slot;
}

/* From `slot` on, the one that has the key or is free. */
static inline uint32_t *settle(const table *t, const uint64_t *keys, uint32_t *slot, uint64_t key,
                               uint64_t hash)
{
    slot = candidate(t, slot, hash);
    while (*slot && keys[(*slot & t->mask) - 1] != key)
        slot = candidate(t, after(t, slot), hash);
    return slot;
}

/* A free slot gives 0 - 1, which is GB_ABSENT. */
static inline uint64_t position_in(const table *t, uint32_t slot)
{
    return (uint64_t)(slot & t->mask) - 1;
}

static inline uint32_t slot_value(const table *t, uint64_t hash, size_t position)
{
    return ((uint32_t)hash & ~t->mask) | (uint32_t)(position + 1);
}

/* A probe often runs into the next cache line. */
static inline uint64_t prefetch_home(const table *t, uint64_t key)
{
    const uint64_t hash = gb_mix(key);
    __builtin_prefetch(home(t, hash));
    __builtin_prefetch(home(t, hash) + 6);
    return hash;
}

/* Enters the positions from..to-1, whose keys the table lacks. */
static void place(const table *t, const uint64_t *keys, size_t from, size_t to)
{
    uint64_t hashes[RING];
    for (size_t far = from; far < to + AHEAD; far++) {
        if (far < to)
            hashes[far % RING] = prefetch_home(t, keys[far]);
        if (far < from + AHEAD)
            continue;
        const size_t position = far - AHEAD;
        uint32_t *slot = home(t, hashes[position % RING]);
        while (*slot)
            slot = after(t, slot);
        *slot = slot_value(t, hashes[position % RING], position);
    }
}

static void finish_growth(gb_index *index)
{
    struct gb_lookup *lookup = index->lookup;
    table_release(&lookup->current);
    place(&lookup->next, index->keys, lookup->placed, index->count);
    *lookup = (struct gb_lookup){.current = lookup->next};
}

static void continue_growth(gb_index *index)
{
    struct gb_lookup *lookup = index->lookup;
    const size_t begun = comfortable(&lookup->current);
    if (!lookup->next.slots || index->count <= begun)
        return;
    const double quarters =
        4.0 * (double)(index->count - begun) / (double)(full(&lookup->current) - begun);
    if (quarters >= 4) {
        finish_growth(index);
        return;
    }
    const size_t touch = (size_t)(GB_MIN(quarters, 1) * (double)lookup->next.size);
    for (; lookup->touched < touch; lookup->touched += PAGE_SLOTS)
        lookup->next.slots[lookup->touched] = 0;
    const size_t due = (size_t)(GB_MAX(quarters - 1, 0) / 3 * index->count);
    place(&lookup->next, index->keys, lookup->placed, due);
    lookup->placed = GB_MAX(lookup->placed, due);
}

static size_t lookup_room(const struct gb_lookup *lookup)
{
    if (!lookup)
        return SCANNED_KEYS;
    return lookup->next.slots ? full(&lookup->current) : comfortable(&lookup->current);
}

static bool needs_table(const struct gb_lookup *lookup, size_t keys)
{
    return keys > lookup_room(lookup) && (!lookup || keys > comfortable(&lookup->next));
}

static gb_status reserve_lookup(gb_index *index, size_t keys, gb_error *err)
{
    if (keys <= lookup_room(index->lookup))
        return GB_OK;
    if (needs_table(index->lookup, keys)) {
        table next;
        GB_TRY(table_init(&next, keys, err));
        if (!index->lookup)
            index->lookup = gb_alloc(1, sizeof *index->lookup);
        table_release(&index->lookup->next);
        *index->lookup = (struct gb_lookup){index->lookup->current, next};
    }
    if (keys > full(&index->lookup->current) || index->count < GRADUAL_FROM)
        finish_growth(index);
    return GB_OK;
}

static void drop_lookup(struct gb_lookup **lookup)
{
    if (*lookup) {
        table_release(&(*lookup)->current);
        table_release(&(*lookup)->next);
    }
    gb_free(lookup);
}

static gb_status resize_arrays(gb_index *index, size_t capacity, gb_error *err)
{
    uint64_t *keys = gb_pages_resize(index->keys, index->key_capacity * sizeof *keys,
                                     capacity * sizeof *keys, err);
    if (!keys)
        return GB_OUT_OF_MEMORY;
    index->keys = keys;
    index->key_capacity = (uint32_t)capacity;
    char *values = gb_pages_resize(index->values, (size_t)index->value_capacity * index->value_size,
                                   capacity * index->value_size, err);
    if (!values)
        return GB_OUT_OF_MEMORY;
    index->values = values;
    index->value_capacity = (uint32_t)capacity;
    return GB_OK;
}

static size_t array_room(const gb_index *index)
{
    return GB_MIN(index->key_capacity, index->value_capacity);
}

static size_t array_growth(size_t capacity, size_t keys, size_t size)
{
    return keys > capacity ? gb_pages_footprint(keys * size) - gb_pages_footprint(capacity * size)
                           : 0;
}

size_t gb_index_growth(const gb_index *index, size_t extra)
{
    const size_t keys = index->count + extra;
    const size_t slots = needs_table(index->lookup, keys) ? table_slots(keys) : 0;
    return array_growth(index->key_capacity, keys, sizeof *index->keys) +
           array_growth(index->value_capacity, keys, index->value_size) +
           gb_pages_footprint(slots * sizeof(uint32_t));
}

size_t gb_index_growth_by_keys(const gb_index *index, const uint64_t *keys, size_t count)
{
    return gb_index_growth(index, count)
               ? gb_index_growth(index, gb_index_missing(index, keys, count))
               : 0;
}

gb_status gb_index_reserve(gb_index *index, size_t extra, gb_error *err)
{
    if (extra > GB_MAX_INDEX_KEYS - index->count)
        return gb_fail(err, GB_OUT_OF_MEMORY, "one shard holds at most %u keys of a row or table",
                       GB_MAX_INDEX_KEYS);
    const size_t keys = index->count + extra;
    const size_t least = gb_index_growth(index, extra);
    GB_TRY(gb_pages_check(least, err));
    /* Near the end of memory, room for later keys would only be missed elsewhere. */
    const size_t spare = gb_pages_spare() - GB_MIN(gb_pages_spare(), least);
    const size_t ahead = spare / 8 / (sizeof *index->keys + index->value_size);
    if (keys > array_room(index) &&
        resize_arrays(index, GB_MIN(grown(keys), keys + ahead), err) != GB_OK)
        GB_TRY(resize_arrays(index, keys, err));
    return reserve_lookup(index, keys, err);
}

gb_status gb_index_reserve_keys(gb_index *index, const uint64_t *keys, size_t count, gb_error *err)
{
    if (index->count + count <= GB_MIN(array_room(index), lookup_room(index->lookup)))
        return GB_OK;
    return gb_index_reserve(index, gb_index_missing(index, keys, count), err);
}

void gb_index_clear(gb_index *index)
{
    drop_lookup(&index->lookup);
    gb_pages_free(index->keys, index->key_capacity * sizeof *index->keys);
    gb_pages_free(index->values, (size_t)index->value_capacity * index->value_size);
    *index = (gb_index){.value_size = index->value_size};
}

size_t gb_index_bytes(const gb_index *index)
{
    const size_t slots = index->lookup ? index->lookup->current.size + index->lookup->touched : 0;
    return index->count * (sizeof *index->keys + index->value_size) + slots * sizeof(uint32_t);
}

static uint64_t scan(const gb_index *index, uint64_t key)
{
    for (size_t position = 0; position < index->count; position++)
        if (index->keys[position] == key)
            return position;
    return GB_ABSENT;
}

/* Looks up keys in three overlapping stages, so that their cache misses overlap too: it fetches a
 * key's slot, then the entry that the slot most likely leads to, and then it settles. */
typedef struct {
    table t;
    const uint64_t *keys;
    size_t count;
    size_t step;
    bool fetches_values;
    uint64_t hashes[RING];
    uint32_t *slots[RING];
} pipeline;

static inline void advance(pipeline *p, const gb_index *index)
{
    const size_t far = p->step++;
    const size_t near = far - AHEAD; /* wraps at first */
    if (far < p->count)
        p->hashes[far % RING] = prefetch_home(&p->t, p->keys[far]);
    if (near >= p->count)
        return;
    const uint64_t hash = p->hashes[near % RING];
    uint32_t *slot = p->slots[near % RING] = candidate(&p->t, home(&p->t, hash), hash);
    if (!*slot)
        return;
    __builtin_prefetch(index->keys + position_in(&p->t, *slot));
    if (p->fetches_values)
        __builtin_prefetch(gb_index_value(index, position_in(&p->t, *slot)));
}

static inline void start(pipeline *p, const gb_index *index, const uint64_t *keys, size_t count,
                         bool fetches_values)
{
    p->fetches_values = fetches_values;
    p->t = index->lookup->current;
    p->keys = keys;
    p->count = count;
    p->step = 0;
    while (p->step < 2 * AHEAD)
        advance(p, index);
}

/* The slot of the `i`th key, or the free one for it. Call it for each key in turn. */
static inline uint32_t *slot_of(pipeline *p, const gb_index *index, size_t i)
{
    advance(p, index);
    return settle(&p->t, index->keys, p->slots[i % RING], p->keys[i], p->hashes[i % RING]);
}

static inline void find(const gb_index *index, const uint64_t *keys, size_t count,
                        bool fetches_values, uint64_t *positions)
{
    if (!index->lookup) {
        for (size_t i = 0; i < count; i++)
            positions[i] = scan(index, keys[i]);
        return;
    }
    const table *t = &index->lookup->current;
    if (count == 1) {
        const uint64_t hash = gb_mix(*keys);
        *positions = position_in(t, *settle(t, index->keys, home(t, hash), *keys, hash));
        return;
    }
    pipeline p;
    start(&p, index, keys, count, fetches_values);
    for (size_t i = 0; i < count; i++)
        positions[i] = position_in(&p.t, *slot_of(&p, index, i));
}

void gb_index_find(const gb_index *index, const uint64_t *keys, size_t count, uint64_t *positions)
{
    find(index, keys, count, true, positions);
}

void gb_index_locate(const gb_index *index, const uint64_t *keys, size_t count, uint64_t *positions)
{
    find(index, keys, count, false, positions);
}

size_t gb_index_missing(const gb_index *index, const uint64_t *keys, size_t count)
{
    size_t missing = 0;
    for (size_t at = 0; at < count; at += COUNTED_BATCH) {
        uint64_t positions[COUNTED_BATCH];
        const size_t batch = GB_MIN(COUNTED_BATCH, count - at);
        gb_index_find(index, keys + at, batch, positions);
        for (size_t i = 0; i < batch; i++)
            missing += positions[i] == GB_ABSENT;
    }
    return missing;
}

static inline size_t append(gb_index *index, uint64_t key, const void *initial)
{
    index->keys[index->count] = key;
    memcpy(gb_index_value(index, index->count), initial, index->value_size);
    return index->count++;
}

void gb_index_add(gb_index *index, const uint64_t *keys, size_t count, const void *initial,
                  uint64_t *positions)
{
    if (!index->lookup) {
        for (size_t i = 0; i < count; i++) {
            uint64_t position = scan(index, keys[i]);
            if (position == GB_ABSENT)
                position = append(index, keys[i], initial);
            if (positions)
                positions[i] = position;
        }
        return;
    }
    pipeline p;
    start(&p, index, keys, count, true);
    for (size_t i = 0; i < count; i++) {
        uint32_t *slot = slot_of(&p, index, i);
        if (!*slot)
            *slot = slot_value(&p.t, p.hashes[i % RING], append(index, keys[i], initial));
        if (positions)
            positions[i] = position_in(&p.t, *slot);
    }
    continue_growth(index);
}

/* Fits the memory to the keys that are left. If there is none to move to, the old will do. */
static void rebuild(gb_index *index)
{
    gb_error ignored;
    resize_arrays(index, index->count, &ignored);
    struct gb_lookup *old = GB_MOVE(index->lookup);
    if (reserve_lookup(index, index->count, &ignored) == GB_OK || !old) {
        drop_lookup(&old);
        return;
    }
    memset(old->current.slots, 0, old->current.size * sizeof *old->current.slots);
    place(&old->current, index->keys, 0, index->count);
    table_release(&old->next);
    *old = (struct gb_lookup){.current = old->current};
    index->lookup = old;
}

void gb_index_trim(gb_index *index)
{
    if (index->count == 0)
        gb_index_clear(index);
    else if (index->key_capacity >= GRADUAL_FROM && index->count < index->key_capacity / 4)
        rebuild(index);
}

static uint32_t *slot_at(const table *t, const uint64_t *keys, size_t position)
{
    uint32_t *slot = home(t, gb_mix(keys[position]));
    while (position_in(t, *slot) != position)
        slot = after(t, slot);
    return slot;
}

static size_t distance(const table *t, const uint32_t *from, const uint32_t *to)
{
    return (size_t)(to - from) + (to < from ? t->size : 0);
}

/* Frees a position's slot, and moves back the later ones that a probe would no longer reach. */
static void vacate(const table *t, const uint64_t *keys, size_t position)
{
    uint32_t *gap = slot_at(t, keys, position);
    for (uint32_t *slot = after(t, gap); *slot; slot = after(t, slot))
        __builtin_prefetch(keys + position_in(t, *slot));
    for (uint32_t *slot = after(t, gap); *slot; slot = after(t, slot)) {
        const uint32_t *wanted = home(t, gb_mix(keys[position_in(t, *slot)]));
        if (distance(t, wanted, slot) >= distance(t, gap, slot)) {
            *gap = *slot;
            gap = slot;
        }
    }
    *gap = 0;
}

/* Has a table with the first `placed` positions follow a removal, before the keys move. */
static void follow_removal(const table *t, const uint64_t *keys, size_t placed, size_t position,
                           size_t last)
{
    if (position >= placed)
        return;
    vacate(t, keys, position);
    if (position == last)
        return;
    const uint64_t hash = gb_mix(keys[last]);
    *settle(t, keys, home(t, hash), keys[last], hash) = slot_value(t, hash, position);
}

void gb_index_remove(gb_index *index, size_t position)
{
    struct gb_lookup *lookup = index->lookup;
    const size_t last = index->count - 1;
    if (lookup) {
        /* Removals come in runs, and later ones move the keys before the last. */
        prefetch_home(&lookup->current, index->keys[last - GB_MIN(last, 2)]);
        follow_removal(&lookup->current, index->keys, index->count, position, last);
        follow_removal(&lookup->next, index->keys, lookup->placed, position, last);
        lookup->placed = GB_MIN(lookup->placed, last);
    }
    index->keys[position] = index->keys[last];
    memmove(gb_index_value(index, position), gb_index_value(index, last), index->value_size);
    index->count--;
}

void gb_index_filter(gb_index *index, bool (*keep)(void *value, uint64_t position, void *context),
                     void *context)
{
    const size_t count = index->count;
    index->count = 0;
    for (size_t position = 0; position < count; position++) {
        if (!keep(gb_index_value(index, position), position, context))
            continue;
        index->keys[index->count] = index->keys[position];
        memmove(gb_index_value(index, index->count++), gb_index_value(index, position),
                index->value_size);
    }
    if (index->count == 0)
        gb_index_clear(index);
    else if (index->count < count)
        rebuild(index);
}

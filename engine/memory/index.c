#include "engine/memory/index.h"

#include "common/base/memory.h"
#include "common/base/pace.h"
#include "engine/memory/pages.h"
#include "engine/memory/prefault.h"

#include <string.h>

enum {
    SCANNED_KEYS = 8,
    FOUND_AT_ONCE = 256,
    /* A hash table with fewer keys is replaced in one go. */
    GRADUAL_FROM = 4096,
    PAGE_SLOTS = 1024,
    /* In percent. Both hash tables together then never take over 11.3 bytes a key. */
    COMFORTABLE = 82,
    FULL = 88,
    GROWTH = 130,
};

/* While `current` fills from comfortable to full, each added key pays for a bit of building `next`:
 * first its pages are faulted in, and then the keys are placed. So no call waits for a whole
 * rehash. */
struct gb_lookup {
    gb_buckets current;
    gb_buckets next;
    size_t touched; /* slots of `next` */
    size_t placed;  /* keys in `next` */
};

static size_t comfortable(const gb_buckets *buckets)
{
    return buckets->size * COMFORTABLE / 100;
}

static size_t full(const gb_buckets *buckets)
{
    return buckets->size * FULL / 100;
}

static size_t slots_for(size_t keys)
{
    return GB_MIN(keys * GROWTH / 100, GB_MAX_INDEX_KEYS) * 100 / COMFORTABLE + 1;
}

/* A few keys at random would otherwise fault in all of its huge pages, with no pause between. */
static void touch_pages(const gb_buckets *empty, size_t *touched, size_t slots)
{
    const size_t size = sizeof *empty->slots;
    if (*touched < slots)
        gb_prefault(empty->slots, empty->size * size, *touched * size, (slots - *touched) * size);
    for (; *touched < slots; *touched += PAGE_SLOTS) {
        gb_pace(PAGE_SLOTS);
        empty->slots[*touched] = 0;
    }
}

static void finish_growth(gb_index *index)
{
    struct gb_lookup *lookup = index->lookup;
    /* Others can read by the old table while this pauses, unless there is no room for both. */
    const bool keeps_old =
        (lookup->placed ? index->count - lookup->placed : lookup->next.size) >= GRADUAL_FROM &&
        gb_pages_can_spare(lookup->current.size * sizeof(uint32_t));
    gb_pacer *pacer = gb_pace_with(NULL);
    if (keeps_old)
        gb_pace_with(pacer);
    else
        gb_buckets_release(&lookup->current);
    if (!lookup->placed)
        touch_pages(&lookup->next, &lookup->touched, lookup->next.size);
    gb_buckets_fill(&lookup->next, index->keys, lookup->placed, index->count);
    gb_pace_with(pacer);
    gb_buckets old = lookup->current;
    *lookup = (struct gb_lookup){.current = lookup->next};
    gb_buckets_release(&old);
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
    touch_pages(&lookup->next, &lookup->touched, touch);
    const size_t due = (size_t)(GB_MAX(quarters - 1, 0) / 3 * index->count);
    gb_buckets_fill(&lookup->next, index->keys, lookup->placed, due);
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

static bool grows_at_once(const gb_index *index, size_t keys)
{
    return !index->lookup || keys > full(&index->lookup->current) || index->count < GRADUAL_FROM;
}

static size_t footprint(size_t slots)
{
    return gb_pages_footprint(gb_buckets_bytes(slots));
}

/* Only a table that is replaced in one go must be had, and the old one is freed before it is
 * written. */
static size_t lookup_growth(const gb_index *index, size_t keys)
{
    const struct gb_lookup *lookup = index->lookup;
    if (!needs_table(lookup, keys) || !grows_at_once(index, keys))
        return 0;
    const size_t needed = footprint(slots_for(keys));
    const size_t freed =
        lookup ? footprint(lookup->current.size) + footprint(lookup->next.size) : 0;
    return needed - GB_MIN(needed, freed);
}

static void drop_lookup(struct gb_lookup **lookupp)
{
    GB_AUTO(gb_free) struct gb_lookup *lookup = GB_MOVE(*lookupp);
    if (lookup) {
        gb_buckets_release(&lookup->current);
        gb_buckets_release(&lookup->next);
    }
}

/* Fills an empty hash table, which only then takes the place of any other. */
static void set_lookup(gb_index *index, gb_buckets empty)
{
    touch_pages(&empty, &(size_t){0}, empty.size);
    gb_buckets_fill(&empty, index->keys, 0, index->count);
    struct gb_lookup *old = index->lookup;
    index->lookup = gb_alloc(1, sizeof *index->lookup);
    index->lookup->current = empty;
    drop_lookup(&old);
}

static gb_status reserve_lookup(gb_index *index, size_t keys, gb_error *err)
{
    if (keys <= lookup_room(index->lookup))
        return GB_OK;
    if (needs_table(index->lookup, keys)) {
        if (!grows_at_once(index, keys) && !gb_pages_can_spare(footprint(slots_for(keys))))
            return GB_OK; /* no room for both */
        gb_buckets next;
        GB_TRY(gb_buckets_init(&next, slots_for(keys), err));
        if (!index->lookup) {
            set_lookup(index, next);
            return GB_OK;
        }
        gb_buckets_release(&index->lookup->next);
        *index->lookup = (struct gb_lookup){index->lookup->current, next};
    }
    if (grows_at_once(index, keys))
        finish_growth(index);
    return GB_OK;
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
    return array_growth(index->key_capacity, keys, sizeof *index->keys) +
           array_growth(index->value_capacity, keys, index->value_size) +
           lookup_growth(index, keys);
}

size_t gb_index_growth_by_keys(const gb_index *index, const uint64_t *keys, size_t count)
{
    return gb_index_growth(index, count)
               ? gb_index_growth(index, gb_index_missing(index, keys, count))
               : 0;
}

void gb_index_prefault(const gb_index *index, void *array, size_t item_size, size_t extra)
{
    gb_prefault(array, array_room(index) * item_size, index->count * item_size, extra * item_size);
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
    const size_t roomy = GB_MIN(keys + GB_MIN(keys / 2, ahead), GB_MAX_INDEX_KEYS);
    if (keys > array_room(index) && resize_arrays(index, roomy, err) != GB_OK)
        GB_TRY(resize_arrays(index, keys, err));
    GB_TRY(reserve_lookup(index, keys, err));
    gb_index_prefault(index, index->keys, sizeof *index->keys, extra);
    gb_index_prefault(index, index->values, index->value_size, extra);
    return GB_OK;
}

gb_status gb_index_reserve_keys(gb_index *index, const uint64_t *keys, size_t count, gb_error *err)
{
    if (index->count + count <= GB_MIN(array_room(index), lookup_room(index->lookup)))
        return GB_OK;
    return gb_index_reserve(index, gb_index_missing(index, keys, count), err);
}

void gb_index_clear(gb_index *index)
{
    gb_index old = *index; /* freeing it may pause */
    *index = (gb_index){.value_size = old.value_size};
    drop_lookup(&old.lookup);
    gb_pages_free(old.keys, old.key_capacity * sizeof *old.keys);
    gb_pages_free(old.values, (size_t)old.value_capacity * old.value_size);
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

void gb_index_find(const gb_index *index, const uint64_t *keys, size_t count, uint64_t *positions)
{
    if (index->lookup)
        gb_buckets_find(&index->lookup->current, index->keys, keys, count, positions);
    else
        gb_pace(count * GB_PACE_LOOKUP);
    for (size_t i = 0; !index->lookup && i < count; i++)
        positions[i] = scan(index, keys[i]);
}

size_t gb_index_missing(const gb_index *index, const uint64_t *keys, size_t count)
{
    size_t missing = 0;
    for (size_t at = 0; at < count; at += FOUND_AT_ONCE) {
        uint64_t positions[FOUND_AT_ONCE];
        const size_t batch = GB_MIN(FOUND_AT_ONCE, count - at);
        gb_index_find(index, keys + at, batch, positions);
        for (size_t i = 0; i < batch; i++)
            missing += positions[i] == GB_ABSENT;
    }
    return missing;
}

/* The key was absent when its batch was looked up, but the batch may have it twice. */
static size_t enter(gb_index *index, uint64_t key, const void *initial)
{
    const size_t position =
        index->lookup ? gb_buckets_enter(&index->lookup->current, index->keys, key, index->count)
                      : GB_MIN(scan(index, key), index->count);
    if (position == index->count) {
        index->keys[index->count++] = key;
        memcpy(gb_index_value(index, position), initial, index->value_size);
    }
    return position;
}

void gb_index_add(gb_index *index, const uint64_t *keys, size_t count, const void *initial,
                  uint64_t *positions)
{
    uint64_t unwanted[FOUND_AT_ONCE];
    for (size_t at = 0; at < count; at += FOUND_AT_ONCE) {
        uint64_t *found = positions ? positions + at : unwanted;
        const size_t batch = GB_MIN(FOUND_AT_ONCE, count - at);
        gb_index_find(index, keys + at, batch, found);
        for (size_t i = 0; i < batch; i++)
            if (found[i] == GB_ABSENT)
                found[i] = enter(index, keys[at + i], initial);
    }
    if (index->lookup)
        continue_growth(index);
}

/* Fits the memory to the keys that are left. If there is none to move to, the old will do. */
static void rebuild(gb_index *index)
{
    gb_error ignored;
    resize_arrays(index, index->count, &ignored);
    gb_buckets fitting;
    if (index->count <= SCANNED_KEYS) {
        drop_lookup(&index->lookup);
        return;
    }
    if (gb_buckets_init(&fitting, slots_for(index->count), &ignored) == GB_OK) {
        set_lookup(index, fitting);
        return;
    }
    struct gb_lookup *old = index->lookup;
    gb_pacer *pacer = gb_pace_with(NULL);
    memset(old->current.slots, 0, old->current.size * sizeof *old->current.slots);
    gb_buckets_fill(&old->current, index->keys, 0, index->count);
    gb_buckets_release(&old->next);
    *old = (struct gb_lookup){.current = old->current};
    gb_pace_with(pacer);
}

void gb_index_trim(gb_index *index)
{
    if (index->count == 0)
        gb_index_clear(index);
    else if (index->key_capacity >= GRADUAL_FROM && index->count < index->key_capacity / 4)
        rebuild(index);
}

void gb_index_shrink(gb_index *index)
{
    enum { QUICKLY_REHASHED = 1 << 22 };
    if (index->count > QUICKLY_REHASHED)
        resize_arrays(index, index->count, &(gb_error){0});
    else if (index->count)
        rebuild(index);
}

void gb_index_remove(gb_index *index, size_t position)
{
    struct gb_lookup *lookup = index->lookup;
    const size_t last = index->count - 1;
    if (lookup) {
        /* Removals come in runs, and later ones move the keys before the last. */
        gb_buckets_prefetch(&lookup->current, index->keys[last - GB_MIN(last, 2)]);
        gb_buckets_remove(&lookup->current, index->keys, position, last);
        if (position < lookup->placed)
            gb_buckets_remove(&lookup->next, index->keys, position, last);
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

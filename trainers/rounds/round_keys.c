/* Most keys are there already, and threads look those up without a lock. A call takes the lock
 * once, for the keys that it did not find at the first try. */
#include "trainers/rounds/round_keys.h"

#include "common/base/list.h"
#include "common/base/memory.h"
#include "common/system/huge_pages.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEYS_AT_ONCE = 512,
    /* Above this limit an array with a place for every key would miss the cache more than a hash
     * table does. */
    MOST_DIRECT = 1 << 22,
    FIRST_BITS = 12,
};

typedef struct {
    _Atomic uint64_t key;
    /* The set's era, and in the low half the slot. The cell is empty if the era is over. */
    _Atomic uint64_t stamp;
} cell;

typedef struct {
    unsigned bits;
    _Alignas(sizeof(cell)) cell cells[];
} hash_table;

struct round_keys {
    _Atomic uint32_t *direct; /* each key's slot plus 1; or NULL, and there is a table */
    hash_table *_Atomic table;
    uint64_t era;

    char gap[64]; /* so that writes to the rest don't take that cache line from readers */
    pthread_mutex_t lock;
    uint64_t *keys;
    size_t count, capacity;
    gb_list outgrown; /* tables that other threads may still be reading */
};

static hash_table *table_new(unsigned bits)
{
    const size_t bytes = sizeof(hash_table) + (sizeof(cell) << bits);
    hash_table *table = memset(gb_allocated(gb_malloc_huge(bytes)), 0, bytes);
    table->bits = bits;
    return table;
}

round_keys *round_keys_new(uint64_t limit)
{
    round_keys *set = gb_alloc(1, sizeof *set);
    set->era = 1;
    pthread_mutex_init(&set->lock, NULL);
    if (limit && limit <= MOST_DIRECT)
        set->direct = gb_alloc(limit, sizeof *set->direct);
    else
        set->table = table_new(FIRST_BITS);
    return set;
}

void round_keys_destroy(round_keys **setp)
{
    round_keys *set = *setp;
    if (!set)
        return;
    pthread_mutex_destroy(&set->lock);
    gb_list_clear(&set->outgrown, free);
    free((void *)set->direct);
    free(set->table);
    free(set->keys);
    gb_free(setp);
}

void round_keys_clear(round_keys *set)
{
    for (size_t i = 0; set->direct && i < set->count; i++)
        atomic_store_explicit(&set->direct[set->keys[i]], 0, memory_order_relaxed);
    gb_list_clear(&set->outgrown, free);
    set->count = 0;
    if (++set->era > UINT32_MAX && set->table) {
        free(atomic_exchange(&set->table, table_new(FIRST_BITS)));
        set->era = 1;
    }
}

const uint64_t *round_keys_all(const round_keys *set, size_t *count)
{
    *count = set->count;
    return set->keys;
}

static void make_room(round_keys *set, size_t extra)
{
    if (set->count + extra <= set->capacity)
        return;
    set->capacity = 2 * (set->count + extra);
    set->keys = gb_resize(set->keys, set->capacity, sizeof *set->keys);
}

static size_t home_of(uint64_t key, unsigned bits)
{
    return (key ^ key >> 32) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits);
}

/* Gives the key's slot, which is `next` if it was absent. */
static inline uint32_t enter(hash_table *table, uint64_t era, uint64_t key, size_t next)
{
    const size_t mask = ((size_t)1 << table->bits) - 1;
    for (size_t at = home_of(key, table->bits);; at = (at + 1) & mask) {
        cell *each = &table->cells[at];
        const uint64_t stamp = atomic_load_explicit(&each->stamp, memory_order_relaxed);
        if (stamp >> 32 != era) {
            atomic_store_explicit(&each->key, key, memory_order_relaxed);
            atomic_store_explicit(&each->stamp, era << 32 | next, memory_order_release);
            return (uint32_t)next;
        }
        if (atomic_load_explicit(&each->key, memory_order_relaxed) == key)
            return (uint32_t)stamp;
    }
}

/* The first keys are the most frequent ones, and they keep their home cells. */
static hash_table *table_with_room(round_keys *set, size_t extra)
{
    hash_table *old = set->table;
    if (2 * (set->count + extra) <= (size_t)1 << old->bits)
        return old;
    hash_table *table = table_new(old->bits + 1);
    for (size_t slot = 0; slot < set->count; slot++)
        enter(table, set->era, set->keys[slot], slot);
    gb_list_append(&set->outgrown, old);
    set->table = table;
    return table;
}

static void add_hashed(round_keys *set, const uint64_t *keys, size_t count, uint32_t *slots)
{
    const hash_table *seen = set->table;
    const uint64_t era = set->era;
    const cell *homes[KEYS_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(homes[i] = &seen->cells[home_of(keys[i], seen->bits)]);
    uint32_t misses[KEYS_AT_ONCE];
    size_t missed = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t stamp = atomic_load_explicit(&homes[i]->stamp, memory_order_acquire);
        const uint64_t key = atomic_load_explicit(&homes[i]->key, memory_order_relaxed);
        slots[i] = (uint32_t)stamp;
        misses[missed] = (uint32_t)i;
        missed += ((key ^ keys[i]) | (stamp >> 32 ^ era)) != 0;
    }
    if (!missed)
        return;
    pthread_mutex_lock(&set->lock);
    make_room(set, missed);
    hash_table *table = table_with_room(set, missed);
    size_t next = set->count;
    for (size_t i = 0; i < missed; i++) {
        const uint64_t key = set->keys[next] = keys[misses[i]];
        next += (slots[misses[i]] = enter(table, era, key, next)) == next;
    }
    set->count = next;
    pthread_mutex_unlock(&set->lock);
}

static void add_direct(round_keys *set, const uint32_t *keys, size_t count, uint32_t *slots)
{
    _Atomic uint32_t *direct = set->direct;
    uint32_t misses[KEYS_AT_ONCE], absent[KEYS_AT_ONCE], found[KEYS_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        found[i] = atomic_load_explicit(&direct[keys[i]], memory_order_relaxed);
    size_t missed = 0;
    for (size_t i = 0; i < count; i++) {
        misses[missed] = (uint32_t)i;
        absent[missed] = keys[i];
        missed += !found[i];
        slots[i] = found[i] - 1;
    }
    if (!missed)
        return;
    pthread_mutex_lock(&set->lock);
    make_room(set, missed);
    uint32_t next = (uint32_t)set->count;
    for (size_t i = 0; i < missed; i++) {
        const uint32_t known = atomic_load_explicit(&direct[absent[i]], memory_order_relaxed);
        const uint32_t slot = slots[misses[i]] = GB_MIN(known - 1, next);
        atomic_store_explicit(&direct[absent[i]], slot + 1, memory_order_relaxed);
        set->keys[next] = absent[i];
        next += slot == next;
    }
    set->count = next;
    pthread_mutex_unlock(&set->lock);
}

void round_keys_add(round_keys *set, const uint64_t *keys, size_t count, uint32_t *slots)
{
    for (size_t at = 0; at < count; at += KEYS_AT_ONCE) {
        const size_t some = GB_MIN(KEYS_AT_ONCE, count - at);
        uint32_t small[KEYS_AT_ONCE];
        if (!set->direct) {
            add_hashed(set, keys + at, some, slots + at);
            continue;
        }
        for (size_t i = 0; i < some; i++)
            small[i] = (uint32_t)keys[at + i];
        add_direct(set, small, some, slots + at);
    }
}

void round_keys_add_small(round_keys *set, const uint32_t *keys, size_t count, uint32_t *slots)
{
    for (size_t at = 0; at < count; at += KEYS_AT_ONCE) {
        const size_t some = GB_MIN(KEYS_AT_ONCE, count - at);
        uint64_t large[KEYS_AT_ONCE];
        if (set->direct) {
            add_direct(set, keys + at, some, slots + at);
            continue;
        }
        for (size_t i = 0; i < some; i++)
            large[i] = keys[at + i];
        add_hashed(set, large, some, slots + at);
    }
}

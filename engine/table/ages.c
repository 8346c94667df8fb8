#include "engine/table/ages.h"

#include "common/base/pace.h"
#include "engine/memory/pages.h"
#include "protocol/table.h"

#include <assert.h>
#include <stdlib.h>

enum {
    SAMPLES = 1024,
    /* A pass queues about one key in this many. */
    QUEUED_SHARE = 64,
    PREFETCHED = 64,
};

typedef struct gb_victim {
    uint64_t key;
    uint32_t stamp;
    uint32_t age; /* when it was queued */
} victim;

static void drop_queue(gb_ages *ages)
{
    gb_free(&ages->queue);
    ages->queued = ages->taken = 0;
}

void gb_ages_release(gb_ages *ages)
{
    drop_queue(ages);
    gb_pages_free(GB_MOVE(ages->stamps), ages->capacity * sizeof *ages->stamps);
    ages->capacity = 0;
}

size_t gb_ages_bytes(const gb_ages *ages, size_t keys)
{
    return ages->stamps ? keys * sizeof *ages->stamps + ages->queued * sizeof(victim) : 0;
}

gb_status gb_ages_fit(gb_ages *ages, const gb_index *index, gb_error *err)
{
    const size_t capacity = index->key_capacity;
    if (capacity == 0)
        gb_ages_release(ages);
    if (capacity == ages->capacity)
        return GB_OK;
    uint32_t *stamps = gb_pages_resize(ages->stamps, ages->capacity * sizeof *stamps,
                                       capacity * sizeof *stamps, err);
    if (!stamps)
        return GB_OUT_OF_MEMORY;
    ages->stamps = stamps;
    ages->capacity = capacity;
    return GB_OK;
}

void gb_ages_set(gb_ages *ages, size_t position, uint32_t age)
{
    age = GB_MIN(age, GB_MAX_AGE);
    ages->stamps[position] = ages->clock - age;
    if (age > ages->clock - ages->oldest)
        ages->oldest = ages->stamps[position];
    if (ages->queue)
        drop_queue(ages);
}

void gb_ages_set_clock(gb_ages *ages, size_t keys, uint32_t latest, uint32_t clock)
{
    for (size_t position = 0; (int32_t)(latest - clock) > 0 && position < keys; position++)
        if (ages->stamps[position] - clock <= latest - clock)
            ages->stamps[position] = clock;
    ages->clock = clock;
    ages->oldest = clock - GB_MAX_AGE - 1;
    drop_queue(ages);
}

static void remove_at(gb_ages *ages, gb_index *index, const gb_row_owner *owner, size_t position)
{
    owner->removing(owner->context, position);
    gb_index_remove(index, position);
    if (ages->stamps)
        ages->stamps[position] = ages->stamps[index->count];
}

/* A lookup of many keys overlaps their cache misses, which the removals then don't have. */
static void warm(const gb_ages *ages, const gb_index *index, const uint64_t *keys, size_t count)
{
    uint64_t positions[PREFETCHED];
    gb_index_find(index, keys, count, positions);
    for (size_t i = 0; i < count; i++) {
        if (positions[i] == GB_ABSENT)
            continue;
        __builtin_prefetch(gb_index_value(index, positions[i]));
        if (ages->stamps)
            __builtin_prefetch(ages->stamps + positions[i]);
    }
}

void gb_ages_remove(gb_ages *ages, gb_index *index, const gb_row_owner *owner, const uint64_t *keys,
                    size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i % PREFETCHED == 0)
            warm(ages, index, keys + i, GB_MIN(PREFETCHED, count - i));
        uint64_t position;
        gb_index_find(index, keys + i, 1, &position);
        if (position != GB_ABSENT)
            remove_at(ages, index, owner, position);
    }
}

static victim victim_at(const gb_ages *ages, const gb_index *index, size_t position)
{
    return (victim){index->keys[position], ages->stamps[position], gb_age_at(ages, position)};
}

/* Keys of one age go in an order that favours none. */
static int oldest_first(const void *left, const void *right)
{
    gb_pace(1);
    const victim *a = left;
    const victim *b = right;
    if (a->age != b->age)
        return a->age > b->age ? -1 : 1;
    const uint64_t a_order = gb_mix(~a->key);
    const uint64_t b_order = gb_mix(~b->key);
    return (a_order > b_order) - (a_order < b_order);
}

static bool is_spared(const gb_row_owner *owner, uint64_t key)
{
    return owner->spared && owner->spares(owner->context, key);
}

/* The last key to queue. The sample decides only how long the queue is. */
static victim estimate_last(const gb_ages *ages, const gb_index *index, const gb_row_owner *owner)
{
    assert(index->count > 0);
    victim sample[SAMPLES] = {0};
    const size_t count = GB_MIN(SAMPLES, index->count);
    for (size_t i = 0, position = 0; i < count; i++) {
        position = GB_MAX(position, i * index->count / count);
        while (position < index->count && is_spared(owner, index->keys[position]))
            position++;
        sample[i] = position < index->count ? victim_at(ages, index, position) : sample[0];
    }
    qsort(sample, count, sizeof *sample, oldest_first);
    const size_t wanted = index->count / QUEUED_SHARE + SAMPLES;
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): it loses track of the assertion
    return sample[GB_MIN(wanted * count / index->count, count - 1)];
}

static void refill_queue(gb_ages *ages, const gb_index *index, const gb_row_owner *owner)
{
    const victim last = estimate_last(ages, index, owner);
    drop_queue(ages);
    size_t room = SAMPLES;
    ages->queue = gb_resize(NULL, room, sizeof(victim));
    for (size_t position = 0; position < index->count; position++) {
        if (position % GB_PACE_WORK == 0)
            gb_pace(GB_PACE_WORK);
        if (gb_age_at(ages, position) < last.age)
            continue;
        const victim each = victim_at(ages, index, position);
        if (oldest_first(&each, &last) > 0 || is_spared(owner, each.key))
            continue;
        if (ages->queued == room)
            ages->queue = gb_resize(ages->queue, room *= 2, sizeof(victim));
        ages->queue[ages->queued++] = each;
    }
    qsort(ages->queue, ages->queued, sizeof(victim), oldest_first);
}

static void warm_next(const gb_ages *ages, const gb_index *index)
{
    uint64_t keys[PREFETCHED] = {0};
    const size_t count = GB_MIN(PREFETCHED, ages->queued - ages->taken);
    for (size_t i = 0; i < count; i++)
        keys[i] = ages->queue[ages->taken + i].key;
    warm(ages, index, keys, count);
}

/* More keys may yet get the present stamp, and belong before these. */
static void unqueue_newest(gb_ages *ages)
{
    while (ages->queued > ages->taken && ages->queue[ages->queued - 1].stamp == ages->clock)
        ages->queued--;
}

void gb_ages_look_ahead(gb_ages *ages, const gb_index *index, const gb_row_owner *owner,
                        size_t keys)
{
    enum { LARGE_INDEX = 1 << 18 };
    if (index->count - owner->spared < LARGE_INDEX || ages->taken == 0 ||
        ages->queued - ages->taken >= GB_MIN(4 * keys, index->count / QUEUED_SHARE / 4))
        return;
    refill_queue(ages, index, owner);
    unqueue_newest(ages);
}

void gb_ages_evict(gb_ages *ages, gb_index *index, const gb_row_owner *owner, uint32_t max_age,
                   size_t max_keys)
{
    const size_t spared = owner->spared;
    while (index->count > spared &&
           (index->count - spared > max_keys || ages->clock - ages->oldest > max_age)) {
        if (ages->taken == ages->queued)
            refill_queue(ages, index, owner);
        const victim next = ages->queue[ages->taken];
        ages->oldest = next.stamp;
        if (index->count - spared <= max_keys && ages->clock - next.stamp <= max_age)
            break;
        if (ages->taken % PREFETCHED == 0)
            warm_next(ages, index);
        ages->taken++;
        uint64_t position;
        gb_index_find(index, &next.key, 1, &position);
        if (position != GB_ABSENT && ages->stamps[position] == next.stamp)
            remove_at(ages, index, owner, position);
    }
    if (index->count == spared)
        ages->oldest = ages->clock;
    unqueue_newest(ages);
}

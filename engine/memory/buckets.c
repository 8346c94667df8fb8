/* A bucket is a cache line of slots. A key is in the bucket that its hash names or, if that is
 * full, in the next one that had room. Above its position a slot has a tag: bits of the hash, which
 * spare nearly all looks at the wrong key, and whether the key is away from its own bucket. */
#include "engine/memory/buckets.h"

#include "common/base/pace.h"
#include "engine/memory/pages.h"
#include "protocol/layout.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define AWAY (UINT32_C(1) << 31)

enum {
    WAYS = GB_CACHE_LINE / sizeof(uint32_t),
    FOUND_AT_ONCE = 256,
    FILLED_AHEAD = 32,
};

size_t gb_buckets_bytes(size_t slots)
{
    return (slots + WAYS - 1) / WAYS * GB_CACHE_LINE;
}

static _Atomic uint64_t total_bytes;

uint64_t gb_buckets_total_bytes(void)
{
    return total_bytes;
}

gb_status gb_buckets_init(gb_buckets *buckets, size_t slots, gb_error *err)
{
    const size_t bytes = gb_buckets_bytes(slots);
    *buckets = (gb_buckets){gb_pages_borrow(bytes, err)};
    if (!buckets->slots)
        return GB_OUT_OF_MEMORY;
    total_bytes += bytes;
    buckets->size = bytes / sizeof *buckets->slots;
    buckets->mask =
        UINT32_MAX >> __builtin_clz((uint32_t)GB_MIN(buckets->size - 1, GB_MAX_INDEX_KEYS));
    return GB_OK;
}

void gb_buckets_release(gb_buckets *buckets)
{
    total_bytes -= buckets->size * sizeof *buckets->slots;
    gb_pages_free(buckets->slots, buckets->size * sizeof *buckets->slots);
    *buckets = (gb_buckets){0};
}

/* Bit i tells whether slot i is one of the `count` values from `least` on. */
static inline unsigned ways_within(const uint32_t *bucket, uint32_t least, uint32_t count)
{
#ifdef __SSE2__
    /* It compares only signed numbers, so both sides are shifted by half the range. */
    const __m128i shift = _mm_set1_epi32((int32_t)(least ^ AWAY));
    const __m128i limit = _mm_set1_epi32((int32_t)(count ^ AWAY));
    __m128i within[4];
    for (size_t i = 0; i < GB_COUNT(within); i++)
        within[i] = _mm_cmplt_epi32(_mm_sub_epi32(((const __m128i *)bucket)[i], shift), limit);
    return (unsigned)_mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(within[0], within[1]),
                                                       _mm_packs_epi32(within[2], within[3])));
#else
    unsigned ways = 0;
    for (unsigned way = 0; way < WAYS; way++)
        ways |= (unsigned)(bucket[way] - least < count) << way;
    return ways;
#endif
}

static inline unsigned free_ways(const uint32_t *bucket)
{
    return ways_within(bucket, 0, 1);
}

static inline uint64_t position_in(const gb_buckets *buckets, uint32_t slot)
{
    return (uint64_t)(slot & buckets->mask) - 1; /* GB_ABSENT if it is free */
}

static inline uint32_t *after(const gb_buckets *buckets, uint32_t *bucket)
{
    return bucket + WAYS == buckets->slots + buckets->size ? buckets->slots : bucket + WAYS;
}

/* How far the search for a key has come. */
typedef struct {
    uint32_t *bucket;
    uint32_t tag;
    /* Each key prefers another part of a bucket, which tells keys apart once tags get short. */
    uint32_t first_way;
} probe;

static inline probe probe_for(const gb_buckets *buckets, uint64_t key)
{
    const uint64_t hash = gb_mix(key);
    return (probe){buckets->slots + ((hash >> 32) * (buckets->size / WAYS) >> 32) * WAYS,
                   (uint32_t)hash & ~(buckets->mask | AWAY), hash % WAYS};
}

static inline void move_on(const gb_buckets *buckets, probe *p)
{
    p->bucket = after(buckets, p->bucket);
    p->tag |= AWAY;
}

static inline unsigned tagged_ways(const gb_buckets *buckets, const probe *p)
{
    return ways_within(p->bucket, p->tag + 1, buckets->mask);
}

/* Of some ways, at least one, the slot that the key prefers. */
static inline uint32_t *preferred(const probe *p, unsigned ways)
{
    const unsigned turned = (ways | ways << WAYS) >> p->first_way;
    return p->bucket + (p->first_way + (unsigned)__builtin_ctz(turned)) % WAYS;
}

/* The slot that has the key, or else the free one for it. */
static inline uint32_t *settle(const gb_buckets *buckets, const uint64_t *held, uint64_t key,
                               probe *p)
{
    for (;; move_on(buckets, p)) {
        for (unsigned ways = tagged_ways(buckets, p); ways;) {
            uint32_t *slot = preferred(p, ways);
            if (held[position_in(buckets, *slot)] == key)
                return slot;
            ways ^= 1U << (slot - p->bucket);
        }
        if (free_ways(p->bucket))
            return preferred(p, free_ways(p->bucket));
    }
}

/* Works in passes, each of which fetches what the next will read, so that cache misses overlap. */
static void find_batch(const gb_buckets *buckets, const uint64_t *held, const uint64_t *keys,
                       size_t count, uint64_t *positions)
{
    probe probes[FOUND_AT_ONCE];
    uint16_t open[FOUND_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        probes[i] = probe_for(buckets, keys[i]);
        __builtin_prefetch(probes[i].bucket);
        open[i] = (uint16_t)i;
    }
    for (size_t left = count, still; left; left = still) {
        still = 0;
        for (const uint16_t *i = open; i < open + left; i++) {
            probe *p = &probes[*i];
            const unsigned ways = tagged_ways(buckets, p);
            if (ways) {
                positions[*i] = position_in(buckets, *preferred(p, ways));
                __builtin_prefetch(held + positions[*i]);
            } else if (free_ways(p->bucket)) {
                positions[*i] = GB_ABSENT;
            } else {
                move_on(buckets, p);
                __builtin_prefetch(p->bucket);
                open[still++] = *i;
            }
        }
    }
    for (size_t i = 0; i < count; i++)
        if (positions[i] != GB_ABSENT && held[positions[i]] != keys[i])
            positions[i] = position_in(buckets, *settle(buckets, held, keys[i], &probes[i]));
}

void gb_buckets_find(const gb_buckets *buckets, const uint64_t *held, const uint64_t *keys,
                     size_t count, uint64_t *positions)
{
    const gb_buckets copy = *buckets; /* which no store to `positions` can change */
    for (size_t at = 0; at < count; at += FOUND_AT_ONCE) {
        const size_t some = GB_MIN(FOUND_AT_ONCE, count - at);
        gb_pace(some * GB_PACE_LOOKUP);
        find_batch(&copy, held, keys + at, some, positions + at);
    }
}

void gb_buckets_prefetch(const gb_buckets *buckets, uint64_t key)
{
    __builtin_prefetch(probe_for(buckets, key).bucket);
}

size_t gb_buckets_enter(const gb_buckets *buckets, const uint64_t *held, uint64_t key, size_t fresh)
{
    probe p = probe_for(buckets, key);
    uint32_t *slot = settle(buckets, held, key, &p);
    if (!*slot)
        *slot = p.tag | (uint32_t)(fresh + 1);
    return position_in(buckets, *slot);
}

void gb_buckets_fill(const gb_buckets *buckets, const uint64_t *held, size_t from, size_t to)
{
    for (size_t position = from; position < to; position++) {
        if (position % FILLED_AHEAD == 0)
            gb_pace((size_t)FILLED_AHEAD * GB_PACE_LOOKUP);
        gb_buckets_prefetch(buckets, held[GB_MIN(position + FILLED_AHEAD, to - 1)]);
        probe p = probe_for(buckets, held[position]);
        while (!free_ways(p.bucket))
            move_on(buckets, &p);
        *preferred(&p, free_ways(p.bucket)) = p.tag | (uint32_t)(position + 1);
    }
}

static size_t distance(const gb_buckets *buckets, const uint32_t *from, const uint32_t *to)
{
    return (size_t)(to - from) + (to < from ? buckets->size : 0);
}

/* A slot of `bucket` whose key has passed the bucket `passed` on its way there, or NULL. */
static uint32_t *passer_in(const gb_buckets *buckets, const uint64_t *held, uint32_t *bucket,
                           const uint32_t *passed)
{
    for (unsigned ways = ways_within(bucket, AWAY, AWAY); ways; ways &= ways - 1) {
        uint32_t *slot = bucket + __builtin_ctz(ways);
        const uint32_t *home = probe_for(buckets, held[position_in(buckets, *slot)]).bucket;
        if (distance(buckets, home, bucket) >= distance(buckets, passed, bucket))
            return slot;
    }
    return NULL;
}

/* A search ends at a bucket with a free slot, so a key that has passed this one must fill the gap,
 * and then the gap that it leaves is filled in turn. */
static void vacate(const gb_buckets *buckets, const uint64_t *held, uint32_t *bucket, uint32_t *gap)
{
    for (uint32_t *later = bucket; !free_ways(later);) {
        later = after(buckets, later);
        uint32_t *passer = passer_in(buckets, held, later, bucket);
        if (!passer)
            continue;
        const uint32_t *home = probe_for(buckets, held[position_in(buckets, *passer)]).bucket;
        *gap = home == bucket ? *passer & ~AWAY : *passer;
        gap = passer;
        bucket = later;
    }
    *gap = 0;
}

void gb_buckets_remove(const gb_buckets *buckets, const uint64_t *held, size_t position,
                       size_t last)
{
    probe p = probe_for(buckets, held[position]);
    uint32_t *slot = settle(buckets, held, held[position], &p);
    vacate(buckets, held, p.bucket, slot);
    if (position == last)
        return;
    p = probe_for(buckets, held[last]);
    slot = settle(buckets, held, held[last], &p);
    *slot = p.tag | (uint32_t)(position + 1);
}

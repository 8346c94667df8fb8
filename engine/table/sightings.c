#include "engine/table/sightings.h"

#include "common/base/memory.h"
#include "engine/memory/pages.h"

/* A bucket is a cache line of counters, the latest first. A counter has its key's fingerprint above
 * its count, and is 0 if free. */
enum { WAYS = GB_CACHE_LINE / sizeof(uint32_t), COUNT_MASK = 0xFF, SLOT_SHIFT = 22 };

gb_status gb_sightings_init(gb_sightings *sightings, size_t keys, gb_error *err)
{
    const size_t bytes = (keys / WAYS + 1) * GB_CACHE_LINE;
    uint32_t *counters = gb_pages_alloc(bytes, err);
    if (!counters)
        return GB_OUT_OF_MEMORY;
    *sightings = (gb_sightings){counters, bytes, true};
    return GB_OK;
}

size_t gb_sightings_share(size_t buckets)
{
    return (buckets - 1) * WAYS;
}

void gb_sightings_release(gb_sightings *sightings)
{
    gb_pages_free(sightings->counters, sightings->bytes);
    *sightings = (gb_sightings){0};
}

static uint32_t *bucket_of(const gb_sightings *sightings, uint64_t hash)
{
    return sightings->counters + ((hash >> 32) * (sightings->bytes / GB_CACHE_LINE) >> 32) * WAYS;
}

void gb_sightings_prefetch(const gb_sightings *sightings, uint64_t key)
{
    __builtin_prefetch(bucket_of(sightings, gb_mix(key)));
}

static uint32_t fingerprint_of(const gb_sightings *sightings, uint64_t key, uint64_t hash)
{
    const uint32_t bits = (uint32_t)hash & ~(uint32_t)COUNT_MASK;
    return sightings->by_slot ? gb_slot_of(key) << SLOT_SHIFT | bits % (1U << SLOT_SHIFT) : bits;
}

uint32_t gb_sightings_slot_of(uint32_t counter)
{
    return counter >> SLOT_SHIFT;
}

/* The way that has the fingerprint, or else the last. */
static size_t way_of(const uint32_t *bucket, uint32_t fingerprint)
{
    size_t way = 0;
    while (way < WAYS - 1 && (bucket[way] ^ fingerprint) > COUNT_MASK)
        way++;
    return way;
}

static uint32_t count_in(uint32_t counter, uint32_t fingerprint)
{
    return (counter ^ fingerprint) <= COUNT_MASK ? counter & COUNT_MASK : 0;
}

static void forget(uint32_t *bucket, size_t way)
{
    memmove(bucket + way, bucket + way + 1, (WAYS - 1 - way) * sizeof *bucket);
    bucket[WAYS - 1] = 0;
}

static void put_first(uint32_t *bucket, size_t way, uint32_t counter)
{
    memmove(bucket + 1, bucket, way * sizeof *bucket);
    bucket[0] = counter;
}

bool gb_sightings_count(gb_sightings *sightings, uint64_t key, uint32_t needed)
{
    const uint64_t hash = gb_mix(key);
    const uint32_t fingerprint = fingerprint_of(sightings, key, hash);
    uint32_t *bucket = bucket_of(sightings, hash);
    const size_t way = way_of(bucket, fingerprint);
    const uint32_t count = count_in(bucket[way], fingerprint) + 1;
    if (count >= needed)
        forget(bucket, way);
    else
        put_first(bucket, way, fingerprint | count);
    return count >= needed;
}

uint8_t gb_sightings_get(const gb_sightings *sightings, uint64_t key)
{
    const uint64_t hash = gb_mix(key);
    const uint32_t fingerprint = fingerprint_of(sightings, key, hash);
    const uint32_t *bucket = bucket_of(sightings, hash);
    return (uint8_t)count_in(bucket[way_of(bucket, fingerprint)], fingerprint);
}

void gb_sightings_set(gb_sightings *sightings, uint64_t key, uint8_t count)
{
    const uint64_t hash = gb_mix(key);
    const uint32_t fingerprint = fingerprint_of(sightings, key, hash);
    uint32_t *bucket = bucket_of(sightings, hash);
    const size_t way = way_of(bucket, fingerprint);
    if (count)
        put_first(bucket, way, fingerprint | count);
    else if (count_in(bucket[way], fingerprint))
        forget(bucket, way);
}

size_t gb_sightings_buckets(const gb_sightings *sightings)
{
    return sightings->bytes / GB_CACHE_LINE;
}

size_t gb_sightings_bucket_at(size_t index)
{
    return index / WAYS;
}

static void adopt_into(uint32_t *bucket, uint32_t counter, bool displaces)
{
    const uint32_t fingerprint = counter & ~(uint32_t)COUNT_MASK;
    size_t way = 0;
    while (way < WAYS - 1 && bucket[way] && (bucket[way] ^ fingerprint) > COUNT_MASK)
        way++;
    const bool known = count_in(bucket[way], fingerprint) > 0;
    if (displaces)
        put_first(bucket, way, known ? GB_MAX(bucket[way], counter) : counter);
    else if (known || !bucket[way])
        bucket[way] = GB_MAX(bucket[way], counter);
}

/* A bucket stands for a range of hashes, so the key may be in any bucket here that overlaps it. */
static void adopt(gb_sightings *sightings, uint32_t counter, uint64_t bucket, uint64_t buckets,
                  bool displaces)
{
    const uint64_t least = ((bucket << 32) + buckets - 1) / buckets;
    const uint64_t most = (((bucket + 1) << 32) + buckets - 1) / buckets - 1;
    const uint32_t *last = bucket_of(sightings, most << 32);
    for (uint32_t *own = bucket_of(sightings, least << 32); own <= last; own += WAYS)
        adopt_into(own, counter, displaces);
}

void gb_sightings_adopt(gb_sightings *sightings, uint32_t counter, uint64_t bucket,
                        uint64_t buckets)
{
    adopt(sightings, counter, bucket, buckets, false);
}

void gb_sightings_adopt_all(gb_sightings *sightings, const gb_sightings *own,
                            const gb_layout *layout, uint32_t part)
{
    for (size_t at = own->bytes / sizeof *own->counters; at-- > 0;) {
        const uint32_t counter = own->counters[at];
        if (counter && (!own->by_slot || layout->slots[gb_sightings_slot_of(counter)] == part))
            adopt(sightings, counter, at / WAYS, gb_sightings_buckets(own), true);
    }
}

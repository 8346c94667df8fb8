/* How often the keys that a table has not admitted were seen, in memory of a fixed size. When it is
 * full it forgets those seen longest ago, so a key may be admitted late. It is admitted early only
 * if it shares a bucket and a 24-bit fingerprint with another. */
#pragma once

#include "protocol/layout.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t *counters;
    size_t bytes;
    /* A fingerprint starts with the key's slot, so a counter can follow that. Not so in 1.0.0. */
    bool by_slot;
} gb_sightings;

gb_status gb_sightings_init(gb_sightings *sightings, size_t keys, gb_error *err);
/* A number of `keys` that gives them that many buckets. */
size_t gb_sightings_share(size_t buckets);
void gb_sightings_release(gb_sightings *sightings);

void gb_sightings_prefetch(const gb_sightings *sightings, uint64_t key);

/* Counts one sighting. At the `needed`th, which is below 256, it forgets the key and is true. */
bool gb_sightings_count(gb_sightings *sightings, uint64_t key, uint32_t needed);

/* For a key that moves to another part. */
uint8_t gb_sightings_get(const gb_sightings *sightings, uint64_t key);
void gb_sightings_set(gb_sightings *sightings, uint64_t key, uint8_t count);

size_t gb_sightings_buckets(const gb_sightings *sightings);
/* The bucket of the counter with this index. */
size_t gb_sightings_bucket_at(size_t index);
/* Only `by_slot`. */
uint32_t gb_sightings_slot_of(uint32_t counter);
/* Takes a counter from a `bucket` of other sightings, which have that many `buckets`. It displaces
 * none, and of two counts for one key the higher stands. */
void gb_sightings_adopt(gb_sightings *sightings, uint32_t counter, uint64_t bucket,
                        uint64_t buckets);
/* The same for those of a part's own slots, which come before any that are there. */
void gb_sightings_adopt_all(gb_sightings *sightings, const gb_sightings *own,
                            const gb_layout *layout, uint32_t part);

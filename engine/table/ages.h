/* When each key of an index was last used, and eviction of the oldest.
 *
 * Which keys go depends only on the keys and their ages, so a replay evicts the same. To find them
 * without a list through all keys, one pass over the stamps queues the oldest few. */
#pragma once

#include "engine/memory/index.h"

/* An empty one is all zeros. */
typedef struct {
    uint32_t clock;   /* its owner moves it on; it may wrap */
    uint32_t *stamps; /* by position: the clock at the key's last use */
    size_t capacity;

    uint32_t oldest;         /* no stamp is before it */
    struct gb_victim *queue; /* the oldest first; some may have been used or removed since */
    size_t queued, taken;
} gb_ages;

void gb_ages_release(gb_ages *ages);
size_t gb_ages_bytes(const gb_ages *ages, size_t keys);

/* Makes as much room as the index has, or gives back what is beyond that. */
gb_status gb_ages_fit(gb_ages *ages, const gb_index *index, gb_error *err);

static inline void gb_ages_touch(gb_ages *ages, size_t position)
{
    ages->stamps[position] = ages->clock;
}

static inline uint32_t gb_age_at(const gb_ages *ages, size_t position)
{
    return ages->clock - ages->stamps[position];
}

void gb_ages_set(gb_ages *ages, size_t position, uint32_t age);

/* For after a move, when stamps up to `latest` have come from other parts. */
void gb_ages_set_clock(gb_ages *ages, size_t keys, uint32_t latest, uint32_t clock);

/* Whose index it is. */
typedef struct {
    void *context;
    void (*removing)(void *context, size_t position); /* just before gb_index_remove */
    bool (*spares)(void *context, uint64_t key);      /* from eviction */
    size_t spared;                                    /* how many such keys there are */
} gb_row_owner;

/* Removes those of the keys that the index has. `ages` may be empty. */
void gb_ages_remove(gb_ages *ages, gb_index *index, const gb_row_owner *owner, const uint64_t *keys,
                    size_t count);

/* Before a change of so many keys: if its eviction is likely to need a long pass, makes that now,
 * while others can still read. */
void gb_ages_look_ahead(gb_ages *ages, const gb_index *index, const gb_row_owner *owner,
                        size_t keys);

/* Removes the oldest keys until at most `max_keys` are left and none is older than `max_age`. */
void gb_ages_evict(gb_ages *ages, gb_index *index, const gb_row_owner *owner, uint32_t max_age,
                   size_t max_keys);

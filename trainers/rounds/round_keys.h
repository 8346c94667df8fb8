/* The keys that a round touches. Each gets a slot, counted from 0, which is where its row will be
 * in the round's copy. Several threads may add at once. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct round_keys round_keys;

/* `limit` is above every key, or 0 for any keys. */
round_keys *round_keys_new(uint64_t limit);
void round_keys_destroy(round_keys **setp);
void round_keys_clear(round_keys *set);

/* Gives each key's slot. Hundreds of keys a call are much faster than one. */
void round_keys_add(round_keys *set, const uint64_t *keys, size_t count, uint32_t *slots);
/* The same for a set with a limit. `slots` may be `keys`. */
void round_keys_add_small(round_keys *set, const uint32_t *keys, size_t count, uint32_t *slots);

/* Once no thread is adding: the key of each slot. */
const uint64_t *round_keys_all(const round_keys *set, size_t *count);

/* The candidates that each user has been seen with. A user is a feature's key. */
#pragma once

#include "trainers/click/key_set.h"

/* All zeros has none. */
typedef struct {
    gb_key_set users;
    struct gb_seen_pair *pairs; /* until they are grouped */
    size_t count, capacity;
    size_t *starts; /* of each user's candidates, and then the end */
    uint32_t *candidates;
} gb_seen_pairs;

void gb_seen_pairs_clear(gb_seen_pairs *seen);
gb_status gb_seen_pairs_add(gb_seen_pairs *seen, uint64_t user, uint32_t candidate, gb_error *err);
/* After the last add. */
gb_status gb_seen_pairs_group(gb_seen_pairs *seen, gb_error *err);

/* Sets the marks of a user's candidates to `value`. */
void gb_seen_pairs_mark(const gb_seen_pairs *seen, uint64_t user, bool *marks, bool value);

#include "trainers/click/seen_pairs.h"

#include "common/base/memory.h"

#include <stdlib.h>

struct gb_seen_pair {
    uint32_t user, candidate;
};

void gb_seen_pairs_clear(gb_seen_pairs *seen)
{
    gb_key_set_clear(&seen->users);
    free(seen->pairs);
    free(seen->starts);
    free(seen->candidates);
    *seen = (gb_seen_pairs){0};
}

gb_status gb_seen_pairs_add(gb_seen_pairs *seen, uint64_t user, uint32_t candidate, gb_error *err)
{
    GB_TRY(gb_key_set_reserve(&seen->users, 1, err));
    if (seen->count == seen->capacity) {
        GB_TRY(gb_features_resize((void *)&seen->pairs, 2 * seen->count + 1, sizeof *seen->pairs,
                                  err));
        seen->capacity = 2 * seen->count + 1;
    }
    seen->pairs[seen->count++] =
        (struct gb_seen_pair){gb_key_set_add(&seen->users, user), candidate};
    return GB_OK;
}

gb_status gb_seen_pairs_group(gb_seen_pairs *seen, gb_error *err)
{
    seen->starts = gb_try_alloc(seen->users.count + 1, sizeof *seen->starts);
    seen->candidates = gb_try_alloc(seen->count + 1, sizeof *seen->candidates);
    if (!seen->starts || !seen->candidates)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu seen pairs", seen->count);
    for (size_t i = 0; i < seen->count; i++)
        seen->starts[seen->pairs[i].user]++;
    for (size_t user = 1; user <= seen->users.count; user++)
        seen->starts[user] += seen->starts[user - 1];
    for (size_t i = 0; i < seen->count; i++)
        seen->candidates[--seen->starts[seen->pairs[i].user]] = seen->pairs[i].candidate;
    gb_free((void *)&seen->pairs);
    return GB_OK;
}

void gb_seen_pairs_mark(const gb_seen_pairs *seen, uint64_t user, bool *marks, bool value)
{
    const uint32_t number = gb_key_set_find(&seen->users, user);
    if (number == GB_NO_KEY)
        return;
    for (size_t i = seen->starts[number]; i < seen->starts[number + 1]; i++)
        marks[seen->candidates[i]] = value;
}

/* What a table's part keeps while it has followers, so that it can tell what changed after a
 * cursor.
 *
 * Each change takes the next **version**. A row has that of its last change, and a list has the
 * keys that were removed. When the list is too long its oldest go, and cursors from before are too
 * old.
 *
 * A power loss can take changes back, whose versions are then used again. So a cursor also names an
 * **era**: a stretch of versions in one run of the shard, with one set of slots. Its id is random.
 * A cursor is good if its era is known, and did not end before what the follower has seen.
 *
 * Slots move to another shard with their versions, removals and eras. That shard's versions go on
 * from the higher of the two, so those of any one slot only rise. */
#pragma once

#include "common/base/list.h"
#include "common/storage/stream.h"
#include "engine/memory/index.h"
#include "engine/table/versions.h"
#include "protocol/cursor.h"

typedef struct {
    uint64_t bits[GB_SLOTS / 64];
} gb_slot_bits;

static inline bool gb_slot_bit(const gb_slot_bits *slots, size_t slot)
{
    return slots->bits[slot / 64] >> slot % 64 & 1;
}

static inline void gb_slot_bit_set(gb_slot_bits *slots, size_t slot, bool on)
{
    slots->bits[slot / 64] |= (uint64_t)on << slot % 64;
}

typedef struct {
    uint64_t key, version;
} gb_removal;

typedef struct {
    uint64_t version;      /* of the next change; rows from before the history have 0 */
    uint64_t keep_seconds; /* about how long it is still wanted; the shard counts that down */
    gb_slot_bits slots;    /* the part's */
    gb_versions rows;

    gb_list eras; /* the oldest first */
    uint64_t era; /* the id of the open one, which is not yet in the list, or 0 */

    gb_list chunks;              /* of removals, the oldest first */
    uint64_t forgotten, removed; /* the list has the removals between these counts */
    uint64_t most_keys;          /* that the part has had */
    uint64_t floors[GB_SLOTS];   /* it has every removal from this version on */
} gb_history;

gb_status gb_history_new(const gb_index *rows, const gb_slot_bits *slots, gb_history **history,
                         gb_error *err);
void gb_history_destroy(gb_history **historyp);
size_t gb_history_bytes(const gb_history *history, size_t rows);

/* These two are parts of a change, which ends by raising `version`. Positions may be GB_ABSENT. */
static inline void gb_history_touch(gb_history *history, const uint64_t *positions, size_t count)
{
    gb_versions_set_newest(&history->rows, positions, count, history->version);
}
/* It comes just before gb_index_remove. A row of a slot that has moved away leaves no trace. */
void gb_history_remove(gb_history *history, const gb_index *rows, size_t position);

/* Gives the next removal from number `*place` on whose version is at least `least`, or NULL. */
const gb_removal *gb_history_next_removal(const gb_history *history, uint64_t least,
                                          uint64_t *place);

/* Does nothing if none is open. */
void gb_history_close_era(gb_history *history);

/* Gives the first version that the follower lacks in each slot, and UINT64_MAX for those of other
 * parts. GB_OUT_OF_RANGE if it can't tell. `history` may be NULL. */
gb_status gb_history_resolve(const gb_history *history, const gb_cursor *cursor,
                             uint64_t from[GB_SLOTS], gb_error *err);

/* It must follow any change of the part's slots. */
void gb_history_set_slots(gb_history *history, const gb_slot_bits *slots);
/* No cursor is good for these slots until their history is taken over. */
void gb_history_forget_slots(gb_history *history, const gb_slot_bits *slots);
/* The same for all slots but the part's. */
void gb_history_forget_others(gb_history *history);
/* What goes with some slots beside their rows' versions, once they take no more changes here. */
void gb_history_hand_over(const gb_history *history, const gb_slot_bits *slots, gb_node map);
gb_status gb_history_take_over(gb_history *history, gb_node map, gb_error *err);

/* The first adds a field to a table's head, and the second writes what follows its rounds. */
void gb_history_describe(const gb_history *history, gb_node head);
void gb_history_save(const gb_history *history, size_t rows, gb_sink *sink);
/* Into a new one. */
gb_status gb_history_load(gb_history *history, gb_node head, size_t rows, gb_source *source,
                          gb_error *err);

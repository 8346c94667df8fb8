/* Moving a table by slots, in place: keys arrive in the part's own index, and leave it later, as
 * strangers (table/census.c). So a part that only gives keys away needs no room for a copy.
 *
 * First go the counters of keys that wait for admission, then the rows from the last position to
 * the first, which misses none, and then the keys that have changed. A parcel has `keys` with their
 * whole `rows`, `stamps` and sums of open `rounds`, and `absent` keys with their `sightings`.
 * Of a followed table it has the rows' `versions`, and the last one has the slots' `history`. */
#pragma once

#include "engine/move/kind.h"
#include "engine/table/table_private.h"

enum { COUNTER_WORDS = 2 };

/* Each part has its own clock for ages. It is saved as its bytes. */
typedef struct {
    uint32_t offsets[GB_MAX_SHARDS]; /* by source: from its stamps to those here */
    uint8_t known[GB_MAX_SHARDS];
    uint32_t any;    /* parcel has arrived */
    uint32_t latest; /* no stamp that has arrived is after it */
} clocks;

typedef struct {
    gb_part_move base;
    uint32_t slots[GB_MAX_SHARDS]; /* by next part: how many go there from this shard */

    /* Saved. The sightings are the next of a part that needs larger ones, as others go. */
    clocks heard;
    gb_sightings sightings;

    gb_table_watcher watcher;
    size_t next_counter;
    size_t unswept;   /* positions */
    gb_index changed; /* keys */
    bool last_is_due;
} table_move;

static inline gb_table_part *receiver_of(const gb_part_move *move)
{
    return move->held.table ? move->held.table : move->spare.table;
}

static inline size_t key_bytes(const gb_table_part *table)
{
    return sizeof(uint64_t) + table->rows.value_size;
}

static inline bool is_after(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) > 0;
}

/* table.c */
gb_status table_move_make_sightings(gb_sightings *sightings, size_t buckets, bool by_slot,
                                    gb_error *err);
gb_slot_bits table_move_slots_between(const gb_part_move *move, int from_part, int to_part);

/* table_send.c */
void table_move_start(gb_part_move *base);
void table_move_pause(gb_part_move *base);
void table_move_add_backlog(const gb_part_move *base, gb_backlog *backlog);
void table_move_pack(gb_part_move *base, gb_shipment *shipment);

/* table_receive.c */
gb_status table_move_take(gb_part_move *base, uint32_t source, gb_node parcel, gb_error *err);

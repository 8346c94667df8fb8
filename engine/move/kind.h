/* What the moves of dense matrices, sparse matrices and tables share. */
#pragma once

#include "engine/move/types.h"

/* move.h describes these. Those that a kind has no use for are NULL. */
typedef struct {
    size_t size; /* of its struct, which starts with a gb_part_move */
    gb_status (*init)(gb_part_move *move, gb_node order, gb_error *err);
    void (*release)(gb_part_move *move);
    void (*estimate)(const gb_part_move *move, uint64_t *memory, uint64_t *bytes);
    void (*start)(gb_part_move *move);
    void (*pause)(gb_part_move *move);
    void (*backlog)(const gb_part_move *move, gb_backlog *backlog);
    void (*pack)(gb_part_move *move, gb_shipment *shipment);
    gb_status (*take)(gb_part_move *move, uint32_t source, gb_node parcel, gb_error *err);
    void (*keep)(gb_part_move *move, size_t *room);
    void (*report)(const gb_part_move *move, gb_node list);
    /* Returns whether the part that is held stays, with the new map. */
    bool (*finish)(gb_part_move *move, gb_node terms);
    void (*save)(const gb_part_move *move, gb_sink *sink);
    gb_status (*load)(gb_part_move *move, gb_source *source, gb_error *err);
} gb_move_kind;

extern const gb_move_kind gb_dense_move, gb_sparse_move, gb_table_move;

struct gb_move_state {
    const gb_move_kind *kind;
    gb_layout from, to;
    uint32_t shard;
    int from_part, to_part; /* this shard's, or -1 */
    gb_part held;
    gb_psf_table *functions;
    gb_part spare; /* its own: the next part until the finish, and then the old one */
    size_t discarded;
    bool sending;
    gb_error failure;
};

/* Finding a key's place takes about as long as sending this many bytes. */
enum { GB_MOVE_KEY_WORK = 128 };

/* A new parcel of this object, which will take about that much memory on the shard. */
gb_node gb_move_parcel(const gb_part_move *move, gb_shipment *shipment, uint32_t shard,
                       uint64_t memory);

static inline void gb_move_spend(size_t *room, size_t bytes)
{
    *room -= GB_MIN(*room, bytes);
}

/* By next part of a sparse layout: how many of this shard's slots come to it. */
void gb_move_count_slots(const gb_part_move *move, uint32_t slots[GB_MAX_SHARDS]);

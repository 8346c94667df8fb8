/* What move.h and the kinds behind it pass between them. */
#pragma once

#include "engine/psf/psf.h"
#include "engine/table/table.h"

typedef struct gb_move_state gb_part_move;

/* What a shard holds of an object. At most one is not NULL. */
typedef struct {
    gb_slice *slice;
    gb_table_part *table;
} gb_part;

typedef struct {
    uint64_t bytes; /* that it has yet to pack; 0 only if there is nothing */
    uint64_t kept;  /* that gb_part_move_keep has yet to copy */
    bool sweeping;
} gb_backlog;

/* The messages that are being filled, by shard. Each has a list of `parcels`. */
typedef struct {
    gb_msg *to[GB_MAX_SHARDS];
    uint64_t memory[GB_MAX_SHARDS]; /* about what they will take there */
    size_t room;                    /* the bytes of work that are left */
} gb_shipment;

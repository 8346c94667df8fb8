/* A change of the number of shards; see mechanisms/move.h. */
#pragma once

#include "protocol/message.h"

typedef enum { MOVE_NONE, MOVE_PREPARING, MOVE_COPYING, MOVE_PAUSED, MOVE_CLEARING } move_phase;

/* How far the blocks of a shard that is leaving have gone to its heir. */
typedef struct {
    uint32_t shard;
    uint64_t files, next; /* a set, and the index of a block in it */
    bool unsynced;        /* the heir has all of that set, though not yet on its disk */
    bool busy;            /* a shard has yet to answer */
    gb_error problem;     /* of the latest step */
} handover;

/* What the merger has heard of the latest attempt. */
typedef struct {
    bool polling;                    /* the shards have yet to answer */
    bool deciding;                   /* an `advance_move` has been submitted, and has not run yet */
    bool has_room;                   /* so the shards may send */
    uint64_t planned, sent, backlog; /* bytes */
    int64_t paused_ms, resumed_ms, switched_ms;
    uint64_t least_drain_ms; /* that the shards have expected to need for the rest */
    int64_t gained_ms;       /* when that last fell */
    unsigned failed_pauses;
    handover handover;
} move_watch;

typedef struct {
    /* Saved. */
    uint32_t phase;
    uint32_t from, to; /* numbers of shards */
    uint64_t number;   /* of the latest `reshard` that began a move */
    uint64_t attempt;  /* the shards know a move by this */
    uint64_t pause;    /* the number of the latest */
    uint64_t switches;
    uint64_t moved_bytes; /* once it has switched */
    gb_msg *failure;      /* a refusal that says why it was undone, or NULL */

    move_watch watch; /* not saved */
} cluster_move;

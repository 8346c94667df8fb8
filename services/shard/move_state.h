/* A shard's part in a change of the number of shards. services/merger/mechanisms/move.h has the
 * steps. move.c follows them, and shipping.c sends what leaves. */
#pragma once

#include "common/base/list.h"
#include "engine/move/move.h"

typedef struct {
    uint64_t object; /* first, for gb_compare_id */
    gb_msg *order;   /* from the merger */
    gb_part_move *move;
} moving_part;

/* None of it is saved. All zeros has sent nothing. */
typedef struct {
    bool started;
    bool interrupted; /* an earlier run, or another copy, may have sent some */
    gb_error failure;
    uint64_t sent[GB_MAX_SHARDS], acked[GB_MAX_SHARDS]; /* messages, by shard */
    uint64_t first_tag;
    size_t turn;    /* the part to go on with */
    uint64_t bytes; /* that have gone to other shards */
    int64_t busy_ms, busy_since_ms, acked_ms, kept_ms;

    uint64_t backlog;   /* when it last looked */
    uint64_t allowance; /* the backlog from which writers must wait, or 0 */
    gb_list waiting;    /* those that do, by session */
} shipping;

typedef struct {
    /* Saved. */
    uint32_t shards;      /* of the cluster since the latest switch; 0 before the first */
    uint64_t switched;    /* the id of that move */
    uint32_t span;        /* how many shards take part in the move under way */
    uint64_t id;          /* of the move under way, or 0 */
    uint64_t pause;       /* the number of the pause that it is in, or 0 */
    uint64_t last_object; /* that the merger has named */
    uint64_t received[GB_MAX_SHARDS]; /* messages, by shard */
    gb_list parts;                    /* moving_part, by object */

    shipping out;
    /* The merger's last command before this copy began to serve, which may have yet to run. */
    uint64_t inherited;
    bool spare;        /* the merger says that the cluster has no such shard for now */
    gb_list discarded; /* moves that have ended, and still hold memory */
    bool working;      /* a `move_work` has been submitted, and has not run yet */
} shard_move;

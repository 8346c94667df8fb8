/* Makes and fills the slices of one shard, which a restore has to itself. */
#pragma once

#include "backup/checkpoint/shard_plan.h"

typedef struct {
    gb_client *client;
    uint32_t shard;
    uint64_t restore;
    const gb_list *targets;
    bool keeps_missing;         /* those without a source get a slice too */
    bool intact[GB_MAX_SHARDS]; /* the other shards that have their data */
} shard_load_order;

/* What all parts of an object must agree on, it takes from the intact shards: a table's step, and
 * the defaults of a sparse matrix's rows. The checkpoint must have been visited before. */
gb_status shard_load(const shard_load_order *order, const saved_checkpoint *saved, gb_error *err);

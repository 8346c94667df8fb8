/* Which of a checkpoint's objects can fill which of a lost shard's slices. */
#pragma once

#include "backup/checkpoint/reader.h"
#include "client/client.h"

/* A matrix or table of the cluster that has a slice on the shard. */
typedef struct {
    uint64_t id; /* first, for gb_compare_id */
    char *name;
    bool pending; /* it was never finished, and the rest is not filled in */
    object_kind kind;
    gb_layout layout;
    gb_table_settings table;
    saved_object *source; /* what it was at the checkpoint, or NULL */
} shard_target;

/* Lists the shard_target by id, and skips the saved objects that are the source of none. Release
 * the list also after an error. */
gb_status shard_plan_make(gb_client *client, const saved_checkpoint *saved, uint32_t shard,
                          gb_list *targets, gb_error *err);
void shard_plan_release(gb_list *targets);

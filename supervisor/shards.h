/* What the merger says of its shards. */
#pragma once

#include "client/client.h"

typedef struct {
    const char *state, *endpoint, *problem; /* the last two may be empty */
    bool up, joining;
    gb_node readmitted;         /* what its latest readmit cost, or absent */
    uint64_t replicas, in_sync; /* 0 without copies */
} shard_report;

typedef struct {
    gb_msg *reply;
    size_t count;
    shard_report items[GB_MAX_SHARDS];
} shard_reports;

#define SHARD_REPORTS GB_AUTO(shard_reports_release) shard_reports

/* `op` is "shards", or "status" for a reply that has more. */
gb_status shard_reports_ask(gb_client *client, const char *op, shard_reports *shards,
                            gb_error *err);
void shard_reports_release(shard_reports *shards);

/* Adds to each shard in the reply what it says of itself, or else its `problem`. */
gb_status shard_reports_add_details(gb_client *client, shard_reports *shards, gb_error *err);

/* Both give what is `dropped`, `kept` and `erased`. The second returns once the shard has joined.
 */
gb_status shard_readmit_dry_run(gb_client *client, uint64_t shard, gb_msg **cost, gb_error *err);
gb_status shard_readmit(gb_client *client, uint64_t shard, double timeout, gb_msg **cost,
                        gb_error *err);

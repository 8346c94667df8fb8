/* Which shards are there. ops/membership.c hears them join and come back. */
#pragma once

#include "services/merger/state/state.h"

/* GB_UNAVAILABLE or GB_DATA_LOST, naming the shard, unless it is there with its data. */
gb_status shards_check_present(const merger_state *merger, uint32_t shard, int64_t now_ms,
                               gb_error *err);

/* The time that the merger itself was held up does not count as the shards' silence. */
void shards_discount_stall(merger_state *merger, int64_t stall_ms, int64_t now_ms);

/* No shard from this id on has ever registered, or belongs to the cluster. */
uint32_t shards_known(const merger_state *merger);
/* Whether it is beyond the cluster's count, and yet running or needed by a move. */
bool shards_is_spare(const merger_state *merger, uint32_t shard, int64_t now_ms);

/* A request's `shard`, which may be a spare. */
gb_status shards_read_id(const merger_state *merger, gb_node request, uint32_t *shard,
                         gb_error *err);
/* From a `readmit` until the shard knows that it has been taken. */
bool shards_is_joining(const merger_state *merger, uint32_t shard);

/* Puts its `shard`, `state`, `endpoint` and `problem`, and returns whether it is present. */
bool shards_report_one(const merger_state *merger, uint32_t shard, gb_node map, int64_t now_ms);

void shards_connect(merger_state *merger);
void shards_save(const merger_state *merger, gb_sink *sink);
gb_status shards_load_one(shard_record *record, gb_source *source, gb_error *err);
void shards_release(merger_state *merger);

/* How many copies each shard is to have in sync. */
uint64_t shards_replicas(const merger_state *merger);

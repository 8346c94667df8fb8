/* What shards and workers say of their load. A merger with --http asks for it in its answers to
 * their heartbeats. None of it is saved. */
#pragma once

#include "services/merger/merger.h"

/* For a heartbeat that was accepted. */
void loads_hear_shard(merger_state *merger, uint32_t shard, gb_call *call);
void loads_hear_worker(merger_state *merger, const char *name, gb_call *call);

/* Each adds the `load` to a map, if one came lately. */
void loads_report_shard(const merger_state *merger, uint32_t shard, gb_node map, int64_t now_ms);
void loads_report_worker(const merger_state *merger, const char *name, gb_node map, int64_t now_ms);

/* A part of an object, as a heartbeat's `slices` has it. */
typedef struct {
    uint64_t object, bytes, keys;
} slice_size;

/* What a shard last said that it holds. */
size_t loads_slices(const merger_state *merger, uint32_t shard, const slice_size **slices);

void loads_release(merger_state *merger);

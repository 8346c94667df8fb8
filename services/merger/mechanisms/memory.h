/* Whether there is the memory for a new object. This is asked on admission, so a replay ignores it.
 */
#pragma once

#include "services/merger/state/state.h"

/* For that many more bytes of models or row names on the merger, within its --max-memory. */
gb_status memory_check(const merger_state *merger, size_t bytes, gb_error *err);
/* The bytes of a request's `row_names`, if it has any. */
size_t memory_of_row_names(gb_node request);
size_t memory_of_notes(gb_node notes);

uint64_t memory_used(const merger_state *merger);
uint64_t memory_limit(const merger_state *merger);
void memory_warn_if_exceeded(const merger_state *merger);

/* Each shard checks its own slice, but shards on one machine would all count on the same memory. */
gb_status memory_check_machines(const merger_state *merger, const gb_layout *layout, gb_error *err);

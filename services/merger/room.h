/* Whether there is the memory for a new object. This is asked on admission, so a replay ignores it.
 */
#pragma once

#include "services/merger/merger.h"

/* For that many more bytes of models or row names on the merger, within its --max-memory. */
gb_status room_check(const merger_state *merger, size_t bytes, gb_error *err);
/* The bytes of a request's `row_names`, if it has any. */
size_t room_for_row_names(gb_node request);

/* `memory_bytes` and `max_memory_bytes`. */
void room_report(const merger_state *merger, gb_node map);
void room_warn_if_exceeded(const merger_state *merger);

/* Each shard checks its own slice, but shards on one machine would all count on the same memory. */
gb_status room_check_machines(const merger_state *merger, const gb_layout *layout, gb_error *err);

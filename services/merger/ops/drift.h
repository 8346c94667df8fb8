/* Comparing the merger's copies; common/server/digests.h says how. Each digest has the counters
 * and one entry of the catalog, with a model's weights. */
#pragma once

#include "services/merger/state/state.h"

void drift_tick(merger_state *merger, int64_t now_ms);
gb_handler op_take_digest, op_compare_digest;

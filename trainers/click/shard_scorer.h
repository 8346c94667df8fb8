/* Scores rows with a click model that is in a cluster, by reading their features from the shards.
 */
#pragma once

#include "client/table.h"

/* A model for click_predictor and one session, which follows the name to later heads and tables.
 * The client must outlast it. A model that is set must be unloaded, also after an error. */
gb_status click_shard_scorer_open(gb_client *client, const char *name, void **model, gb_error *err);

/* Does what the `fetch` of a click_scorer must. A model without factors has NULL for their table.
 */
gb_status click_pull_features(gb_table *const *tables, const uint64_t *keys, size_t count,
                              float *const *values, gb_error *err);

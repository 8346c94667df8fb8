/* The `nearest` request, which a shard and the merger answer alike. */
#pragma once

#include "protocol/ranking.h"
#include "protocol/table.h"

enum { GB_MAX_NEAREST_VECTORS = 256, GB_MAX_NEAREST_IN_ALL = 1 << 20 };

/* The arrays are borrowed. */
typedef struct {
    const float *vectors;
    size_t count;
    bool listed; /* it has `vectors`, and so its reply has `results` */
    uint64_t k;
    bool cosine; /* else the dot product */
    gb_array exclude;
    const uint64_t *exclude_counts; /* how many of those each vector has; NULL if each has all */
} gb_nearest;

gb_status gb_nearest_read(gb_node request, size_t dim, gb_nearest *query, gb_error *err);

/* The best keys for each vector. Start with zeros. */
typedef struct {
    gb_top *items[GB_MAX_NEAREST_VECTORS];
} gb_nearest_tops;

gb_status gb_nearest_tops_init(const gb_nearest *query, gb_nearest_tops *tops, gb_error *err);
void gb_nearest_tops_release(gb_nearest_tops *tops);

void gb_nearest_reply(const gb_nearest *query, const gb_nearest_tops *tops, gb_node reply);
/* The map of a reply that has the `keys` and `scores` of one vector. */
gb_node gb_nearest_result(const gb_nearest *query, gb_node reply, size_t index);

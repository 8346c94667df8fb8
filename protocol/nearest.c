#include "protocol/nearest.h"

#include "protocol/reader.h"

#include <math.h>

static gb_status check_vectors(const gb_nearest *query, size_t numbers, size_t dim, gb_error *err)
{
    if (numbers != query->count * dim)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the %s %zu numbers, and the table's %zu",
                       query->listed ? "vectors have" : "vector has", numbers, dim);
    if (query->count > GB_MAX_NEAREST_VECTORS || query->count * query->k > GB_MAX_NEAREST_IN_ALL)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "a request is for at most %d vectors and %d keys",
                       GB_MAX_NEAREST_VECTORS, GB_MAX_NEAREST_IN_ALL);
    for (size_t i = 0; i < numbers; i++)
        if (!isfinite(query->vectors[i]))
            return gb_fail(err, GB_INVALID_ARGUMENT, "the vector is not finite");
    return GB_OK;
}

static gb_status check_counts(const gb_nearest *query, gb_array counts, gb_error *err)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < counts.count; i++)
        sum += GB_MIN(query->exclude_counts[i], query->exclude.count + 1);
    if (counts.count == query->count && sum == query->exclude.count)
        return GB_OK;
    return gb_fail(err, GB_SHAPE_MISMATCH,
                   "'exclude_counts' needs a count for each vector, and they must sum to %zu",
                   query->exclude.count);
}

gb_status gb_nearest_read(gb_node request, size_t dim, gb_nearest *query, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const bool listed = gb_has(request, "vectors");
    const gb_array vectors = gb_need_array(&in, listed ? "vectors" : "vector", GB_FLOAT32);
    const uint64_t k = gb_opt_u64(&in, "k", 1, GB_MAX_NEAREST, 10);
    const char *metric = gb_opt_str(&in, "metric", "cosine");
    const gb_array none = {GB_UINT64};
    const gb_array exclude =
        gb_has(request, "exclude") ? gb_need_array(&in, "exclude", GB_UINT64) : none;
    const bool counted = gb_has(request, "exclude_counts");
    const gb_array counts = counted ? gb_need_array(&in, "exclude_counts", GB_UINT64) : none;
    GB_TRY(in.status);
    *query = (gb_nearest){.vectors = vectors.data,
                          .count = listed ? vectors.count / dim : 1,
                          .listed = listed,
                          .k = k,
                          .cosine = strcmp(metric, "cosine") == 0,
                          .exclude = exclude,
                          .exclude_counts = counts.data};
    if (!query->cosine && strcmp(metric, "dot") != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "'metric' is cosine or dot, not '%.40s'", metric);
    GB_TRY(check_vectors(query, vectors.count, dim, err));
    return counted ? check_counts(query, counts, err) : GB_OK;
}

gb_node gb_nearest_result(const gb_nearest *query, gb_node reply, size_t index)
{
    return query->listed ? gb_item(gb_field(reply, "results"), index) : reply;
}

void gb_nearest_reply(const gb_nearest *query, const gb_nearest_tops *tops, gb_node reply)
{
    const gb_node results = query->listed ? gb_put_list(reply, "results") : reply;
    for (size_t i = 0; i < query->count; i++)
        gb_top_put(tops->items[i], query->listed ? gb_put_map(results, NULL) : reply, "keys",
                   "scores");
}

gb_status gb_nearest_tops_init(const gb_nearest *query, gb_nearest_tops *tops, gb_error *err)
{
    for (size_t i = 0; i < query->count; i++)
        GB_TRY(gb_top_new(GB_FLOAT32, query->k, &tops->items[i], err));
    return GB_OK;
}

void gb_nearest_tops_release(gb_nearest_tops *tops)
{
    for (size_t i = 0; i < GB_COUNT(tops->items); i++)
        gb_top_destroy(&tops->items[i]);
}

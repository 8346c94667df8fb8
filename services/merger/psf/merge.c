/* Turning the partial results of a matrix's parts into one. */
#include "protocol/ranking.h"
#include "protocol/reader.h"
#include "protocol/total.h"
#include "services/merger/psf/psf.h"

#include <math.h>

typedef struct {
    gb_merge_rule rule;
    gb_dtype dtype;
    uint64_t keep;
    uint32_t count;
    gb_node results[GB_MAX_SHARDS];
} parts;

static gb_status merge_sum(const parts *from, gb_node reply, gb_error *err)
{
    gb_total sum = {0};
    for (uint32_t part = 0; part < from->count; part++) {
        gb_total term;
        if (!from->results[part].value)
            continue;
        GB_TRY(gb_total_read(from->results[part], &term, err));
        gb_total_add(&sum, term);
    }
    gb_number result = gb_real(sqrt(gb_total_real(sum)));
    if (from->rule == GB_MERGE_SUM)
        GB_TRY(gb_total_number(sum, &result, err));
    gb_put_number(reply, "result", result);
    return GB_OK;
}

static gb_status merge_extreme(const parts *from, gb_node reply, gb_error *err)
{
    const bool largest = from->rule == GB_MERGE_MAX || from->rule == GB_MERGE_ARGMAX;
    const bool locates = from->rule == GB_MERGE_ARGMAX || from->rule == GB_MERGE_ARGMIN;
    bool seen = false;
    gb_number best = {0};
    uint64_t best_col = 0;
    for (uint32_t part = 0; part < from->count; part++) {
        const gb_node result = from->results[part];
        if (!result.value)
            continue;
        gb_number value;
        GB_TRY(gb_node_number(locates ? gb_field(result, "value") : result, &value, err));
        uint64_t col = 0;
        if (locates) {
            gb_reader in = gb_read(result, err);
            col = gb_need_u64(&in, "col", 0, UINT64_MAX);
            GB_TRY(in.status);
        }
        const int rank = seen ? gb_rank(value, best, largest) : 1;
        if (rank > 0 || (rank == 0 && col < best_col)) {
            seen = true;
            best = value;
            best_col = col;
        }
    }
    if (!seen)
        return gb_fail(err, GB_MALFORMED, "no shard sent a result");
    gb_put_number(reply, "result", locates ? gb_integer(best_col) : best);
    return GB_OK;
}

static gb_status check_length(gb_array array, size_t count, gb_error *err)
{
    if (array.count != count)
        return gb_fail(err, GB_MALFORMED, "a shard sent %zu results where %zu belong", array.count,
                       count);
    return GB_OK;
}

static gb_status merge_top(const parts *from, gb_node reply, gb_error *err)
{
    GB_AUTO(gb_top_destroy) gb_top *top = NULL;
    GB_TRY(gb_top_new(from->dtype, from->keep, &top, err));
    for (uint32_t part = 0; part < from->count; part++) {
        gb_reader in = gb_read(from->results[part], err);
        const gb_array cols = gb_need_array(&in, "cols", GB_UINT64);
        const gb_array values = gb_need_array(&in, "values", from->dtype);
        GB_TRY(in.status);
        GB_TRY(check_length(values, cols.count, err));
        for (size_t i = 0; i < cols.count; i++)
            gb_top_offer(top, ((const uint64_t *)cols.data)[i], gb_array_at(values, i));
    }
    gb_top_put(top, gb_put_map(reply, "result"), "cols", "values");
    return GB_OK;
}

static gb_status merge_array_sum(const parts *from, gb_node reply, gb_error *err)
{
    float *sums = NULL;
    size_t count = 0;
    for (uint32_t part = 0; part < from->count; part++) {
        gb_array terms;
        GB_TRY(gb_node_array(from->results[part], GB_FLOAT32, &terms, err));
        if (part == 0) {
            count = terms.count;
            sums = gb_put_new_array(reply, "result", GB_FLOAT32, count);
        }
        GB_TRY(check_length(terms, count, err));
        for (size_t i = 0; i < count; i++)
            sums[i] = (part ? sums[i] : 0) + ((const float *)terms.data)[i];
    }
    return GB_OK;
}

/* Each part's float64 array under `key`. The first array that it reads sets `count`. */
static gb_status read_by_row(const parts *from, const char *key, const double **arrays,
                             size_t *count, gb_error *err)
{
    for (uint32_t part = 0; part < from->count; part++) {
        gb_reader in = gb_read(from->results[part], err);
        const gb_array array = gb_need_array(&in, key, GB_FLOAT64);
        GB_TRY(in.status);
        if (*count == SIZE_MAX)
            *count = array.count;
        GB_TRY(check_length(array, *count, err));
        arrays[part] = array.data;
    }
    return GB_OK;
}

static double sum_at(const parts *from, const double *const *arrays, size_t row)
{
    double sum = 0;
    for (uint32_t part = 0; part < from->count; part++)
        sum += arrays[part][row];
    return sum;
}

static gb_status merge_rows(const parts *from, gb_node reply, gb_error *err)
{
    const bool cosine = from->rule == GB_MERGE_ROWS_COSINE;
    const double *dots[GB_MAX_SHARDS];
    const double *squares[GB_MAX_SHARDS];
    size_t rows = SIZE_MAX;
    GB_TRY(read_by_row(from, "dots", dots, &rows, err));
    if (cosine)
        GB_TRY(read_by_row(from, "squares", squares, &rows, err));
    double square = 0;
    for (uint32_t part = 0; cosine && part < from->count; part++) {
        gb_number term;
        GB_TRY(gb_node_number(gb_field(from->results[part], "square"), &term, err));
        square += term.real;
    }
    GB_AUTO(gb_top_destroy) gb_top *top = NULL;
    GB_TRY(gb_top_new(GB_FLOAT64, from->keep, &top, err));
    const double length = sqrt(square);
    double least = gb_top_floor(top);
    for (size_t row = 0; row < rows; row++) {
        const double scale = cosine ? length * sqrt(sum_at(from, squares, row)) : 1;
        const double score = scale == 0 ? 0 : sum_at(from, dots, row) / scale;
        if (score < least)
            continue;
        gb_top_offer(top, row, gb_real(score));
        least = gb_top_floor(top);
    }
    gb_top_put(top, gb_put_map(reply, "result"), "rows", "scores");
    return GB_OK;
}

gb_status gb_psf_merge(gb_node signature, gb_node request, const gb_layout *layout,
                       const gb_node *partials, gb_node reply, gb_error *err)
{
    gb_signature function;
    GB_TRY(gb_signature_read(signature, &function, err));
    parts from = {function.merge, layout->shape.dtype, .count = layout->part_count};
    for (uint32_t part = 0; part < from.count; part++)
        from.results[part] = gb_field(partials[part], "result");
    const gb_node args = gb_field(request, "args");
    gb_number last;
    if (gb_length(args) && gb_node_number(gb_item(args, gb_length(args) - 1), &last, err) == GB_OK)
        from.keep = (uint64_t)last.integer;

    switch (function.merge) {
    case GB_MERGE_SUM:
    case GB_MERGE_NORM:
        return merge_sum(&from, reply, err);
    case GB_MERGE_MAX:
    case GB_MERGE_MIN:
    case GB_MERGE_ARGMAX:
    case GB_MERGE_ARGMIN:
        return merge_extreme(&from, reply, err);
    case GB_MERGE_TOP:
        return merge_top(&from, reply, err);
    case GB_MERGE_ARRAY_SUM:
        return merge_array_sum(&from, reply, err);
    case GB_MERGE_ROWS_DOT:
    case GB_MERGE_ROWS_COSINE:
        return merge_rows(&from, reply, err);
    case GB_MERGE_NONE:
        break;
    }
    gb_put_nil(reply, "result");
    return GB_OK;
}

/* The functions that pick the best k columns of a row, or the best k rows. */
#include "common/base/pace.h"
#include "engine/psf/aggregates.h"
#include "protocol/ranking.h"

#include <inttypes.h>

/* Most runs of this many values hold nothing better than the best so far, and are skipped. */
enum { SKIPPED_RUN = 256 };

typedef struct {
    const gb_slice *slice;
    gb_top *top;
} selection;

static void offer_block(const gb_block *block, gb_wide unstored, void *context)
{
    const selection *s = context;
    const gb_dtype dtype = s->slice->layout.shape.dtype;
    gb_block run = {0};
    for (size_t at = 0; !unstored && at < block->count; at += SKIPPED_RUN) {
        run.count = GB_MIN(SKIPPED_RUN, block->count - at);
        run.in[0] = (const char *)block->in[0] + at * gb_dtype_size(dtype);
        if (!gb_top_wants(s->top, s->slice->kernels->range(&run).most))
            continue;
        for (size_t i = 0; i < run.count; i++)
            gb_top_offer(s->top, gb_block_col(block, at + i),
                         gb_array_at((gb_array){dtype, run.count, run.in[0]}, i));
    }
}

static gb_status topk(const gb_psf_call *call, gb_error *err)
{
    GB_AUTO(gb_top_destroy) gb_top *top = NULL;
    GB_TRY(gb_top_new(call->slice->layout.shape.dtype, call->args[1].count, &top, err));
    const gb_rows rows = gb_call_rows(call);
    gb_rows_visit(call->slice, &rows, offer_block, &(selection){call->slice, top});
    gb_top_put(top, gb_put_map(call->reply, "result"), "cols", "values");
    return GB_OK;
}

static double sum_over(const gb_slice *slice, const gb_rows *rows, gb_sum_op sum, gb_block *block)
{
    const gb_dense *dense = &slice->dense;
    if (gb_slice_is_sparse(slice) || dense->width > GB_MAX_SUMMED)
        return gb_total_real(gb_rows_sum(slice, *rows, sum));
    /* Vectors are short and many, so setting up a visit to each would cost more than its sum. */
    block->count = dense->width;
    gb_pace(block->count);
    for (size_t i = 0; i < rows->count; i++)
        block->in[i] = gb_dense_row(dense, rows->ids[i]);
    return gb_total_real(slice->kernels->sum[sum](block));
}

/* A shard has only some columns of each row, so it can rule out none of them. */
static gb_status nearest(const gb_psf_call *call, gb_error *err)
{
    const gb_slice *slice = call->slice;
    const uint64_t x = call->args[0].row;
    const uint64_t rows = call->args[1].count;
    if (rows > slice->layout.shape.rows)
        return gb_fail(err, GB_OUT_OF_RANGE,
                       "n is %" PRIu64 ", and the matrix has %" PRIu64 " rows", rows,
                       slice->layout.shape.rows);
    if (rows > GB_MAX_TOP || call->args[2].count > GB_MAX_TOP)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "n and k may be at most %" PRIu64, GB_MAX_TOP);
    const gb_node result = gb_put_map(call->reply, "result");
    double *dots = gb_put_new_array(result, "dots", GB_FLOAT64, rows);
    double *squares = NULL;
    gb_rows one = {1, {x}};
    gb_rows two = {2, {0, x}};
    gb_block block = {0};
    if (call->psf->signature.merge == GB_MERGE_ROWS_COSINE) {
        squares = gb_put_new_array(result, "squares", GB_FLOAT64, rows);
        gb_put_f64(result, "square", sum_over(slice, &one, GB_SUM_SQUARES, &block));
    }
    for (uint64_t row = 0; row < rows; row++) {
        one.ids[0] = two.ids[0] = row;
        dots[row] = sum_over(slice, &two, GB_SUM_PRODUCTS, &block);
        if (squares)
            squares[row] = sum_over(slice, &one, GB_SUM_SQUARES, &block);
    }
    return GB_OK;
}

// clang-format off
const gb_psf gb_top_psfs[] = {
    {{"topk", "The k largest values, as {cols, values}, largest first. Of a sparse row, only "
      "stored entries count.",
      {GB_ROW(x), GB_AMOUNT(k)}, "0 3", .merge = GB_MERGE_TOP}, topk},
    {{"nearest_cosine", "The k of the first n rows with the largest cosine to x, as {rows, "
      "scores}, best first. x itself can be among them. A row of zeros scores 0.",
      {GB_ROW(x), GB_AMOUNT(n), GB_AMOUNT(k)}, "0 4 2", .merge = GB_MERGE_ROWS_COSINE}, nearest},
    {{"nearest_dot", "The k of the first n rows with the largest dot product with x, as {rows, "
      "scores}, best first. x itself can be among them.",
      {GB_ROW(x), GB_AMOUNT(n), GB_AMOUNT(k)}, "0 4 2", .merge = GB_MERGE_ROWS_DOT}, nearest},
    {{0}},
};
// clang-format on

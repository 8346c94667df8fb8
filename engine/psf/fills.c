/* The functions that overwrite rows without reading them: constants, random values, diagonals. */
#include "engine/psf/function.h"

#include "common/base/pace.h"

#include <inttypes.h>
#include <math.h>

/* The rows that a call's first argument names, or else all: then `ids` is NULL. */
typedef struct {
    const uint64_t *ids;
    size_t count;
    const gb_arg *rest; /* the other arguments */
} targets;

static targets targets_of(const gb_psf_call *call)
{
    const gb_param *first = call->psf->signature.params;
    if (first->name && first->kind == GB_ARG_ROW)
        return (targets){&call->args[0].row, 1, call->args + 1};
    if (first->name && first->kind == GB_ARG_ROWS)
        return (targets){call->args[0].array.data, call->args[0].array.count, call->args + 1};
    return (targets){NULL, call->slice->layout.shape.rows, call->args};
}

static gb_status generate(const gb_psf_call *call, gb_map_op op, gb_number a, gb_number b)
{
    const gb_dense *dense = &call->slice->dense;
    const targets rows = targets_of(call);
    gb_block block = {.a = gb_element_of(a, dense->dtype), .b = gb_element_of(b, dense->dtype)};
    if (!rows.ids)
        gb_dense_prefault(dense, 0, rows.count);
    for (size_t i = 0; i < rows.count; i++) {
        const uint64_t row = rows.ids ? rows.ids[i] : i;
        if (rows.ids)
            gb_dense_prefault(dense, row, 1);
        block.random = gb_random_stream(call->seed, row);
        for (size_t at = 0; at < dense->width; at += block.count) {
            block.count = GB_MIN(GB_PACE_WORK, dense->width - at);
            block.first = dense->first + at;
            block.out[0] = (char *)gb_dense_row(dense, row) + at * dense->size;
            gb_pace(block.count);
            dense->kernels->map[op](&block);
        }
    }
    return GB_OK;
}

static gb_status fill_with(const gb_psf_call *call, gb_number value, gb_error *err)
{
    gb_slice *slice = call->slice;
    if (!gb_slice_is_sparse(slice))
        return generate(call, GB_MAP_FILL, value, value);
    const targets rows = targets_of(call);
    const gb_element element = gb_element_of(value, slice->layout.shape.dtype);
    if (rows.ids)
        return gb_sparse_fill(&slice->sparse, rows.ids, rows.count, element, err);
    gb_sparse_fill_all(&slice->sparse, element);
    return GB_OK;
}

static gb_status fill(const gb_psf_call *call, gb_error *err)
{
    return fill_with(call, targets_of(call).rest[0].value, err);
}

static gb_status zero(const gb_psf_call *call, gb_error *err)
{
    return fill_with(call, gb_integer(0), err);
}

static gb_status uniform_in(const gb_psf_call *call, gb_number a, gb_number b, gb_error *err)
{
    const bool valid = a.is_integer ? a.integer < b.integer
                                    : isfinite(a.real) && isfinite(b.real) && a.real <= b.real;
    if (!valid)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s cannot draw from [%g, %g)",
                       call->psf->signature.name, a.real, b.real);
    return generate(call, GB_MAP_UNIFORM, a, b);
}

static gb_status normal_of(const gb_psf_call *call, gb_number mean, gb_number deviation,
                           gb_error *err)
{
    if (!isfinite(mean.real) || !isfinite(deviation.real) || deviation.real < 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s cannot draw with mean %g and deviation %g",
                       call->psf->signature.name, mean.real, deviation.real);
    return generate(call, GB_MAP_NORMAL, mean, deviation);
}

static gb_status uniform(const gb_psf_call *call, gb_error *err)
{
    const gb_arg *bounds = targets_of(call).rest;
    return uniform_in(call, bounds[0].value, bounds[1].value, err);
}

static gb_status unit_uniform(const gb_psf_call *call, gb_error *err)
{
    return uniform_in(call, gb_real(0), gb_real(1), err);
}

static gb_status normal(const gb_psf_call *call, gb_error *err)
{
    return normal_of(call, call->args[1].value, call->args[2].value, err);
}

/* factor * gain * sqrt(2 / fan), as the dtype holds it. The fan is the sum of the counts. */
static gb_number spread(const gb_psf_call *call, double factor)
{
    const gb_dtype dtype = call->slice->dense.dtype;
    double fan = 0;
    for (size_t i = 2; i < gb_signature_arity(&call->psf->signature); i++)
        fan += (double)call->args[i].count;
    const gb_number exact = gb_real(factor * call->args[1].real * sqrt(2 / fan));
    return gb_element_number(gb_element_of(exact, dtype), dtype);
}

static gb_status scaled_uniform(const gb_psf_call *call, gb_error *err)
{
    return uniform_in(call, spread(call, -sqrt(3)), spread(call, sqrt(3)), err);
}

static gb_status scaled_normal(const gb_psf_call *call, gb_error *err)
{
    return normal_of(call, gb_real(0), spread(call, 1), err);
}

static uint64_t diagonal_length(const gb_slice *slice)
{
    return GB_MIN(slice->layout.shape.rows, slice->layout.shape.cols);
}

/* With `step` 0, every cell gets the first value. */
static void set_diagonal(gb_slice *slice, const void *values, size_t step)
{
    const gb_dense *dense = &slice->dense;
    const uint64_t end = GB_MIN(diagonal_length(slice), dense->first + dense->width);
    for (uint64_t i = dense->first; i < end; i++) {
        gb_pace(GB_PACE_WORK); /* each may be the first touch of a huge page */
        memcpy((char *)gb_dense_row(dense, i) + (i - dense->first) * dense->size,
               (const char *)values + i * step, dense->size);
    }
}

static gb_status diag(const gb_psf_call *call, gb_error *err)
{
    const gb_array v = call->args[0].array;
    if (v.count != diagonal_length(call->slice))
        return gb_fail(err, GB_SHAPE_MISMATCH, "diag got %zu values for a diagonal of %" PRIu64,
                       v.count, diagonal_length(call->slice));
    set_diagonal(call->slice, v.data, gb_dtype_size(v.dtype));
    return GB_OK;
}

static gb_status eye(const gb_psf_call *call, GB_UNUSED gb_error *err)
{
    const gb_element one = gb_element_of(gb_integer(1), call->slice->dense.dtype);
    set_diagonal(call->slice, &one, 0);
    return GB_OK;
}

// clang-format off
#define DENSE (GB_PSF_WRITES | GB_PSF_DENSE_ONLY)
#define RANDOM (DENSE | GB_PSF_RANDOM)
#define RANDOM_FLOATS (RANDOM | GB_PSF_FLOATS_ONLY)

const gb_psf gb_fill_psfs[] = {
    {{"fill", "t = a. A sparse row drops its entries and takes a as its default.",
      {GB_ROW(t), GB_VALUE(a)}, "0 7", GB_PSF_WRITES}, fill},
    {{"full_fill", "Fills every row with a.", {GB_VALUE(a)}, "7", GB_PSF_WRITES}, fill},
    {{"reset", "Fills the listed rows with 0.", {{"rows", GB_ARG_ROWS}}, "0,2", GB_PSF_WRITES},
     zero},
    {{"zero", "Fills every row with 0.", {{0}}, "", GB_PSF_WRITES}, zero},
    {{"random_uniform", "t = uniform in [a, b); whole numbers in rows of integers.",
      {GB_ROW(t), GB_VALUE(a), GB_VALUE(b)}, "0 -1 1", RANDOM}, uniform},
    {{"full_random_uniform", "random_uniform on every row.",
      {GB_VALUE(a), GB_VALUE(b)}, "-1 1", RANDOM}, uniform},
    {{"random", "Every row = uniform in [0, 1).", {{0}}, "", RANDOM_FLOATS}, unit_uniform},
    {{"random_normal", "t = normal with mean a and standard deviation b.",
      {GB_ROW(t), GB_VALUE(a), GB_VALUE(b)}, "0 0 0.1", RANDOM_FLOATS}, normal},
    {{"xavier_uniform", "t = uniform within gain * sqrt(6 / (in + out)) of 0.",
      {GB_ROW(t), GB_REAL(gain), GB_AMOUNT(in), GB_AMOUNT(out)}, "0 1 256 128", RANDOM_FLOATS},
     scaled_uniform},
    {{"xavier_normal", "t = normal with deviation gain * sqrt(2 / (in + out)).",
      {GB_ROW(t), GB_REAL(gain), GB_AMOUNT(in), GB_AMOUNT(out)}, "0 1 256 128", RANDOM_FLOATS},
     scaled_normal},
    {{"kaiming_normal", "t = normal with deviation gain * sqrt(2 / in).",
      {GB_ROW(t), GB_REAL(gain), GB_AMOUNT(in)}, "0 1 256", RANDOM_FLOATS}, scaled_normal},
    {{"diag", "Sets cell (i, i) to v[i] along the whole diagonal, and no other cell.",
      {{"v", GB_ARG_VECTOR}}, "1,2,3,4", DENSE}, diag},
    {{"eye", "Sets the diagonal to 1, and no other cell.", {{0}}, "", DENSE}, eye},
    {{0}},
};
// clang-format on

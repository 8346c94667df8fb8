#include "common/random.h"
#include "matrix/function.h"

#include <math.h>

static gb_array row_of(const gb_psf_call *call, size_t arg)
{
    const gb_dense *dense = &call->slice->dense;
    return (gb_array){dense->dtype, dense->width, gb_dense_row(dense, call->args[arg].row)};
}

static gb_status fill(const gb_psf_call *call, gb_error *err)
{
    const gb_array t = row_of(call, 0);
    for (size_t i = 0; i < t.count; i++)
        GB_TRY(gb_number_store(call->args[1].value, t.dtype, (void *)t.data, i, err));
    return GB_OK;
}

static gb_status amax(const gb_psf_call *call, gb_error *err)
{
    (void)err;
    const gb_array x = row_of(call, 0);
    gb_number best = gb_dtype_is_integer(x.dtype) ? gb_integer(0) : gb_real(0);
    for (size_t i = 0; i < x.count; i++) {
        gb_number v = gb_array_at(x, i);
        v = v.is_integer ? gb_integer(v.integer < 0 ? -v.integer : v.integer)
                         : gb_real(fabs(v.real));
        if (isnan(v.real) || (v.is_integer ? v.integer > best.integer : v.real > best.real))
            best = v;
    }
    gb_put_number(call->reply, "result", best);
    return GB_OK;
}

#define AXPY(T, a)                                                                                 \
    for (size_t i = 0; i < x.count; i++)                                                           \
    ((T *)t.data)[i] += (T)(a) * ((const T *)x.data)[i]

static gb_status axpy(const gb_psf_call *call, gb_error *err)
{
    (void)err;
    const gb_array x = row_of(call, 0);
    const gb_array t = row_of(call, 1);
    const gb_number a = call->args[2].value;
    if (x.dtype == GB_FLOAT32)
        AXPY(float, a.real);
    else if (x.dtype == GB_FLOAT64)
        AXPY(double, a.real);
    else if (x.dtype == GB_INT32)
        AXPY(uint32_t, a.integer);
    else
        AXPY(uint64_t, a.integer);
    return GB_OK;
}

static gb_status copy(const gb_psf_call *call, gb_error *err)
{
    (void)err;
    const gb_array x = row_of(call, 0);
    memmove((void *)row_of(call, 1).data, x.data, x.count * gb_dtype_size(x.dtype));
    return GB_OK;
}

static gb_status random_uniform(const gb_psf_call *call, gb_error *err)
{
    const gb_array t = row_of(call, 0);
    const double a = call->args[1].value.real;
    const double b = call->args[2].value.real;
    const gb_random random = gb_random_stream(call->seed, call->args[0].row);
    for (size_t i = 0; i < t.count; i++) {
        const double u =
            (double)(gb_random_at(random, call->slice->dense.first + i) >> 11) * 0x1p-53;
        GB_TRY(gb_number_store(gb_real(a + (b - a) * u), t.dtype, (void *)t.data, i, err));
    }
    return GB_OK;
}

const gb_psf gb_basic_psfs[] = {
    {{"fill", "t = a.", {{"t", GB_ARG_ROW}, {"a", GB_ARG_VALUE}}, "0 2", GB_PSF_WRITES}, fill},
    {{"amax", "The largest absolute value.", {{"x", GB_ARG_ROW}}, "0", 0, GB_MERGE_MAX}, amax},
    {{"axpy",
      "t += a * x.",
      {{"x", GB_ARG_ROW}, {"t", GB_ARG_ROW}, {"a", GB_ARG_VALUE}},
      "0 1 -2",
      GB_PSF_WRITES},
     axpy},
    {{"copy", "t = x.", {{"x", GB_ARG_ROW}, {"t", GB_ARG_ROW}}, "0 1", GB_PSF_WRITES}, copy},
    {{"random_uniform",
      "Uniform in [a, b).",
      {{"t", GB_ARG_ROW}, {"a", GB_ARG_VALUE}, {"b", GB_ARG_VALUE}},
      "0 -1 1",
      GB_PSF_WRITES | GB_PSF_RANDOM | GB_PSF_DENSE_ONLY | GB_PSF_FLOATS_ONLY},
     random_uniform},
    {{0}},
};

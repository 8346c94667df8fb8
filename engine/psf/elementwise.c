#include "engine/psf/elementwise.h"

#include "common/base/pace.h"
#include "engine/memory/pages.h"
#include "engine/psf/rows.h"

#include <math.h>

static gb_update update_for(const gb_psf_call *call)
{
    const gb_signature *signature = &call->psf->signature;
    const gb_psf *function = call->applied ? call->applied : call->psf;
    gb_update update = {
        .sources = gb_call_rows(call),
        .kernel =
            function->kernel ? function->kernel : call->slice->kernels->map[function->variant],
        .block.context = call,
        .indexed = signature->flags & GB_PSF_INDEXED,
    };
    const size_t rows = update.sources.count;
    update.targets = (gb_rows){1, {update.sources.ids[rows - 1]}};
    if (signature->params[rows].kind == GB_ARG_VALUE)
        update.block.a = gb_element_of(call->args[rows].value, call->slice->layout.shape.dtype);
    return update;
}

gb_status gb_elementwise_run(const gb_psf_call *call, gb_error *err)
{
    gb_update update = update_for(call);
    update.sources.count -= update.sources.count > 1;
    return gb_rows_update(call->slice, &update, err);
}

static gb_status power(const gb_psf_call *call, gb_error *err)
{
    const gb_number exponent = call->args[2].value;
    if (exponent.is_integer && exponent.integer < 0)
        return gb_fail(err, GB_UNSUPPORTED, "pow with a negative exponent needs rows of floats");
    return gb_elementwise_run(call, err);
}

/* Touches only x's keys, which a small gradient for a large row needs. */
static gb_status axpy_stored(gb_slice *slice, const gb_index *x, const gb_update *update,
                             gb_error *err)
{
    const size_t bytes = (size_t)x->count * x->value_size;
    gb_block block = {x->count, {x->values}, {gb_pages_borrow(bytes, err)}, .a = update->block.a};
    if (!block.out[0])
        return GB_OUT_OF_MEMORY;
    for (size_t at = 0; at < x->count; at += GB_PACE_WORK) {
        gb_block piece = block;
        piece.count = GB_MIN(GB_PACE_WORK, x->count - at);
        piece.in[0] = gb_index_value(x, at);
        piece.out[0] = (char *)block.out[0] + at * x->value_size;
        gb_pace(piece.count);
        slice->kernels->map[GB_MAP_MUL_S](&piece);
    }
    const gb_cells cells = {update->targets.ids, 1, x->keys, .col_count = x->count};
    const gb_status status = gb_sparse_write(&slice->sparse, GB_MAP_ADD, &cells, block.out[0], err);
    gb_pages_free(block.out[0], bytes);
    return status;
}

static gb_status axpy(const gb_psf_call *call, gb_error *err)
{
    gb_slice *slice = call->slice;
    const gb_update update = update_for(call);
    if (gb_slice_is_sparse(slice) && isfinite(call->args[2].value.real)) {
        const gb_sparse_row *x = gb_sparse_peek(&slice->sparse, update.sources.ids[0]);
        const gb_sparse_row *t = gb_sparse_peek(&slice->sparse, update.targets.ids[0]);
        if (x->fallback.bits == 0 && x->entries.count < t->entries.count)
            return axpy_stored(slice, &x->entries, &update, err);
    }
    return gb_rows_update(slice, &update, err);
}

typedef struct {
    gb_dtype dtype;
    gb_number fallback;
} compression;

static bool stands_out(void *element, GB_UNUSED uint64_t position, void *context)
{
    const compression *c = context;
    gb_pace(1);
    const gb_number value = gb_array_at((gb_array){c->dtype, 1, element}, 0);
    if (value.is_integer)
        return value.integer != c->fallback.integer;
    return value.real != c->fallback.real && !(fabs(value.real - c->fallback.real) <= 1e-11);
}

static gb_status compress(const gb_psf_call *call, GB_UNUSED gb_error *err)
{
    gb_slice *slice = call->slice;
    const gb_dtype dtype = slice->layout.shape.dtype;
    gb_sparse_row *row =
        gb_slice_is_sparse(slice) ? gb_sparse_opened(&slice->sparse, call->args[0].row) : NULL;
    if (row && !slice->sparse.dry_run_bytes)
        gb_index_filter(&row->entries, stands_out,
                        &(compression){dtype, gb_element_number(row->fallback, dtype)});
    return GB_OK;
}

// clang-format off
#define ANY GB_PSF_WRITES
#define FLOATS (GB_PSF_WRITES | GB_PSF_FLOATS_ONLY)
#define INDEXED (GB_PSF_WRITES | GB_PSF_INDEXED)

#define X GB_ROW(x)
#define Y GB_ROW(y)
#define Z GB_ROW(z)
#define T GB_ROW(t)
#define F {"f", GB_ARG_FUNCTION}

#define UNARY(name, summary, flags, op) \
    {{name, summary, {X, T}, "0 1", flags, .inputs = 1}, gb_elementwise_run, op}
#define BINARY(name, summary, flags, op) \
    {{name, summary, {X, Y, T}, "0 1 2", flags, .inputs = 2}, gb_elementwise_run, op}
#define TERNARY(name, summary, flags, op) \
    {{name, summary, {X, Y, Z, T}, "0 1 2 3", flags, .inputs = 3}, gb_elementwise_run, op}
#define WITH_SCALAR(name, summary, flags, op) \
    {{name, summary, {X, T, GB_VALUE(a)}, "0 1 2", flags}, gb_elementwise_run, op}

const gb_psf gb_elementwise_psfs[] = {
    UNARY("copy", "t = x.", ANY, GB_MAP_COPY),
    UNARY("abs", "t = the absolute value of x.", ANY, GB_MAP_ABS),
    UNARY("ceil", "t = x rounded up.", ANY, GB_MAP_CEIL),
    UNARY("floor", "t = x rounded down.", ANY, GB_MAP_FLOOR),
    UNARY("round", "t = x rounded to the nearest integer, halves to even.", ANY, GB_MAP_ROUND),
    UNARY("signum", "t = -1, 0 or 1, by the sign of x.", ANY, GB_MAP_SIGNUM),
    UNARY("sqrt", "t = the square root of x.", FLOATS, GB_MAP_SQRT),
    UNARY("exp", "t = e^x.", FLOATS, GB_MAP_EXP),
    UNARY("expm1", "t = e^x - 1, accurate near 0.", FLOATS, GB_MAP_EXPM1),
    UNARY("log", "t = the natural logarithm of x.", FLOATS, GB_MAP_LOG),
    UNARY("log10", "t = the logarithm of x to base 10.", FLOATS, GB_MAP_LOG10),
    UNARY("log1p", "t = log(1 + x), accurate near 0.", FLOATS, GB_MAP_LOG1P),
    UNARY("add_index", "t = x + the column.", INDEXED, GB_MAP_ADD_INDEX),

    BINARY("add", "t = x + y.", ANY, GB_MAP_ADD),
    BINARY("sub", "t = x - y.", ANY, GB_MAP_SUB),
    BINARY("mul", "t = x * y.", ANY, GB_MAP_MUL),
    BINARY("div", "t = x / y.", FLOATS, GB_MAP_DIV),
    BINARY("max_v", "t = the larger of x and y.", ANY, GB_MAP_MAX),
    BINARY("min_v", "t = the smaller of x and y.", ANY, GB_MAP_MIN),
    BINARY("interleave2", "t = x in even columns and y in odd ones.", INDEXED, GB_MAP_INTERLEAVE2),

    TERNARY("mul_add", "t = x * y + z.", ANY, GB_MAP_MUL_ADD),
    TERNARY("where", "t = y where x is not 0, and z elsewhere.", ANY, GB_MAP_WHERE),
    TERNARY("interleave3", "t = x, y or z, by the column modulo 3.", INDEXED, GB_MAP_INTERLEAVE3),

    WITH_SCALAR("add_s", "t = x + a.", ANY, GB_MAP_ADD_S),
    WITH_SCALAR("sub_s", "t = x - a.", ANY, GB_MAP_SUB_S),
    WITH_SCALAR("mul_s", "t = x * a.", ANY, GB_MAP_MUL_S),
    WITH_SCALAR("div_s", "t = x / a.", FLOATS, GB_MAP_DIV_S),
    {{"pow", "t = x^a. Rows of integers need a >= 0.", {X, T, GB_VALUE(a)}, "0 1 2", ANY},
     power, GB_MAP_POW},
    {{"axpy", "t += a * x.", {X, T, GB_VALUE(a)}, "0 1 -2", ANY}, axpy, GB_MAP_AXPY},
    {{"scale", "t *= a.", {T, GB_VALUE(a)}, "0 3", ANY}, gb_elementwise_run, GB_MAP_MUL_S},
    {{"soft_threshold", "t = sign(t) * max(abs(t) - a, 0).", {T, GB_VALUE(a)}, "0 1", ANY},
     gb_elementwise_run, GB_MAP_SOFT_THRESHOLD},
    {{"compress", "Drops a sparse row's entries that are within 1e-11 of its default. A dense row "
      "stays as it is.", {T}, "0", ANY}, compress},

    {{"map", "t = f(x).", {X, T, F}, "0 1 abs", ANY}, gb_elementwise_run},
    {{"map_in_place", "t = f(t).", {T, F}, "0 floor", ANY}, gb_elementwise_run},
    {{"zip2_map", "t = f(x, y).", {X, Y, T, F}, "0 1 2 max_v", ANY}, gb_elementwise_run},
    {{"zip3_map", "t = f(x, y, z).", {X, Y, Z, T, F}, "0 1 2 3 where", ANY}, gb_elementwise_run},
    {{"map_with_index", "t = f(x, column).", {X, T, F}, "0 1 add_index", INDEXED},
     gb_elementwise_run},
    {{"zip2_map_with_index", "t = f(x, y, column).", {X, Y, T, F}, "0 1 2 interleave2", INDEXED},
     gb_elementwise_run},
    {{"zip3_map_with_index", "t = f(x, y, z, column).", {X, Y, Z, T, F}, "0 1 2 3 interleave3",
      INDEXED}, gb_elementwise_run},
    {{0}},
};
// clang-format on

/* The functions that train embeddings where they lie. A worker sends groups of row numbers to
 * embed_dot, adds up the shards' results, and sends the groups again with a coefficient for each
 * pair to embed_adjust. A shard keeps nothing in between, so either can be retried or replayed. */
#include "common/base/pace.h"
#include "common/base/random.h"
#include "engine/psf/embed_groups.h"

#include <inttypes.h>
#include <stdlib.h>

/* The CBOW functions take two more arguments after the groups. */
static bool has_windows(const gb_psf_call *call)
{
    return strcmp(call->psf->signature.params[1].name, "windows") == 0;
}

static size_t after_groups(const gb_psf_call *call)
{
    return has_windows(call) ? 3 : 1;
}

GB_INLINE void narrow(const float *from, uint16_t *to, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = gb_bfloat16_from_float(from[i]);
}
GB_FOR_EACH_ISA(void, narrow, (const float *from, uint16_t *to, size_t count),
                narrow(from, to, count));

GB_INLINE void widen(const uint16_t *from, float *to, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = gb_bfloat16_to_float(from[i]);
}
GB_FOR_EACH_ISA(void, widen, (const uint16_t *from, float *to, size_t count),
                widen(from, to, count));

/* Adding 1 to an exponent of all ones carries into the sign bit. */
GB_INLINE bool all_finite(gb_array floats)
{
    uint16_t narrow_carries = 0;
    uint32_t wide_carries = 0;
    if (floats.dtype == GB_BFLOAT16)
        for (size_t i = 0; i < floats.count; i++)
            narrow_carries |= (uint16_t)((((const uint16_t *)floats.data)[i] & 0x7F80) + 0x80);
    else
        for (size_t i = 0; i < floats.count; i++)
            wide_carries |= (((const uint32_t *)floats.data)[i] & 0x7F800000) + 0x800000;
    return !(narrow_carries >> 15 | wide_carries >> 31);
}
GB_FOR_EACH_ISA(bool, all_finite, (gb_array floats), return all_finite(floats));

static gb_status embed_dot(const gb_psf_call *call, gb_error *err)
{
    const uint64_t bits = call->args[after_groups(call)].count;
    if (bits != 16 && bits != 32)
        return gb_fail(err, GB_INVALID_ARGUMENT, "bits is 16 or 32, not %" PRIu64, bits);
    GB_AUTO(gb_embed_release) gb_embed_checked checked = {0};
    GB_TRY(gb_embed_check(call, has_windows(call), &checked, err));
    void *result = gb_put_new_array(call->reply, "result", bits == 16 ? GB_BFLOAT16 : GB_FLOAT32,
                                    checked.pair_count);
    GB_AUTO(gb_free)
    float *dots = gb_resize(NULL, checked.slab_floats + GB_EMBED_SLACK, sizeof *dots);
    for (gb_embed_slab part = {0}; gb_embed_next_slab(&checked, &part);) {
        gb_pace(part.pairs * call->slice->dense.width);
        checked.kernels->dot(&part.batch, dots);
        if (bits == 16)
            narrow_by_isa[call->slice->isa](dots, (uint16_t *)result + part.first_pair, part.pairs);
        else
            memcpy((float *)result + part.first_pair, dots, part.pairs * sizeof *dots);
    }
    return GB_OK;
}

static gb_status check_factors(const gb_psf_call *call, size_t arg, size_t count, gb_error *err)
{
    const gb_array factors = call->args[arg].array;
    const char *name = call->psf->signature.params[arg].name;
    if (factors.count != count)
        return gb_fail(err, GB_SHAPE_MISMATCH, "got %zu %s, and the groups need %zu", factors.count,
                       name, count);
    if (!all_finite_by_isa[call->slice->isa](factors))
        return gb_fail(err, GB_INVALID_ARGUMENT, "the %s are not all finite", name);
    return GB_OK;
}

static const float *as_floats(gb_isa isa, gb_array array, size_t first, size_t count, float *room)
{
    if (array.dtype == GB_FLOAT32)
        return (const float *)array.data + first;
    widen_by_isa[isa]((const uint16_t *)array.data + first, room, count);
    return room;
}

/* Nearly all rows are marked already, and a test is cheaper than a store. */
static const uint32_t *mark_rows(uint64_t *marks, const uint32_t *ids, size_t count)
{
    for (const uint32_t *end = ids + count; ids < end; ids++)
        if (!(marks[*ids / 64] >> *ids % 64 & 1))
            marks[*ids / 64] |= UINT64_C(1) << *ids % 64;
    return ids;
}

static gb_status embed_adjust(const gb_psf_call *call, gb_error *err)
{
    gb_dense *dense = &call->slice->dense;
    const gb_isa isa = call->slice->isa;
    GB_AUTO(gb_embed_release) gb_embed_checked checked = {0};
    GB_TRY(gb_embed_check(call, has_windows(call), &checked, err));
    const size_t coefficients = after_groups(call);
    const size_t scales = coefficients + 1;
    GB_TRY(check_factors(call, coefficients, checked.pair_count, err));
    GB_TRY(check_factors(call, scales, checked.row_count, err));
    GB_TRY(gb_dense_use_marks(dense, err));
    GB_AUTO(gb_free) float *room = gb_resize(NULL, 2 * checked.slab_floats, sizeof *room);
    for (gb_embed_slab part = {0}; gb_embed_next_slab(&checked, &part);) {
        gb_pace(part.pairs * dense->width);
        checked.kernels->adjust(
            &part.batch,
            as_floats(isa, call->args[coefficients].array, part.first_pair, part.pairs, room),
            as_floats(isa, call->args[scales].array, part.first_row, part.rows,
                      room + checked.slab_floats));
    }
    const uint32_t *words = call->args[0].array.data;
    for (size_t g = 0; g < checked.batch.group_count; g++) {
        words = mark_rows(dense->marks[GB_INPUT_ROWS], words + 2, checked.groups[g].inputs);
        words = mark_rows(dense->marks[GB_OUTPUT_ROWS], words, checked.groups[g].outputs);
    }
    return GB_OK;
}

static gb_status embed_init(const gb_psf_call *call, gb_error *err)
{
    const gb_dense *dense = &call->slice->dense;
    const uint64_t rows = call->args[0].count;
    GB_TRY(gb_shape_check_row(&call->slice->layout.shape, rows - 1, err));
    const float bound = 1 / (float)call->slice->layout.shape.cols;
    gb_dense_prefault(dense, 0, rows);
    for (uint64_t row = 0; row < rows; row++) {
        const gb_random random = gb_random_stream(call->seed, row);
        float *values = gb_dense_row(dense, row);
        gb_pace(dense->width);
        for (size_t i = 0; i < dense->width; i++)
            values[i] =
                bound * ((float)(gb_random_at(random, dense->first + i) >> 40) * 0x1p-23F - 1);
    }
    return GB_OK;
}

enum { EMBEDDING = GB_PSF_DENSE_ONLY | GB_PSF_FLOAT32_ONLY };

const gb_psf gb_embed_psfs[] = {
    {{"embed_init",
      "Fills the first n rows with values uniform in [-1/cols, 1/cols).",
      {GB_AMOUNT(n)},
      "2",
      EMBEDDING | GB_PSF_WRITES | GB_PSF_RANDOM},
     embed_init},
    {{"embed_dot",
      "For each group (two counts, then that many input and output rows), the dot product of each "
      "input with each output. bits is 32, or 16 for bfloat16.",
      {{"groups", GB_ARG_UINT32S}, GB_AMOUNT(bits)},
      "1,2,0,1,2 32",
      EMBEDDING | GB_PSF_DIRECT,
      GB_MERGE_ARRAY_SUM},
     embed_dot},
    {{"embed_adjust",
      "For each pair of embed_dot, moves each row by the pair's coefficient times the other row "
      "times its own scale. There is a scale for each row number in groups.",
      {{"groups", GB_ARG_UINT32S}, {"coefficients", GB_ARG_FLOATS}, {"scales", GB_ARG_FLOATS}},
      "1,2,0,1,2 0.05,-0.08 1,1,1",
      EMBEDDING | GB_PSF_WRITES | GB_PSF_DIRECT},
     embed_adjust},
    {{"cbow_dot",
      "Like embed_dot, for means of inputs. For each input, windows has how many inputs before it "
      "are in its mean, plus 65536 times how many after; or 0 for no mean. A group's outputs are "
      "one for each mean, and then sets of that many negatives, which the means take in turn. "
      "Gives each mean's dot products with its output and with its negatives.",
      {{"groups", GB_ARG_UINT32S},
       {"windows", GB_ARG_UINT32S},
       GB_AMOUNT(negatives),
       GB_AMOUNT(bits)},
      "2,2,0,1,2,0 0,1 1 32",
      EMBEDDING | GB_PSF_DIRECT,
      GB_MERGE_ARRAY_SUM},
     embed_dot},
    {{"cbow_adjust",
      "Like embed_adjust, for the pairs of cbow_dot. Each input of a mean takes the mean's whole "
      "step.",
      {{"groups", GB_ARG_UINT32S},
       {"windows", GB_ARG_UINT32S},
       GB_AMOUNT(negatives),
       {"coefficients", GB_ARG_FLOATS},
       {"scales", GB_ARG_FLOATS}},
      "2,2,0,1,2,0 0,1 1 0.05,-0.08 1,1,1,1",
      EMBEDDING | GB_PSF_WRITES | GB_PSF_DIRECT},
     embed_adjust},
    {{0}},
};

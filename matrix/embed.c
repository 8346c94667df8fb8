/* The functions that train embeddings where they lie. A worker sends groups of row numbers to
 * embed_dot, adds up the shards' results, and sends the groups again with a coefficient for each
 * pair to embed_adjust. A shard keeps nothing in between, so either can be retried or replayed. */
#include "common/random.h"
#include "matrix/embed_kernels.h"
#include "matrix/function.h"

#include <inttypes.h>
#include <stdlib.h>

/* Pairs handled at a time, so that their float32 form stays in the first-level cache. */
enum { SLAB_PAIRS = 2048, LINE_FLOATS = 16 };

typedef struct {
    gb_embed_batch batch;
    const gb_embed_kernels *kernels;
    size_t row_count, pair_count;
    size_t slab_floats; /* room for any slab's pairs, or its rows */
    gb_embed_group *groups;
    float **rows;
} checked_batch;

static void release_batch(checked_batch *checked)
{
    free(checked->groups);
    free(checked->rows);
}

/* Groups are too short for vector code to pay. Returns the index of the first bad id, or `count`.
 */
static size_t resolve(const uint32_t *ids, size_t count, const gb_dense *dense, float **rows)
{
    float *const base = (float *)dense->base;
    const size_t stride = dense->stride;
    const size_t limit = dense->rows;
    size_t i = 0;
    for (; i < count && ids[i] < limit; i++)
        rows[i] = base + ids[i] * stride;
    return i;
}

static gb_status read_groups(const gb_psf_call *call, checked_batch *checked, gb_error *err)
{
    const uint32_t *words = call->args[0].array.data;
    const size_t size = call->args[0].array.count;
    for (size_t at = 0; at < size;) {
        const gb_embed_group group = {words[at], at + 1 < size ? words[at + 1] : 0};
        const size_t count = (size_t)group.inputs + group.outputs;
        if (!group.inputs || !group.outputs || count > size - at - 2)
            return gb_fail(err, GB_SHAPE_MISMATCH,
                           "groups[%zu] must start a group: two counts from 1, then that many rows",
                           at);
        if (count > GB_EMBED_GROUP_ROWS)
            return gb_fail(err, GB_LIMIT_EXCEEDED, "a group of %zu rows is over the limit of %d",
                           count, GB_EMBED_GROUP_ROWS);
        const uint32_t *ids = words + at + 2;
        const size_t bad =
            resolve(ids, count, &call->slice->dense, checked->rows + checked->row_count);
        if (bad < count)
            return gb_shape_check_row(&call->slice->layout.shape, ids[bad], err);
        const size_t pairs = gb_embed_pairs(group, checked->batch.pooled);
        checked->groups[checked->batch.group_count++] = group;
        checked->row_count += count;
        checked->pair_count += pairs;
        checked->slab_floats = GB_MAX(checked->slab_floats, SLAB_PAIRS + GB_MAX(pairs, count));
        at += 2 + count;
    }
    if (checked->pair_count > GB_MAX_VALUE_BYTES / sizeof(float))
        return gb_fail(err, GB_LIMIT_EXCEEDED, "%zu pairs are over the limit of %" PRIu64,
                       checked->pair_count, GB_MAX_VALUE_BYTES / sizeof(float));
    return GB_OK;
}

static gb_status check_batch(const gb_psf_call *call, checked_batch *checked, gb_error *err)
{
    const double pooled = call->args[1].real;
    if (pooled != 0 && pooled != 1)
        return gb_fail(err, GB_INVALID_ARGUMENT, "pooled is 0 or 1, not %g", pooled);
    const size_t size = call->args[0].array.count;
    const gb_dense *dense = &call->slice->dense;
    const bool whole_lines = dense->stride % LINE_FLOATS == 0;
    checked->kernels = whole_lines ? gb_embed_kernels_for(call->slice->isa) : &gb_embed_reference;
    checked->groups = gb_resize(NULL, size / 4, sizeof *checked->groups);
    checked->rows = gb_resize(NULL, size + GB_EMBED_LOOKAHEAD, sizeof *checked->rows);
    checked->batch = (gb_embed_batch){checked->groups, 0, checked->rows,
                                      whole_lines ? dense->stride : dense->width, pooled == 1};
    GB_TRY(read_groups(call, checked, err));
    for (size_t i = 0; i < GB_EMBED_LOOKAHEAD; i++)
        checked->rows[checked->row_count + i] = (float *)dense->base;
    return GB_OK;
}

typedef struct {
    gb_embed_batch batch;
    size_t first_row, rows, first_pair, pairs;
} slab;

/* Starts from a slab of zeros. */
static bool next_slab(const checked_batch *checked, slab *part)
{
    const gb_embed_group *group =
        part->batch.groups ? part->batch.groups + part->batch.group_count : checked->groups;
    *part = (slab){checked->batch, part->first_row + part->rows, 0, part->first_pair + part->pairs};
    part->batch.groups = group;
    part->batch.rows += part->first_row;
    for (; group < checked->groups + checked->batch.group_count && part->pairs < SLAB_PAIRS &&
           part->rows < SLAB_PAIRS;
         group++) {
        part->rows += (size_t)group->inputs + group->outputs;
        part->pairs += gb_embed_pairs(*group, part->batch.pooled);
    }
    part->batch.group_count = (size_t)(group - part->batch.groups);
    return part->batch.group_count > 0;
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
    const uint64_t bits = call->args[2].count;
    if (bits != 16 && bits != 32)
        return gb_fail(err, GB_INVALID_ARGUMENT, "bits is 16 or 32, not %" PRIu64, bits);
    GB_AUTO(release_batch) checked_batch checked = {0};
    GB_TRY(check_batch(call, &checked, err));
    void *result = gb_put_new_array(call->reply, "result", bits == 16 ? GB_BFLOAT16 : GB_FLOAT32,
                                    checked.pair_count);
    GB_AUTO(gb_free)
    float *dots = gb_resize(NULL, checked.slab_floats + GB_EMBED_SLACK, sizeof *dots);
    for (slab part = {0}; next_slab(&checked, &part);) {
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
    GB_AUTO(release_batch) checked_batch checked = {0};
    GB_TRY(check_batch(call, &checked, err));
    GB_TRY(check_factors(call, 2, checked.pair_count, err));
    GB_TRY(check_factors(call, 3, checked.row_count, err));
    GB_TRY(gb_dense_use_marks(dense, err));
    GB_AUTO(gb_free) float *room = gb_resize(NULL, 2 * checked.slab_floats, sizeof *room);
    for (slab part = {0}; next_slab(&checked, &part);)
        checked.kernels->adjust(
            &part.batch, as_floats(isa, call->args[2].array, part.first_pair, part.pairs, room),
            as_floats(isa, call->args[3].array, part.first_row, part.rows,
                      room + checked.slab_floats));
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
    for (uint64_t row = 0; row < rows; row++) {
        const gb_random random = gb_random_stream(call->seed, row);
        float *values = gb_dense_row(dense, row);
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
      "input with each output; if pooled, of the inputs' mean. bits is 32, or 16 for bfloat16.",
      {{"groups", GB_ARG_UINT32S}, GB_REAL(pooled), GB_AMOUNT(bits)},
      "1,2,0,1,2 0 32",
      EMBEDDING | GB_PSF_DIRECT,
      GB_MERGE_ARRAY_SUM},
     embed_dot},
    {{"embed_adjust",
      "For each pair of embed_dot, moves each row by the pair's coefficient times the other row "
      "times its own scale. There is a scale for each row number in groups.",
      {{"groups", GB_ARG_UINT32S},
       GB_REAL(pooled),
       {"coefficients", GB_ARG_FLOATS},
       {"scales", GB_ARG_FLOATS}},
      "1,2,0,1,2 0 0.05,-0.08 1,1,1",
      EMBEDDING | GB_PSF_WRITES | GB_PSF_DIRECT},
     embed_adjust},
    {{0}},
};

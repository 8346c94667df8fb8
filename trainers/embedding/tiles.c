#include "trainers/embedding/tiles.h"

#include "common/base/memory.h"

enum { LINE_FLOATS = 16, PAIRS = GB_TILE_INPUTS * GB_TILE_OUTPUTS };

typedef struct {
    float *inputs[GB_TILE_INPUTS], *own[GB_TILE_INPUTS], *outputs[GB_TILE_OUTPUTS];
} tile_rows;

/* All that the inner loops read is behind one pointer, which spares registers. */
typedef struct {
    _Alignas(64) float dots[PAIRS];
    float weights[PAIRS], steps[PAIRS];
    float losses[LINE_FLOATS], examples[LINE_FLOATS];
    float input_shares[GB_TILE_INPUTS], own_shares[GB_TILE_INPUTS], output_shares[GB_TILE_OUTPUTS];
    float own_steps[GB_TILE_INPUTS]; /* times their shares */
    tile_rows rows;
    tile_rows next; /* to prefetch; where the next tile has no row, any will do */
} workspace;

static void begin(const gb_tile_job *job, workspace *work)
{
    *work = (workspace){0};
    for (size_t i = 0; i < GB_TILE_INPUTS; i++) {
        const size_t j = i % GB_TILE_OUTPUTS;
        work->input_shares[i] = work->own_shares[i] = work->output_shares[j] = 1;
        work->next.inputs[i] = work->next.own[i] = work->next.outputs[j] = job->inputs.values;
    }
}

/* Of a window, it finds the word that is likely to be new. */
static void find_rows(const gb_tile_job *job, const gb_tile *tile, tile_rows *restrict rows)
{
    for (size_t i = 0; i < tile->input_count; i++) {
        const uint32_t at = tile->inputs[i];
        rows->inputs[i] =
            gb_tile_row(job, &job->inputs, job->text ? job->text[at + job->reaches[at].after] : at);
        if (tile->has_own)
            rows->own[i] = gb_tile_row(job, &job->outputs, tile->own[i]);
    }
    for (size_t j = 0; j < tile->output_count; j++)
        rows->outputs[j] = gb_tile_row(job, &job->outputs, tile->outputs[j]);
}

static void find_shares(const gb_tile_job *job, const gb_tile *tile, workspace *work)
{
    for (size_t i = 0; !job->text && i < tile->input_count; i++)
        work->input_shares[i] = gb_tile_share(&job->inputs, tile->inputs[i]);
    for (size_t i = 0; tile->has_own && i < tile->input_count; i++)
        work->own_shares[i] = gb_tile_share(&job->outputs, tile->own[i]);
    for (size_t j = 0; j < tile->output_count; j++)
        work->output_shares[j] = gb_tile_share(&job->outputs, tile->outputs[j]);
}

/* Calls function(outputs, has_own, ...) with the tile's shape as constants. */
#define SHAPE_CASE(count, has_own, function, ...)                                                  \
    case (count) + GB_TILE_OUTPUTS *(has_own):                                                     \
        function(count, has_own, __VA_ARGS__);                                                     \
        break;
#define SHAPE_CASES(count, ...) SHAPE_CASE(count, 0, __VA_ARGS__) SHAPE_CASE(count, 1, __VA_ARGS__)
#define FOR_SHAPE(tile, ...)                                                                       \
    switch ((tile)->output_count + GB_TILE_OUTPUTS * (tile)->has_own) {                            \
        SHAPE_CASES(1, __VA_ARGS__)                                                                \
        SHAPE_CASES(2, __VA_ARGS__)                                                                \
        SHAPE_CASES(3, __VA_ARGS__)                                                                \
        SHAPE_CASES(4, __VA_ARGS__)                                                                \
        SHAPE_CASES(5, __VA_ARGS__)                                                                \
        SHAPE_CASES(6, __VA_ARGS__)                                                                \
        SHAPE_CASES(7, __VA_ARGS__)                                                                \
        SHAPE_CASE(8, 0, __VA_ARGS__)                                                              \
    default:                                                                                       \
        break;                                                                                     \
    }

/* Calls function(col, strip, ...) over the width, each time with a constant `strip` of vectors. */
#define FOR_EACH_STRIP(width, function, ...)                                                       \
    do {                                                                                           \
        size_t col = 0;                                                                            \
        for (; col + 8 * LANES <= (width); col += 8 * LANES)                                       \
            function(col, 8, __VA_ARGS__);                                                         \
        for (; col + 4 * LANES <= (width); col += 4 * LANES)                                       \
            function(col, 4, __VA_ARGS__);                                                         \
        for (; col < (width); col += LINE_FLOATS)                                                  \
            function(col, LINE_FLOATS / LANES, __VA_ARGS__);                                       \
    } while (0)

#define EACH_ISA "trainers/embedding/tiles.inc"
#include "engine/embed/each_isa.inc"

gb_tile_kernel *gb_tile_kernel_for(gb_isa isa)
{
#ifdef __x86_64__
    if (isa != GB_ISA_PORTABLE)
        return isa == GB_ISA_AVX512 ? train_avx512 : train_avx2;
#endif
    (void)isa;
    return train_portable;
}

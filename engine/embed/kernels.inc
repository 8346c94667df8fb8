/* For each_isa.inc. Counts that are constants after inlining are unrolled. */

/* Adds to the dot products of an input with `count` outputs. */
TARGET GB_INLINE void NAME(dot_strip)(const float *input, float *const *outputs, size_t count,
                                      size_t col, size_t strip, vector *sums)
{
    for (size_t j = 0; j < count; j++)
        for (size_t s = 0; s < strip; s++)
            sums[j] =
                multiply_add(AT(input, col + s * LANES), AT(outputs[j], col + s * LANES), sums[j]);
}

/* Each input of a group against `count` of its outputs. */
TARGET GB_INLINE void NAME(dot_columns)(const gb_embed_batch *batch, gb_embed_group group,
                                        float *const *inputs, float *const *outputs, size_t count,
                                        prefetcher *ahead, float *dots)
{
    for (size_t i = 0; i < group.inputs; i++) {
        prefetch_rows(ahead, 2);
        vector sums[DOTS] = {0};
        size_t col = 0;
        for (; col + STRIP * LANES <= batch->width; col += STRIP * LANES)
            NAME(dot_strip)(inputs[i], outputs, count, col, STRIP, sums);
        for (; col < batch->width; col += LANES)
            NAME(dot_strip)(inputs[i], outputs, count, col, 1, sums);
        NAME(fold)(sums, dots + i * group.outputs);
    }
}

TARGET static void NAME(dot_pairs)(const gb_embed_batch *batch, float *dots)
{
    float *const *rows = batch->rows;
    prefetcher ahead = {rows, rows, batch->width};
    for (size_t g = 0; g < batch->group_count; g++) {
        const gb_embed_group group = batch->groups[g];
        float *const *outputs = rows + group.inputs;
        prefetch_until(&ahead, outputs + group.outputs + LOOKAHEAD);
        /* The short block goes first, since it writes on into the next input's first block. */
        size_t j = (group.outputs - 1) / DOTS * DOTS;
        switch (group.outputs - j) {
#define BLOCK_OF(count)                                                                            \
    case count:                                                                                    \
        NAME(dot_columns)(batch, group, rows, outputs + j, count, &ahead, dots + j);               \
        break;
            BLOCK_OF(1)
            BLOCK_OF(2)
            BLOCK_OF(3)
            BLOCK_OF(4)
            BLOCK_OF(5)
            BLOCK_OF(6)
            BLOCK_OF(7)
            BLOCK_OF(8)
#undef BLOCK_OF
        }
        while (j) {
            j -= DOTS;
            NAME(dot_columns)(batch, group, rows, outputs + j, DOTS, &ahead, dots + j);
        }
        dots += gb_embed_pairs(batch, group);
        rows = outputs + group.outputs;
    }
}

/* For `targets` rows of steps: step t = the sum over k of weights[t * across + k * down] * rows[k],
 * in `strip` vectors from `col`. */
TARGET GB_INLINE void NAME(combine)(vector (*steps)[STRIP], size_t targets, const float *weights,
                                    size_t across, size_t down, float *const *rows, size_t count,
                                    size_t col, size_t strip)
{
    vector sums[2][STRIP] = {0};
    for (size_t k = 0; k < count; k++)
        for (size_t t = 0; t < targets; t++)
            for (size_t s = 0; s < strip; s++)
                sums[t][s] = fused_multiply_add(splat(weights[t * across + k * down]),
                                                AT(rows[k], col + s * LANES), sums[t][s]);
    for (size_t t = 0; t < targets; t++)
        for (size_t s = 0; s < strip; s++)
            steps[t][s] = sums[t][s];
}

/* Two at a time, so that each load of a row serves twice. */
TARGET GB_INLINE void NAME(combine_all)(vector (*steps)[STRIP], size_t targets,
                                        const float *weights, size_t across, size_t down,
                                        float *const *rows, size_t count, size_t col, size_t strip,
                                        prefetcher *ahead)
{
    size_t t = 0;
    for (; t + 2 <= targets; t += 2) {
        prefetch_rows(ahead, 2);
        NAME(combine)(steps + t, 2, weights + t * across, across, down, rows, count, col, strip);
    }
    if (t < targets)
        NAME(combine)(steps + t, 1, weights + t * across, across, down, rows, count, col, strip);
}

TARGET GB_INLINE void NAME(move)(float *row, float scale, const vector *step, size_t col,
                                 size_t strip)
{
    for (size_t s = 0; s < strip; s++)
        AT(row, col + s * LANES) =
            fused_multiply_add(splat(scale), step[s], AT(row, col + s * LANES));
}

TARGET GB_INLINE void NAME(adjust_strip)(float *const *inputs, gb_embed_group group,
                                         const float *coefficients, const float *scales, size_t col,
                                         size_t strip, vector (*steps)[STRIP], prefetcher *ahead)
{
    const size_t n = group.inputs;
    const size_t m = group.outputs;
    float *const *outputs = inputs + n;
    NAME(combine_all)(steps, n, coefficients, m, 1, outputs, m, col, strip, ahead);
    NAME(combine_all)(steps + n, m, coefficients, 1, m, inputs, n, col, strip, ahead);
    for (size_t row = 0; row < n + m; row++)
        NAME(move)(inputs[row], scales[row], steps[row], col, strip);
}

TARGET static void NAME(adjust_pairs)(const gb_embed_batch *batch, const float *coefficients,
                                const float *scales)
{
    vector steps[GB_EMBED_GROUP_ROWS][STRIP];
    float *const *rows = batch->rows;
    prefetcher ahead = {rows, rows, batch->width};
    for (size_t g = 0; g < batch->group_count; g++) {
        const gb_embed_group group = batch->groups[g];
        const size_t count = (size_t)group.inputs + group.outputs;
        prefetch_until(&ahead, rows + count + LOOKAHEAD);
        size_t col = 0;
        for (; col + STRIP * LANES <= batch->width; col += STRIP * LANES)
            NAME(adjust_strip)(rows, group, coefficients, scales, col, STRIP, steps, &ahead);
        for (; col + 2 * LANES <= batch->width; col += 2 * LANES)
            NAME(adjust_strip)(rows, group, coefficients, scales, col, 2, steps, &ahead);
        if (col < batch->width)
            NAME(adjust_strip)(rows, group, coefficients, scales, col, 1, steps, &ahead);
        coefficients += gb_embed_pairs(batch, group);
        scales += count;
        rows += count;
    }
}

#include "engine/embed/windows.inc"

static void NAME(dot)(const gb_embed_batch *batch, float *dots)
{
    (batch->windows ? NAME(dot_windows) : NAME(dot_pairs))(batch, dots);
}

static void NAME(adjust)(const gb_embed_batch *batch, const float *coefficients,
                         const float *scales)
{
    (batch->windows ? NAME(adjust_windows) : NAME(adjust_pairs))(batch, coefficients, scales);
}

static const gb_embed_kernels NAME(kernels) = {NAME(dot), NAME(adjust)};

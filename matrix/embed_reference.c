#include "matrix/embed_kernels.h"

/* One column of the input side of a group's pairs. */
static float input_value(float *const *inputs, gb_embed_group group, bool pooled, size_t input,
                         size_t col)
{
    if (!pooled)
        return inputs[input][col];
    float sum = 0;
    for (size_t i = 0; i < group.inputs; i++)
        sum += inputs[i][col];
    return sum / (float)group.inputs;
}

static void dot(const gb_embed_batch *batch, float *dots)
{
    float *const *rows = batch->rows;
    for (size_t g = 0; g < batch->group_count; g++) {
        const gb_embed_group group = batch->groups[g];
        for (size_t pair = 0; pair < gb_embed_pairs(group, batch->pooled); pair++) {
            const float *output = rows[group.inputs + pair % group.outputs];
            float sum = 0;
            for (size_t col = 0; col < batch->width; col++)
                sum += input_value(rows, group, batch->pooled, pair / group.outputs, col) *
                       output[col];
            *dots++ = sum;
        }
        rows += group.inputs + group.outputs;
    }
}

static void adjust_column(float *const *rows, gb_embed_group group, bool pooled, size_t col,
                          const float *coefficients, const float *scales)
{
    float steps[GB_EMBED_GROUP_ROWS];
    for (size_t i = 0; i < group.inputs; i++) {
        const float *of_input = coefficients + (pooled ? 0 : i * group.outputs);
        steps[i] = 0;
        for (size_t j = 0; j < group.outputs; j++)
            steps[i] += of_input[j] * rows[group.inputs + j][col];
    }
    for (size_t j = 0; j < group.outputs; j++) {
        steps[group.inputs + j] = 0;
        for (size_t i = 0; i < (pooled ? 1 : group.inputs); i++)
            steps[group.inputs + j] +=
                coefficients[i * group.outputs + j] * input_value(rows, group, pooled, i, col);
    }
    for (size_t row = 0; row < (size_t)group.inputs + group.outputs; row++)
        rows[row][col] += scales[row] * steps[row];
}

static void adjust(const gb_embed_batch *batch, const float *coefficients, const float *scales)
{
    size_t first = 0;
    for (size_t g = 0; g < batch->group_count; g++) {
        const gb_embed_group group = batch->groups[g];
        for (size_t col = 0; col < batch->width; col++)
            adjust_column(batch->rows + first, group, batch->pooled, col, coefficients,
                          scales + first);
        coefficients += gb_embed_pairs(group, batch->pooled);
        first += group.inputs + group.outputs;
    }
}

const gb_embed_kernels gb_embed_reference = {dot, adjust};

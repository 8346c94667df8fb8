/* The part of kernels.inc for groups with windows. Windows overlap, and their lengths are
 * random. So each mean is taken from running sums, and each step is spread by running sums, which
 * reads and writes an input once and leaves no loop whose length the CPU must guess. */

/* sums[i] = the sum of the inputs before i. */
TARGET GB_INLINE void NAME(add_up)(vector *sums, float *const *inputs, size_t count,
                                   size_t col, size_t strip)
{
    vector sum[WIDE_STRIP] = {0};
    for (size_t s = 0; s < strip; s++)
        sums[s] = sum[s];
    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < strip; s++)
            sums[(i + 1) * strip + s] = sum[s] += AT(inputs[i], col + s * LANES);
}

TARGET GB_INLINE void NAME(mean)(vector *sums, gb_embed_window window, size_t strip,
                                 vector *mean)
{
    const float share = 1 / (float)(window.end - window.first - 1);
    for (size_t s = 0; s < strip; s++)
        mean[s] = splat(share) * ((sums[window.centre * strip + s] - sums[window.first * strip + s]) +
                                  (sums[window.end * strip + s] - sums[(window.centre + 1) * strip + s]));
}

TARGET GB_INLINE vector NAME(product)(const vector *mean, const float *output, size_t col,
                                      size_t strip)
{
    vector sum = mean[0] * AT(output, col);
    for (size_t s = 1; s < strip; s++)
        sum = multiply_add(mean[s], AT(output, col + s * LANES), sum);
    return sum;
}

TARGET GB_INLINE void NAME(dot_windows_strip)(size_t col, size_t strip, window_group in,
                                              vector *sums, prefetcher *ahead, float *dots)
{
    const size_t share = prefetch_share(ahead, strip * LANES);
    NAME(add_up)(sums, in.inputs, in.size.inputs, col, strip);
    vector products[DOTS] = {0};
    for (size_t w = 0; w < in.size.windows; w++, dots += 1 + in.negatives) {
        prefetch_rows(ahead, share);
        vector mean[WIDE_STRIP];
        NAME(mean)(sums, in.windows[w], strip, mean);
        float *const *negatives = in.outputs + in.windows[w].negatives;
        for (size_t first = 0; first <= in.negatives; first += DOTS) {
            const size_t count = GB_MIN(DOTS, 1 + in.negatives - first);
            products[0] =
                NAME(product)(mean, first ? negatives[first - 1] : in.outputs[w], col, strip);
            for (size_t j = 1; j < count; j++)
                products[j] = NAME(product)(mean, negatives[first + j - 1], col, strip);
            float folded[DOTS];
            NAME(fold)(products, col ? folded : dots + first);
            for (size_t j = 0; col && j < count; j++)
                dots[first + j] += folded[j];
        }
    }
}

TARGET static void NAME(dot_windows)(const gb_embed_batch *batch, float *dots)
{
    vector sums[GB_EMBED_GROUP_ROWS * WIDE_STRIP];
    prefetcher ahead = {batch->rows, batch->rows, batch->width};
    for (window_group in = {0}; next_window_group(batch, &in, &ahead);) {
        FOR_EACH_STRIP(batch->width, NAME(dot_windows_strip), in, sums, &ahead, dots);
        dots += gb_embed_pairs(batch, in.size);
    }
}

/* Moves an output, and adds what it was to the step of the inputs. */
TARGET GB_INLINE void NAME(exchange)(float *output, float coefficient, float scale,
                                     const vector *mean, vector *step, size_t col, size_t strip)
{
    const float scaled = scale * coefficient;
    for (size_t s = 0; s < strip; s++) {
        const vector value = AT(output, col + s * LANES);
        step[s] = fused_multiply_add(splat(coefficient), value, step[s]);
        AT(output, col + s * LANES) = fused_multiply_add(splat(scaled), mean[s], value);
    }
}

/* changes[i] is the step of input i less that of the one before. */
TARGET GB_INLINE void NAME(adjust_windows_strip)(size_t col, size_t strip, window_group in,
                                                 const float *coefficients, const float *scales,
                                                 vector *sums, vector *changes,
                                                 prefetcher *ahead)
{
    const size_t share = prefetch_share(ahead, strip * LANES);
    NAME(add_up)(sums, in.inputs, in.size.inputs, col, strip);
    memset(changes, 0, (in.size.inputs + 1) * strip * sizeof *changes);
    const float *output_scales = scales + in.size.inputs;
    for (size_t w = 0; w < in.size.windows; w++) {
        prefetch_rows(ahead, share);
        const gb_embed_window window = in.windows[w];
        vector mean[WIDE_STRIP];
        vector step[WIDE_STRIP] = {0};
        NAME(mean)(sums, window, strip, mean);
        NAME(exchange)(in.outputs[w], *coefficients++, output_scales[w], mean, step, col, strip);
        for (size_t j = window.negatives; j < window.negatives + in.negatives; j++)
            NAME(exchange)(in.outputs[j], *coefficients++, output_scales[j], mean, step, col, strip);
        for (size_t s = 0; s < strip; s++) {
            changes[window.first * strip + s] += step[s];
            changes[window.centre * strip + s] -= step[s];
            changes[(window.centre + 1) * strip + s] += step[s];
            changes[window.end * strip + s] -= step[s];
        }
    }
    vector step[WIDE_STRIP] = {0};
    for (size_t i = 0; i < in.size.inputs; i++) {
        for (size_t s = 0; s < strip; s++)
            step[s] += changes[i * strip + s];
        NAME(move)(in.inputs[i], scales[i], step, col, strip);
    }
}

TARGET static void NAME(adjust_windows)(const gb_embed_batch *batch, const float *coefficients,
                                        const float *scales)
{
    vector sums[GB_EMBED_GROUP_ROWS * WIDE_STRIP];
    vector changes[GB_EMBED_GROUP_ROWS * WIDE_STRIP];
    prefetcher ahead = {batch->rows, batch->rows, batch->width};
    for (window_group in = {0}; next_window_group(batch, &in, &ahead);) {
        FOR_EACH_STRIP(batch->width, NAME(adjust_windows_strip), in, coefficients, scales, sums,
                       changes, &ahead);
        coefficients += gb_embed_pairs(batch, in.size);
        scales += in.size.inputs + in.size.outputs;
    }
}

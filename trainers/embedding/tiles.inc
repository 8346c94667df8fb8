/* For each_isa.inc. Counts that are constants after inlining are unrolled. The steps of a tile are
 * not inlined into each other, or their loops would run out of registers. */

#define STEP TARGET static __attribute__((noinline))

/* Of `count` inputs at once, so that each load of an output serves that often. */
TARGET GB_INLINE void NAME(dot_inputs)(size_t outputs, bool has_own, size_t first, size_t count,
                                       size_t width, workspace *work)
{
    const tile_rows *rows = &work->rows;
    vector sums[2][GB_TILE_OUTPUTS] = {0};
    for (size_t col = 0; col < width; col += LANES) {
        vector inputs[2];
        for (size_t i = 0; i < count; i++)
            inputs[i] = AT(rows->inputs[first + i], col);
        for (size_t j = 0; j < outputs; j++) {
            const vector output = AT(rows->outputs[j], col);
            for (size_t i = 0; i < count; i++)
                sums[i][j] = multiply_add(inputs[i], output, sums[i][j]);
        }
        for (size_t i = 0; has_own && i < count; i++)
            sums[i][GB_OWN] =
                multiply_add(inputs[i], AT(rows->own[first + i], col), sums[i][GB_OWN]);
    }
    for (size_t i = 0; i < count; i++)
        NAME(fold)(sums[i], work->dots + (first + i) * GB_TILE_OUTPUTS);
}

TARGET GB_INLINE void NAME(dot_all)(size_t outputs, bool has_own, size_t inputs, size_t width,
                                    workspace *work)
{
    size_t i = 0;
    for (; LANES == 16 && i + 2 <= inputs; i += 2)
        NAME(dot_inputs)(outputs, has_own, i, 2, width, work);
    for (; i < inputs; i++)
        NAME(dot_inputs)(outputs, has_own, i, 1, width, work);
}

STEP void NAME(find_dots)(const gb_tile *tile, size_t width, workspace *restrict work)
{
    FOR_SHAPE(tile, NAME(dot_all), tile->input_count, width, work)
}

typedef int32_t NAME(integers) __attribute__((vector_size(sizeof(vector))));
#define integers NAME(integers)

TARGET GB_INLINE vector NAME(choose)(integers first, vector one, vector other)
{
    return (vector)(((integers)one & first) | ((integers)other & ~first));
}

/* e^-x for x >= 0, to within 0.02%. It ends near 2^-60, above the slow subnormal numbers. */
TARGET GB_INLINE vector NAME(exp_negative)(vector x)
{
    const vector power = 127 - 1.442695F * NAME(choose)(x < 41, x, splat(41));
    const integers whole = __builtin_convertvector(power, integers);
    const vector part = power - __builtin_convertvector(whole, vector);
    return (vector)(whole << 23) * (1 + part * (0.695428F + part * (0.226308F + part * 0.078024F)));
}

/* A pair's step is rate * |weight| * (label - sigmoid(dot)). */
STEP void NAME(find_steps)(const gb_tile_job *job, const gb_tile *restrict tile,
                           workspace *restrict work)
{
    const size_t count = (size_t)tile->input_count * GB_TILE_OUTPUTS;
    const int8_t *weights = (const int8_t *)&tile->weights;
    for (size_t i = 0; i < PAIRS; i++)
        work->weights[i] = (float)((int32_t)i < (int32_t)count ? weights[i] : 0);
    const vector rate = splat(job->rate), negative_rate = splat(job->negative_rate);
    vector losses = AT(work->losses, 0), examples = AT(work->examples, 0);
    for (size_t at = 0; at < count; at += LANES) {
        const vector weight = AT(work->weights, at);
        const integers sign = (integers)weight & INT32_MIN;
        const vector times = (vector)((integers)weight ^ sign);
        const vector margin = (vector)((integers)AT(work->dots, at) ^ sign);
        const vector size = (vector)((integers)margin & INT32_MAX);
        const vector x = NAME(exp_negative)(size);
        AT(work->steps, at) = NAME(choose)(weight < 0, negative_rate, rate) * weight *
                              NAME(choose)(margin < 0, splat(1), x) / (1 + x);
        /* ln(1 + x), to within 0.0001 */
        const vector rest = x * (0.997444F + x * (-0.471284F + x * (0.225669F + x * -0.058753F)));
        losses += times * (0.5F * (size - margin) + rest);
        examples += times;
    }
    AT(work->losses, 0) = losses;
    AT(work->examples, 0) = examples;
}

/* A core can wait for only about ten cache lines at a time, so the next tile's rows are asked for a
 * line at a time, in between the arithmetic. */
TARGET GB_INLINE void NAME(move_columns)(size_t outputs, bool has_own, size_t inputs, size_t col,
                                         const workspace *work)
{
    const tile_rows *rows = &work->rows, *next = &work->next;
    vector found[GB_TILE_OUTPUTS], moves[GB_TILE_OUTPUTS] = {0};
    for (size_t j = 0; j < outputs; j++)
        found[j] = AT(rows->outputs[j], col);
    for (size_t i = 0; i < inputs; i++) {
        const float *steps = work->steps + i * GB_TILE_OUTPUTS;
        float *row = rows->inputs[i], *own = rows->own[i];
        const vector input = AT(row, col);
        vector move = {0};
        if (has_own)
            move = splat(steps[GB_OWN]) * AT(own, col);
        for (size_t j = 0; j < outputs; j++) {
            const vector step = splat(steps[j]);
            move = multiply_add(step, found[j], move);
            moves[j] = multiply_add(step, input, moves[j]);
        }
        AT(row, col) = multiply_add(splat(work->input_shares[i]), move, input);
        __builtin_prefetch(next->inputs[i] + col);
        if (has_own) {
            AT(own, col) = multiply_add(splat(work->own_steps[i]), input, AT(own, col));
            __builtin_prefetch(next->own[i] + col);
        }
    }
    for (size_t j = 0; j < outputs; j++) {
        float *row = rows->outputs[j];
        AT(row, col) = multiply_add(splat(work->output_shares[j]), moves[j], AT(row, col));
        __builtin_prefetch(next->outputs[j] + col);
    }
}

TARGET GB_INLINE void NAME(move_all)(size_t outputs, bool has_own, size_t inputs, size_t width,
                                     workspace *work)
{
    for (size_t i = 0; has_own && i < inputs; i++)
        work->own_steps[i] = work->own_shares[i] * work->steps[i * GB_TILE_OUTPUTS + GB_OWN];
    for (size_t col = 0; col < width; col += LANES)
        NAME(move_columns)(outputs, has_own, inputs, col, work);
}

STEP void NAME(move_rows)(const gb_tile *tile, size_t width, workspace *work)
{
    FOR_SHAPE(tile, NAME(move_all), tile->input_count, width, work)
}

/* The place of a window's kth word. */
#define NEIGHBOUR(k) (at - reach.before + (k) + ((k) >= reach.before))

/* Writes the mean twice, so that its step can be told once one copy has moved. */
TARGET GB_INLINE void NAME(gather)(size_t col, size_t strip, const gb_tile_job *job, size_t at,
                                   float *mean)
{
    const gb_reach reach = job->reaches[at];
    const size_t count = (size_t)reach.before + reach.after;
    vector sums[8] = {0};
    for (size_t k = 0; k < count; k++) {
        const float *row = gb_tile_row(job, &job->inputs, job->text[NEIGHBOUR(k)]) + col;
        for (size_t s = 0; s < strip; s++)
            sums[s] += AT(row, s * LANES);
    }
    float *copy = mean + job->width;
    for (size_t s = 0; s < strip; s++)
        AT(mean, col + s * LANES) = AT(copy, col + s * LANES) = sums[s] * (1 / (float)count);
}

TARGET GB_INLINE void NAME(scatter)(size_t col, size_t strip, const gb_tile_job *job, size_t at,
                                    const float *mean)
{
    const gb_reach reach = job->reaches[at];
    const size_t count = (size_t)reach.before + reach.after;
    vector move[8];
    for (size_t s = 0; s < strip; s++)
        move[s] = AT(mean, col + s * LANES) - AT(mean + job->width, col + s * LANES);
    for (size_t k = 0; k < count; k++) {
        const uint32_t slot = job->text[NEIGHBOUR(k)];
        const float share = gb_tile_share(&job->inputs, slot);
        float *row = gb_tile_row(job, &job->inputs, slot) + col;
        for (size_t s = 0; s < strip; s++)
            AT(row, s * LANES) = multiply_add(splat(share), move[s], AT(row, s * LANES));
    }
}

STEP void NAME(gather_means)(const gb_tile_job *restrict job, const gb_tile *tile, float **means)
{
    for (size_t i = 0; i < tile->input_count; i++) {
        means[i] = job->means + 2 * i * job->width;
        FOR_EACH_STRIP(job->width, NAME(gather), job, tile->inputs[i], means[i]);
    }
}

STEP void NAME(scatter_means)(const gb_tile_job *restrict job, const gb_tile *tile,
                              float *const *means)
{
    for (size_t i = 0; i < tile->input_count; i++)
        FOR_EACH_STRIP(job->width, NAME(scatter), job, tile->inputs[i], means[i]);
}

TARGET static void NAME(train)(const gb_tile_job *job, const gb_tile *tiles, size_t count,
                               gb_loss *loss)
{
    workspace work;
    begin(job, &work);
    find_rows(job, tiles, &work.next);
    for (const gb_tile *tile = tiles; tile < tiles + count; tile++) {
        work.rows = work.next;
        find_rows(job, tile + 1, &work.next);
        if (job->inputs.shares || job->outputs.shares)
            find_shares(job, tile, &work);
        if (job->text)
            NAME(gather_means)(job, tile, work.rows.inputs);
        NAME(find_dots)(tile, job->width, &work);
        NAME(find_steps)(job, tile, &work);
        NAME(move_rows)(tile, job->width, &work);
        if (job->text)
            NAME(scatter_means)(job, tile, work.rows.inputs);
    }
    for (size_t i = 0; i < LANES; i++) {
        loss->sum += work.losses[i];
        loss->count += (uint64_t)work.examples[i];
    }
}

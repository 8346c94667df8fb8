#include "trainers/mlp/backprop.h"

#include "trainers/mlp/rowwise.h"

#include "common/system/cpu.h"

#include <math.h>

/* Arithmetic on subnormal numbers is slow, so values that head there are cut off. */
static const float least_exponent = -40;
static const float least_momentum = 1e-25F;

gb_status gb_batch_init(gb_batch *batch, gb_network *network, size_t most_rows, gb_error *err)
{
    GB_TRY(gb_blas_load(err));
    const size_t outputs = gb_network_outputs(network);
    size_t widest = 0;
    size_t total = network->sizes[0];
    for (size_t i = 1; i <= network->layers; i++) {
        widest = GB_MAX(widest, network->sizes[i]);
        total += network->sizes[i];
    }
    float *next = gb_try_alloc(most_rows, (total + 2 * outputs + 2 * widest + 1) * sizeof(float));
    if (!next)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for a batch of %zu rows", most_rows);
    *batch = (gb_batch){network, .memory = next};
    for (size_t i = 0; i <= network->layers; next += most_rows * network->sizes[i++])
        batch->values[i] = next;
    batch->logits = next;
    batch->targets = batch->logits + most_rows * outputs;
    batch->deltas[0] = batch->targets + most_rows * outputs;
    batch->deltas[1] = batch->deltas[0] + most_rows * widest;
    batch->row_weights = batch->deltas[1] + most_rows * widest;
    for (size_t row = 0; row < most_rows; row++)
        batch->row_weights[row] = 1;
    return GB_OK;
}

void gb_batch_clear(gb_batch *batch)
{
    gb_free(&batch->memory);
}

static float bounded_exp(float x)
{
    return expf(x < least_exponent ? least_exponent : x > -least_exponent ? -least_exponent : x);
}

static float largest(const float *values, size_t count)
{
    float most = values[0];
    for (size_t i = 1; i < count; i++)
        most = values[i] > most ? values[i] : most;
    return most;
}

static void softmax(float *values, size_t count)
{
    const float most = largest(values, count);
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i] = bounded_exp(values[i] - most);
    for (size_t i = 0; i < count; i++)
        values[i] /= sum;
}

static void activate(gb_activation activation, float *values, size_t rows, size_t width)
{
    const size_t count = rows * width;
    switch (activation) {
    case GB_RELU:
        for (size_t i = 0; i < count; i++)
            values[i] = values[i] < 0 ? 0 : values[i];
        break;
    case GB_SIGMOID:
        for (size_t i = 0; i < count; i++)
            values[i] = 1 / (1 + bounded_exp(-values[i]));
        break;
    case GB_TANH: /* several times faster than tanhf */
        for (size_t i = 0; i < count; i++)
            values[i] = 2 / (1 + bounded_exp(-2 * values[i])) - 1;
        break;
    case GB_SOFTMAX:
        for (size_t row = 0; row < rows; row++)
            softmax(values + row * width, width);
        break;
    case GB_IDENTITY:
        break;
    }
}

/* Multiplies by the activation's slope, which its outputs determine. */
static void apply_slope(gb_activation activation, const float *restrict outputs,
                        float *restrict deltas, size_t count)
{
    if (activation == GB_RELU)
        for (size_t i = 0; i < count; i++)
            deltas[i] = outputs[i] > 0 ? deltas[i] : 0;
    else if (activation == GB_SIGMOID)
        for (size_t i = 0; i < count; i++)
            deltas[i] *= outputs[i] * (1 - outputs[i]);
    else if (activation == GB_TANH)
        for (size_t i = 0; i < count; i++)
            deltas[i] *= 1 - outputs[i] * outputs[i];
}

void gb_batch_forward(gb_batch *batch)
{
    const gb_network *network = batch->network;
    for (size_t layer = 0; layer < network->layers; layer++) {
        const size_t in = network->sizes[layer];
        const size_t out = network->sizes[layer + 1];
        const float *matrix = network->weights + network->array_starts[2 * layer];
        float *outputs = batch->values[layer + 1];
        for (size_t row = 0; row < batch->rows; row++)
            memcpy(outputs + row * out, matrix + out * in, out * sizeof *outputs);
        const gb_factor inputs = {batch->values[layer], batch->rows, in};
        const gb_factor weights = {matrix, out, in, .transposed = true};
        if (batch->is_rowwise)
            gb_rowwise_multiply(inputs, weights, outputs);
        else
            gb_blas_multiply(inputs, weights, 1, outputs, batch->host);
        if (layer + 1 == network->layers)
            memcpy(batch->logits, outputs, batch->rows * out * sizeof *outputs);
        activate(network->activations[layer], outputs, batch->rows, out);
    }
}

/* The cross entropies go by the logits, since the outputs saturate. */
static float row_error(gb_cost cost, const float *logits, const float *outputs,
                       const float *targets, size_t width)
{
    float sum = 0;
    if (cost == GB_COST_SOFTMAX) {
        const float log_total = largest(logits, width) - logf(largest(outputs, width));
        for (size_t i = 0; i < width; i++)
            sum += targets[i] * (log_total - logits[i]);
    } else if (cost == GB_COST_BINARY) {
        for (size_t i = 0; i < width; i++)
            sum += logits[i] > 0 ? logits[i] * (1 - targets[i]) - logf(outputs[i])
                                 : -logits[i] * targets[i] - logf(1 - outputs[i]);
    } else {
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < width; i++)
            sum += (outputs[i] - targets[i]) * (outputs[i] - targets[i]) / 2;
    }
    return sum;
}

double gb_batch_error(const gb_batch *batch)
{
    const gb_network *network = batch->network;
    const size_t width = gb_network_outputs(network);
    double sum = 0;
    for (size_t row = 0, at = 0; row < batch->rows; row++, at += width)
        sum += batch->row_weights[row] * row_error(network->cost, batch->logits + at,
                                                   batch->values[network->layers] + at,
                                                   batch->targets + at, width);
    return sum / (double)batch->rows;
}

static void sum_rows(const float *restrict matrix, size_t rows, size_t width, float *restrict sums)
{
    memset(sums, 0, width * sizeof *sums);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < width; i++)
            sums[i] += matrix[row * width + i];
}

static void backward(gb_batch *batch, float *gradient)
{
    const gb_network *network = batch->network;
    const size_t rows = batch->rows;
    const float *outputs = batch->values[network->layers];
    const size_t width = gb_network_outputs(network);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = row * width; i < (row + 1) * width; i++)
            batch->deltas[network->layers % 2][i] =
                batch->row_weights[row] * (outputs[i] - batch->targets[i]) / (float)rows;
    for (size_t layer = network->layers; layer-- > 0;) {
        const size_t in = network->sizes[layer];
        const size_t out = network->sizes[layer + 1];
        const size_t *start = &network->array_starts[2 * layer];
        float *deltas = batch->deltas[(layer + 1) % 2];
        /* A cross entropy cancels the slope of its own activation. */
        if (layer + 1 < network->layers || network->cost == GB_COST_SQUARED)
            apply_slope(network->activations[layer], batch->values[layer + 1], deltas, rows * out);
        gb_blas_multiply((gb_factor){deltas, rows, out, .transposed = true},
                         (gb_factor){batch->values[layer], rows, in}, 0, gradient + start[0],
                         batch->host);
        sum_rows(deltas, rows, out, gradient + start[1]);
        if (layer > 0)
            gb_blas_multiply((gb_factor){deltas, rows, out},
                             (gb_factor){network->weights + start[0], out, in}, 0,
                             batch->deltas[layer % 2], batch->host);
    }
}

/* A step is taken in pieces that depend only on the network, so that threads change no sum. */
enum { MOST_STEP_PIECES = 64, LEAST_WEIGHTS_OF_A_PIECE = 1 << 16 };

typedef struct {
    gb_step step;
    const gb_descent *descent;
    float *weights;
    size_t count, pieces;
    float squares[MOST_STEP_PIECES];
} descending;

/* Gives the squared length of this part of g. */
GB_INLINE void measure(descending *d, size_t piece)
{
    const size_t first = d->count * piece / d->pieces, end = d->count * (piece + 1) / d->pieces;
    float *restrict gradient = d->descent->gradient;
    const float *restrict weights = d->weights, *restrict anchor = d->descent->anchor;
    const float decay = d->step.weight_decay;
    if (anchor)
        for (size_t i = first; i < end; i++)
            gradient[i] -= decay * anchor[i];
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (size_t i = first; i < end; i++) {
        const float slope = gradient[i] + decay * weights[i];
        squares += slope * slope;
    }
    d->squares[piece] = squares;
}
GB_FOR_EACH_ISA(void, measure, (descending * d, size_t piece), measure(d, piece));

GB_INLINE void descend(const descending *d, size_t piece)
{
    const size_t first = d->count * piece / d->pieces, end = d->count * (piece + 1) / d->pieces;
    const float *restrict gradient = d->descent->gradient;
    float *restrict momentum = d->descent->momentum, *restrict weights = d->weights;
    const gb_step step = d->step;
    if (step.momentum == 0) {
#pragma omp simd
        for (size_t i = first; i < end; i++) {
            const float change = step.lr * (gradient[i] + step.weight_decay * weights[i]);
            weights[i] -= fabsf(change) < least_momentum ? 0 : change;
        }
        return;
    }
#pragma omp simd
    for (size_t i = first; i < end; i++) {
        const float change =
            step.momentum * momentum[i] - step.lr * (gradient[i] + step.weight_decay * weights[i]);
        momentum[i] = fabsf(change) < least_momentum ? 0 : change;
        weights[i] += momentum[i];
    }
}
GB_FOR_EACH_ISA(void, descend, (const descending *d, size_t piece), descend(d, piece));

static gb_status measure_piece(void *context, size_t piece, unsigned thread, gb_error *err)
{
    (void)thread, (void)err;
    measure_by_isa[gb_cpu_isa()](context, piece);
    return GB_OK;
}

static gb_status descend_piece(void *context, size_t piece, unsigned thread, gb_error *err)
{
    (void)thread, (void)err;
    descend_by_isa[gb_cpu_isa()](context, piece);
    return GB_OK;
}

gb_status gb_descent_init(gb_descent *descent, const gb_network *network, bool anchored,
                          gb_error *err)
{
    const size_t count = gb_network_weight_count(network);
    float *memory = gb_try_alloc(count, (2 + anchored) * sizeof(float));
    if (!memory)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to train %zu weights", count);
    *descent = (gb_descent){memory, memory + count};
    if (anchored)
        descent->anchor = memcpy(memory + 2 * count, network->weights, count * sizeof(float));
    return GB_OK;
}

void gb_descent_clear(gb_descent *descent)
{
    gb_free(&descent->gradient);
}

void gb_batch_descend(gb_batch *batch, gb_descent *descent, gb_step step)
{
    const size_t count = gb_network_weight_count(batch->network);
    backward(batch, descent->gradient);
    descending d = {step, descent, batch->network->weights, count,
                    GB_MIN(GB_MAX(count / LEAST_WEIGHTS_OF_A_PIECE, 1), MOST_STEP_PIECES)};
    if (step.clip > 0 || descent->anchor)
        gb_blas_share(batch->host, d.pieces, measure_piece, &d);
    float squares = 0;
    for (size_t piece = 0; piece < d.pieces; piece++)
        squares += d.squares[piece];
    if (step.clip > 0)
        d.step.lr *= fminf(1, step.clip / sqrtf(squares));
    gb_blas_share(batch->host, d.pieces, descend_piece, &d);
}

#include "engine/optimizer/optimizer.h"

#include "common/base/floats.h"

#include <float.h>
#include <tgmath.h>

#define UNUSED __attribute__((unused))

/* The squares of the longest row of such gradients have a finite sum. */
#define CLIP_F32 1e16F

enum { LANES = 16 };

/* By squaring, since the last bit of libm's depends on the machine. 1.0.0 used that one. */
static double power(const gb_optimizer *o, double base, uint64_t exponent)
{
    if (o->legacy)
        return pow(base, (double)exponent);
    double result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

/* The rate with AdaGrad's decay and Adam's bias correction, which are 1 for the other rules. */
static double rate_at(const gb_optimizer *o, uint64_t step)
{
    const double t = (double)step;
    const double correction = sqrt(1 - power(o, o->beta2, step)) / (1 - power(o, o->beta1, step));
    return o->lr * correction / (1 + (t - 1) * o->lr_decay);
}

#define real float
#define NAME(name) name##_f32
#define LARGEST FLT_MAX
#define CLIP CLIP_F32
#include "engine/optimizer/rules.inc"

#define real double
#define NAME(name) name##_f64
#define LARGEST DBL_MAX
#define CLIP 1e150
#include "engine/optimizer/rules.inc"

/* Applies `rule` to `count` values from `at`. */
#define SPAN(rule, at, count)                                                                      \
    _Pragma("omp simd") for (size_t i = 0; i < (count); i++)                                       \
        rule(k, penalised, w + (at) + i, g[(at) + i], a + (at) + i, b + (at) + i)

/* Rows are short, so spans of a fixed length beat a loop that works out its own remainder. */
#define ROW(rule)                                                                                  \
    size_t at = 0;                                                                                 \
    for (; at + LANES <= dim; at += LANES)                                                         \
        SPAN(rule, at, LANES);                                                                     \
    if (dim & LANES / 2) {                                                                         \
        SPAN(rule, at, LANES / 2);                                                                 \
        at += LANES / 2;                                                                           \
    }                                                                                              \
    if (dim & LANES / 4) {                                                                         \
        SPAN(rule, at, LANES / 4);                                                                 \
        at += LANES / 4;                                                                           \
    }                                                                                              \
    for (size_t left = dim & (LANES / 4 - 1); left; left--, at++)                                  \
    rule(k, penalised, w + at, g[at], a + at, b + at)

/* Defines `name##_batch_by_isa` from `name##_row`. */
#define BATCH_KERNEL(name)                                                                         \
    GB_INLINE void name##_rows(factors_f32 k, bool penalised, gb_optimizer_batch batch,            \
                               size_t dim, size_t floats)                                          \
    {                                                                                              \
        const size_t ahead = gb_rows_ahead(floats);                                                \
        for (size_t r = 0; r < batch.count; r++) {                                                 \
            if (r + ahead < batch.count)                                                           \
                gb_prefetch_floats(batch.rows[r + ahead], floats);                                 \
            name##_row(k, penalised, batch.rows[r], batch.gradients + r * dim, dim);               \
        }                                                                                          \
    }                                                                                              \
    GB_INLINE void name##_batch(const factors_f32 *k, const gb_optimizer_batch *batch,             \
                                size_t floats)                                                     \
    {                                                                                              \
        if (k->l1 != 0 || k->l2 != 0)                                                              \
            name##_rows(*k, true, *batch, batch->dim, floats);                                     \
        else                                                                                       \
            name##_rows(*k, false, *batch, batch->dim, floats);                                    \
    }                                                                                              \
    GB_FOR_EACH_ISA(void, name##_batch,                                                            \
                    (const factors_f32 *k, const gb_optimizer_batch *batch, size_t floats),        \
                    name##_batch(k, batch, floats))

#define COLUMNS_OF(type, name, suffix)                                                             \
    const factors_##suffix k = factors_of_##suffix(optimizer, step);                               \
    __typeof__(type) *w = c->weights, *a = c->states[0] ? c->states[0] : w,                        \
                     *b = c->states[1] ? c->states[1] : w;                                         \
    const __typeof__(type) *g = c->gradients;                                                      \
    SPAN(name##_##suffix, 0, count)

#define COLUMNS_KERNEL(name)                                                                       \
    GB_INLINE void name##_columns(const gb_optimizer *optimizer, uint64_t step,                    \
                                  const gb_optimizer_columns *c)                                   \
    {                                                                                              \
        const bool penalised = true;                                                               \
        const size_t count = c->count;                                                             \
        if (c->dtype == GB_FLOAT32) {                                                              \
            COLUMNS_OF(float, name, f32);                                                          \
        } else {                                                                                   \
            COLUMNS_OF(double, name, f64);                                                         \
        }                                                                                          \
    }                                                                                              \
    GB_FOR_EACH_ISA(void, name##_columns,                                                          \
                    (const gb_optimizer *optimizer, uint64_t step, const gb_optimizer_columns *c), \
                    name##_columns(optimizer, step, c))

/* Defines both kernels of a rule that keeps `states` floats for each value. */
#define KERNELS(name, states)                                                                      \
    GB_INLINE void name##_row(factors_f32 k, bool penalised, float *w, const float *g, size_t dim) \
    {                                                                                              \
        float *a = w + ((states) > 0 ? dim : 0), *b = w + ((states) > 1 ? 2 * dim : 0);            \
        ROW(name##_f32);                                                                           \
    }                                                                                              \
    BATCH_KERNEL(name);                                                                            \
    COLUMNS_KERNEL(name)

KERNELS(sgd, 0);
KERNELS(sgd_momentum, 1);
KERNELS(adagrad, 1);
KERNELS(rmsprop, 1);
KERNELS(rmsprop_momentum, 2);
KERNELS(adadelta, 2);
KERNELS(adam, 2);
KERNELS(ftrl, 2);
KERNELS(legacy_ftrl, 2);

GB_INLINE float square_of(float l2, bool penalised, float w, float g)
{
    const float decayed = penalised ? g + l2 * w : g;
    return at_most_f32(decayed * decayed, CLIP_F32 * CLIP_F32);
}

/* Sums in the same lanes whatever the width of a vector. */
GB_INLINE float sum_of_squares(float l2, bool penalised, const float *w, const float *g, size_t dim)
{
    float sums[4] = {0};
    size_t at = 0;
    for (; at + 4 <= dim; at += 4) {
#pragma omp simd
        for (size_t i = 0; i < 4; i++)
            sums[i] += square_of(l2, penalised, w[at + i], g[at + i]);
    }
    float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (; at < dim; at++)
        sum += square_of(l2, penalised, w[at], g[at]);
    return sum;
}

GB_INLINE void rowwise_row(factors_f32 k, bool penalised, float *w, const float *g, size_t dim)
{
    w[dim] = at_most_f32(w[dim] + sum_of_squares(k.l2, penalised, w, g, dim) / (float)dim, FLT_MAX);
    const float root = sqrt(w[dim]);
    k.rate = at_most_f32(k.rate / (root + k.eps), FLT_MAX);
    if (penalised)
        k.rate = tempered_f32(k, k.rate, root);
    float *a = w, *b = w; /* which the rule doesn't use */
    ROW(adapted_f32);
}
BATCH_KERNEL(rowwise);
COLUMNS_KERNEL(rowwise);

typedef struct {
    __typeof__(&sgd_batch_by_isa[0]) batch;
    __typeof__(&sgd_columns_by_isa[0]) columns;
} kernels;

#define BOTH(name)                                                                                 \
    {                                                                                              \
        name##_batch_by_isa, name##_columns_by_isa                                                 \
    }

/* Without a momentum, and with one. */
static const kernels kernels_by_rule[][2] = {
    [GB_SGD] = {BOTH(sgd), BOTH(sgd_momentum)},
    [GB_ADAGRAD] = {BOTH(adagrad)},
    [GB_ROWWISE_ADAGRAD] = {BOTH(rowwise)},
    [GB_RMSPROP] = {BOTH(rmsprop), BOTH(rmsprop_momentum)},
    [GB_ADADELTA] = {BOTH(adadelta)},
    [GB_ADAM] = {BOTH(adam)},
    [GB_FTRL] = {BOTH(ftrl)},
};

/* NULL if the step changes nothing: FTRL divides by its rate, which a schedule may start at 0. */
static const kernels *kernels_of(const gb_optimizer *optimizer)
{
    static const kernels legacy_ftrl = BOTH(legacy_ftrl);
    if (optimizer->rule == GB_FTRL && !isnormal((float)optimizer->lr))
        return NULL;
    if (optimizer->rule == GB_FTRL && optimizer->legacy)
        return &legacy_ftrl;
    return &kernels_by_rule[optimizer->rule][optimizer->momentum != 0];
}

void gb_optimizer_init_state(const gb_optimizer *optimizer, size_t dim, float *state)
{
    const size_t floats = gb_optimizer_state_floats(optimizer, dim);
    const float value = (float)optimizer->initial_accumulator_value;
    for (size_t i = 0; i < floats; i++)
        state[i] = value;
}

/* Keys of one value fill no vector, so they are copied side by side and stepped as columns. */
static void step_scalars(gb_isa isa, const gb_optimizer *optimizer, uint64_t step,
                         const gb_optimizer_batch *batch, size_t floats)
{
    enum { KEYS = 256 };
    float copies[1 + GB_MAX_STATES][KEYS] = {0};
    for (size_t at = 0; at < batch->count; at += KEYS) {
        float *const *rows = batch->rows + at;
        const gb_optimizer_columns columns = {GB_FLOAT32,
                                              copies[0],
                                              batch->gradients + at,
                                              {copies[1], copies[2]},
                                              GB_MIN(KEYS, batch->count - at)};
        for (size_t i = 0; i < columns.count; i++)
            for (size_t f = 0; f <= GB_MAX_STATES && f < floats; f++)
                copies[f][i] = rows[i][f];
        if (optimizer->rule == GB_ROWWISE_ADAGRAD)
            gb_optimizer_accumulate_columns(optimizer, 1, &columns);
        gb_optimizer_step_columns(isa, optimizer, step, &columns);
        for (size_t i = 0; i < columns.count; i++)
            for (size_t f = 0; f <= GB_MAX_STATES && f < floats; f++)
                rows[i][f] = copies[f][i];
    }
}

void gb_optimizer_step(gb_isa isa, const gb_optimizer *optimizer, uint64_t step,
                       const gb_optimizer_batch *batch)
{
    const kernels *chosen = kernels_of(optimizer);
    const factors_f32 factors = factors_of_f32(optimizer, step);
    const size_t floats = batch->dim + gb_optimizer_state_floats(optimizer, batch->dim);
    if (batch->dim == 1)
        step_scalars(isa, optimizer, step, batch, floats);
    else if (chosen)
        chosen->batch[isa](&factors, batch, floats);
}

void gb_optimizer_accumulate_columns(const gb_optimizer *optimizer, size_t dim,
                                     const gb_optimizer_columns *columns)
{
    if (columns->dtype == GB_FLOAT32)
        accumulate_f32((float)optimizer->l2, (float)dim, columns->weights, columns->gradients,
                       columns->states[0], columns->count);
    else
        accumulate_f64(optimizer->l2, (double)dim, columns->weights, columns->gradients,
                       columns->states[0], columns->count);
}

void gb_optimizer_step_columns(gb_isa isa, const gb_optimizer *optimizer, uint64_t step,
                               const gb_optimizer_columns *columns)
{
    const kernels *chosen = kernels_of(optimizer);
    if (chosen)
        chosen->columns[isa](optimizer, step, columns);
}

#include "trainers/click/descent.h"

#include "engine/optimizer/optimizer.h"
#include "trainers/click/loss.h"

#include <stdlib.h>
#include <string.h>

enum { LANES = GB_CLICK_LANES, KEYS_AHEAD = 16 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef int32_t lane_bits __attribute__((vector_size(sizeof(lanes))));

/* Some rows of a batch. */
typedef struct {
    gb_batch_row *rows;
    size_t count;
    size_t start, end; /* of their entries */
    const uint32_t *slots;
    const float *values; /* or NULL */
    uint32_t bias_slot;
    bool regresses;
} row_span;

static row_span span_of(const gb_click_batch *batch, size_t first, size_t end)
{
    return (row_span){batch->rows + first,
                      end - first,
                      gb_click_batch_start(batch, first),
                      gb_click_batch_start(batch, end),
                      batch->slots,
                      batch->has_values ? batch->values : NULL,
                      batch->slots[0],
                      gb_scaling_regresses(batch->scaling)};
}

static size_t padded(size_t dim)
{
    return (dim + LANES - 1) / LANES * LANES;
}

/* Rows of flags alone are common enough to have loops of their own. */
#define WITH_OR_WITHOUT_VALUES(function, span, ...)                                                \
    ((span).values ? function(span, true, __VA_ARGS__) : function(span, false, __VA_ARGS__))
#define VALUE(i) (valued ? span.values[i] : 1.0F)

GB_INLINE void add_weights(row_span span, bool valued, const gb_click_weights *model)
{
    const float *weights = model->rows[GB_WEIGHTS];
    const size_t stride = model->strides[GB_WEIGHTS];
    const float bias = model->bias + weights[span.bias_slot * stride];
    for (size_t r = 0, i = span.start; r < span.count; r++) {
        float even = bias, odd = 0;
        const size_t end = span.rows[r].end;
        for (; i + 2 <= end; i += 2) {
            even += weights[span.slots[i] * stride] * VALUE(i);
            odd += weights[span.slots[i + 1] * stride] * VALUE(i + 1);
        }
        for (; i < end; i++)
            even += weights[span.slots[i] * stride] * VALUE(i);
        span.rows[r].logit = even + odd;
    }
}

/* Each entry meets the sum of those before it, which covers every pair once. `sums`, unless it is
 * NULL, gets each row's sum of value × factors. */
GB_INLINE void add_pairs(row_span span, bool valued, const gb_click_weights *model, float *sums)
{
    enum { ENTRIES_AHEAD = 32 };
    const size_t dim = model->dim, stride = model->strides[GB_FACTORS];
    for (size_t r = 0, start = span.start; r < span.count; start = span.rows[r++].end) {
        const size_t end = span.rows[r].end;
        lanes pairs = {0};
        for (size_t k = 0; k < dim; k += LANES) {
            const float *factors = model->rows[GB_FACTORS] + k;
            lanes sum = {0}, own = {0};
            for (size_t i = start; i < end; i++) {
                const size_t ahead = GB_MIN(i + ENTRIES_AHEAD, span.end - 1);
                __builtin_prefetch(factors + span.slots[ahead] * stride);
                const lanes term = *(const lanes *)(factors + span.slots[i] * stride) * VALUE(i);
                own += sum * term;
                sum += term;
            }
            const lane_bits used = (lane_bits){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)(dim - k);
            pairs += (lanes)((lane_bits)own & used);
            if (sums)
                *(lanes *)(sums + r * padded(dim) + k) = (lanes)((lane_bits)sum & used);
        }
        span.rows[r].logit += ((pairs[0] + pairs[4]) + (pairs[2] + pairs[6])) +
                              ((pairs[1] + pairs[5]) + (pairs[3] + pairs[7]));
    }
}

GB_INLINE void predict(row_span span, const gb_click_weights *model, float *sums)
{
    WITH_OR_WITHOUT_VALUES(add_weights, span, model);
    if (model->dim > 0)
        WITH_OR_WITHOUT_VALUES(add_pairs, span, model, sums);
}
GB_FOR_EACH_ISA(void, predict, (row_span span, const gb_click_weights *model, float *sums),
                predict(span, model, sums));

void gb_click_predict(gb_click_batch *batch, size_t first, size_t end,
                      const gb_click_weights *weights)
{
    predict_by_isa[gb_cpu_isa()](span_of(batch, first, end), weights, NULL);
}

double gb_click_batch_loss(const gb_click_batch *batch, size_t first, size_t end)
{
    const bool regresses = gb_scaling_regresses(batch->scaling);
    double loss = 0;
    for (const gb_batch_row *row = batch->rows + first; row < batch->rows + end; row++)
        loss += row->weight * gb_click_loss_at(regresses, row->logit, row->target).value;
    return loss;
}

typedef struct {
    void *data;
    size_t bytes;
} buffer;

/* What it adds is zeros. */
static void *fit(buffer *room, size_t count, size_t size)
{
    if (count * size >= room->bytes) {
        free(room->data);
        room->bytes = count * size + count * size / 2 + 1;
        room->data = gb_alloc(room->bytes, 1);
    }
    return room->data;
}

/* The keys of a step are numbered from 1, the bias. */
enum {
    NUMBERS_BY_SLOT, /* zeros between steps */
    NUMBERS_BY_ENTRY,
    SLOTS_BY_NUMBER,
    RESIDUALS,
    CURVATURES,
    ROW_SUMS,
    TOTALS, /* zeros between steps */
    WEIGHT_GRADIENTS,
    FACTOR_GRADIENTS,
    POINTERS,
    BUFFERS,
};

struct gb_click_learner {
    buffer buffers[BUFFERS];
};

gb_click_learner *gb_click_learner_new(void)
{
    return gb_alloc(1, sizeof(gb_click_learner));
}

void gb_click_learner_destroy(gb_click_learner **learnerp)
{
    for (size_t i = 0; *learnerp && i < BUFFERS; i++)
        free((*learnerp)->buffers[i].data);
    gb_free(learnerp);
}

size_t gb_click_step_end(const gb_click_batch *batch, size_t first, size_t rows, size_t dim)
{
    enum { MOST_FLOATS = 1 << 20 };
    const size_t last = gb_click_batch_start(batch, first) + MOST_FLOATS / (1 + dim);
    size_t end = GB_MIN(first + rows, batch->row_count);
    while (end > first + 1 && batch->rows[end - 2].end >= last)
        end = first + (end - first + 1) / 2;
    return end;
}

/* What a key's uses in a step add up to. For each, r is its row's residual and x its value. */
typedef struct {
    float gradient; /* Σ r x */
    float squares;  /* Σ r x² */
    float uses;     /* Σ of the rows' weights */
    float unused;
    float sums[]; /* Σ r x × the row's sums */
} factor_totals;

typedef float four_floats
    __attribute__((vector_size(sizeof(factor_totals)), aligned(4), may_alias));

typedef struct {
    const gb_click_weights *model;
    const gb_click_step *step;
    size_t keys;
    uint32_t *numbers_by_slot, *numbers, *slots;
    float *residuals, *curvatures, *row_sums, *totals;
    float *gradients[GB_CLICK_PARTS];
} stepping;

/* Returns the loss, and takes out of the residuals what a better bias would explain. Else all
 * common features would correct that same error at once, and overshoot. The damping leaves them
 * some. */
static double set_residuals(row_span span, const stepping *s, float *bias_gradient)
{
    double sum = 0;
    float total = 0, curvature = s->step->damping;
    for (size_t r = 0; r < span.count; r++) {
        const gb_batch_row *row = &span.rows[r];
        const gb_click_loss loss = gb_click_loss_at(span.regresses, row->logit, row->target);
        sum += row->weight * loss.value;
        total += s->residuals[r] = row->weight * loss.slope;
        curvature += s->curvatures[r] = row->weight * loss.curvature;
    }
    const float shift = fmaxf(fminf(total / curvature, 1), -1);
    for (size_t r = 0; r < span.count; r++)
        s->residuals[r] -= shift * s->curvatures[r];
    *bias_gradient = total;
    return sum;
}

/* Without branches, since a third of the keys may be new. */
static void number_keys(row_span span, stepping *s)
{
    uint32_t *restrict by_slot = s->numbers_by_slot, *restrict numbers = s->numbers;
    const uint32_t *restrict slots = span.slots + span.start;
    uint32_t next = 2;
    by_slot[span.bias_slot] = 1;
    for (size_t i = 0; i < span.end - span.start; i++) {
        const uint32_t known = by_slot[slots[i]];
        by_slot[slots[i]] = numbers[i] = GB_MIN(known - 1, next - 1) + 1;
        next += known == 0;
    }
    s->keys = next - 1;
}

GB_INLINE void sum_weight_gradients(row_span span, bool valued, const stepping *s)
{
    float *restrict gradients = memset(s->gradients[GB_WEIGHTS], 0, (s->keys + 1) * sizeof(float));
    uint32_t *restrict slots = s->slots;
    const uint32_t *restrict number = s->numbers;
    for (size_t r = 0, i = span.start; r < span.count; r++) {
        const float residual = s->residuals[r];
        for (const size_t end = span.rows[r].end; i < end; i++, number++) {
            gradients[*number] += residual * VALUE(i);
            slots[*number] = span.slots[i];
        }
    }
}

GB_INLINE void sum_totals(row_span span, bool valued, size_t width, const stepping *s)
{
    const size_t stride = sizeof(factor_totals) / sizeof(float) + width;
    float *const totals = s->totals;
    uint32_t *const slots = s->slots;
    const uint32_t *number = s->numbers;
    for (size_t r = 0, i = span.start; r < span.count; r++) {
        const float residual = s->residuals[r], weight = span.rows[r].weight;
        const lanes *sums = (const lanes *)(s->row_sums + r * width);
        const lanes first = sums[0] * residual;
        for (const size_t end = span.rows[r].end; i < end; i++, number++) {
            const float value = VALUE(i), push = residual * value;
            factor_totals *own = (factor_totals *)(totals + *number * stride);
            slots[*number] = span.slots[i];
            *(four_floats *)own += (four_floats){push, push * value, weight, 0};
            *(lanes *)own->sums += first * value;
            for (size_t k = 1; k < width / LANES; k++)
                ((lanes *)own->sums)[k] += sums[k] * push;
        }
    }
}

/* The share of its prior that one use of a feature bears. Nobody counts the uses, but the squared
 * gradients of its weight tell how many a pass has. */
GB_INLINE float prior_share(const stepping *s, uint32_t slot)
{
    const float least_share = 0.02F, typical_share = 1.0F / 30, one_use = s->step->squares_of_a_use;
    const float *weight = s->model->rows[GB_WEIGHTS] + slot * s->model->strides[GB_WEIGHTS];
    return least_share + (s->step->squares_at
                              ? one_use / GB_MAX(weight[s->step->squares_at], one_use)
                              : typical_share);
}

GB_INLINE void finish_gradients(size_t width, const stepping *s)
{
    const size_t dim = s->model->dim, stride = sizeof(factor_totals) / sizeof(float) + width;
    for (size_t number = 1; number <= s->keys; number++) {
        const size_t ahead = s->slots[GB_MIN(number + KEYS_AHEAD, s->keys)];
        __builtin_prefetch(s->model->rows[GB_FACTORS] + ahead * s->model->strides[GB_FACTORS]);
        factor_totals *own = (factor_totals *)(s->totals + number * stride);
        const float *factors =
            s->model->rows[GB_FACTORS] + s->slots[number] * s->model->strides[GB_FACTORS];
        lanes squares = {0};
        for (size_t k = 0; k < width; k += LANES) {
            const lanes some = *(const lanes *)(factors + k);
            const lane_bits used = (lane_bits){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)(dim - k);
            squares += (lanes)((lane_bits)(some * some) & used);
        }
        const float square = ((squares[0] + squares[4]) + (squares[2] + squares[6])) +
                             ((squares[1] + squares[5]) + (squares[3] + squares[7]));
        /* The penalty holds small factors down, which are mostly noise, and spares large ones. */
        float with_itself = own->uses * s->step->factor_l2 / (1 + square) - own->squares;
        if (s->step->factor_prior > 0)
            with_itself += own->uses * s->step->factor_prior * prior_share(s, s->slots[number]);
        s->gradients[GB_WEIGHTS][number] = own->gradient;
        *(four_floats *)own = (four_floats){0};
        /* What goes past a key's end is overwritten by the next. */
        for (size_t k = 0; k < width; k += LANES) {
            *(lanes *)(s->gradients[GB_FACTORS] + number * dim + k) =
                *(const lanes *)(own->sums + k) + *(const lanes *)(factors + k) * with_itself;
            *(lanes *)(own->sums + k) = (lanes){0};
        }
    }
}

GB_INLINE void differentiate(row_span span, const stepping *s)
{
    const size_t width = padded(s->model->dim);
    if (width == 0) {
        WITH_OR_WITHOUT_VALUES(sum_weight_gradients, span, s);
    } else if (width == LANES) {
        WITH_OR_WITHOUT_VALUES(sum_totals, span, LANES, s);
        finish_gradients(LANES, s);
    } else {
        WITH_OR_WITHOUT_VALUES(sum_totals, span, width, s);
        finish_gradients(width, s);
    }
}
GB_FOR_EACH_ISA(void, differentiate, (row_span span, const stepping *s), differentiate(span, s));

enum { KEYS_AT_ONCE = 256 };

/* Some keys' weights, and then each of their states. */
typedef float columns[1 + GB_MAX_STATES][KEYS_AT_ONCE];

/* The changes of workers that began from different rounds can take a mean of squares below 0. */
static void mend_states(gb_optimizer_rule rule, columns values, size_t count)
{
    const size_t first = rule == GB_ADAM ? 2 : 1;
    const size_t end = rule == GB_ADAM || rule == GB_ADADELTA ? 3 : rule == GB_RMSPROP ? 2 : 0;
    for (size_t state = first; state < end; state++)
        for (size_t i = 0; i < count; i++)
            values[state][i] = fabsf(values[state][i]);
}

/* It keeps what other threads do to a weight meanwhile. The steps of features that go together
 * largely cancel, so losing some of them would shift every prediction. */
GB_INLINE void step_weights(const stepping *s, size_t floats)
{
    const gb_optimizer *optimizer = &s->step->optimizers[GB_WEIGHTS];
    float *const rows = s->model->rows[GB_WEIGHTS];
    const size_t stride = s->model->strides[GB_WEIGHTS];
    columns values = {0};
    float before[KEYS_AT_ONCE];
    for (size_t first = 1; first <= s->keys; first += KEYS_AT_ONCE) {
        const uint32_t *slots = s->slots + first;
        const size_t count = GB_MIN(KEYS_AT_ONCE, s->keys + 1 - first);
        const gb_optimizer_columns some = {
            GB_FLOAT32, values[0], s->gradients[GB_WEIGHTS] + first, {values[1], values[2]}, count};
        for (size_t i = 0; i < count; i++)
            for (size_t f = 0; f < floats; f++)
                values[f][i] = rows[slots[i] * stride + f];
        memcpy(before, values[0], count * sizeof *before);
        mend_states(optimizer->rule, values, count);
        if (optimizer->rule == GB_ROWWISE_ADAGRAD)
            gb_optimizer_accumulate_columns(optimizer, 1, &some);
        gb_optimizer_step_columns(gb_cpu_isa(), optimizer, s->step->number, &some);
        for (size_t i = 0; i < count; i++) {
            float *row = rows + slots[i] * stride;
            row[0] = values[0][i] + (row[0] - before[i]);
            for (size_t f = 1; f < floats; f++)
                row[f] = values[f][i];
            s->numbers_by_slot[slots[i]] = 0;
        }
    }
}

static void step_factors(const stepping *s, float **pointers)
{
    const size_t dim = s->model->dim, stride = s->model->strides[GB_FACTORS];
    float *const rows = s->model->rows[GB_FACTORS];
    for (size_t i = 0; i < s->keys; i++)
        pointers[i] = rows + s->slots[i + 1] * stride;
    gb_optimizer_step(
        gb_cpu_isa(), &s->step->optimizers[GB_FACTORS], s->step->number,
        &(gb_optimizer_batch){pointers, s->gradients[GB_FACTORS] + dim, s->keys, dim});
}

double gb_click_learn(gb_click_learner *learner, gb_click_batch *batch, size_t first, size_t end,
                      const gb_click_weights *weights, const gb_click_step *step)
{
    const row_span span = span_of(batch, first, end);
    const size_t dim = weights->dim, width = padded(dim);
    buffer *room = learner->buffers;
    stepping s = {
        weights,
        step,
        .numbers_by_slot = fit(room + NUMBERS_BY_SLOT, weights->slots, sizeof(uint32_t)),
        .numbers = fit(room + NUMBERS_BY_ENTRY, span.end - span.start, sizeof(uint32_t)),
        .residuals = fit(room + RESIDUALS, span.count, sizeof(float)),
        .curvatures = fit(room + CURVATURES, span.count, sizeof(float)),
        .row_sums = fit(room + ROW_SUMS, span.count * width, sizeof(float)),
    };
    predict_by_isa[gb_cpu_isa()](span, weights, s.row_sums);
    float bias_gradient;
    const double loss = set_residuals(span, &s, &bias_gradient);

    number_keys(span, &s);
    const size_t numbers = s.keys + 1;
    s.slots = fit(room + SLOTS_BY_NUMBER, numbers, sizeof(uint32_t));
    s.slots[1] = span.bias_slot;
    s.totals = fit(room + TOTALS, dim ? numbers : 0, sizeof(factor_totals) + width * sizeof(float));
    s.gradients[GB_WEIGHTS] = fit(room + WEIGHT_GRADIENTS, numbers, sizeof(float));
    s.gradients[GB_FACTORS] = fit(room + FACTOR_GRADIENTS, numbers * dim + LANES, sizeof(float));
    differentiate_by_isa[gb_cpu_isa()](span, &s);
    s.gradients[GB_WEIGHTS][1] += bias_gradient;

    const size_t states = gb_optimizer_state_floats(&step->optimizers[GB_WEIGHTS], 1);
    if (states == GB_MAX_STATES)
        step_weights(&s, 1 + GB_MAX_STATES);
    else
        step_weights(&s, states ? 2 : 1);
    if (dim > 0)
        step_factors(&s, (float **)fit(room + POINTERS, s.keys, sizeof(float *)));
    return loss;
}

/* FTRL without l1, for one weight with its z and n. */
GB_INLINE void step_ftrl(float *row, float gradient, float least_curvature, float per_rate)
{
    const float weight = row[0], squares = row[2] + gradient * gradient;
    const float curvature = least_curvature + sqrtf(squares) * per_rate;
    row[0] = weight - gradient / curvature;
    row[1] = gradient - curvature * weight;
    row[2] = squares;
}

/* The usual stream, without the work of summing a step's gradients by key. */
GB_INLINE void learn_each_by_ftrl(row_span span, bool valued, const gb_click_weights *model,
                                  const gb_optimizer *ftrl)
{
    enum { FLOATS = 3, ENTRIES_AHEAD = 48 };
    const float per_rate = (float)(1 / ftrl->lr), least = (float)(ftrl->l2 + ftrl->beta / ftrl->lr);
    const float clip = 1e16F;
    float *const rows = model->rows[GB_WEIGHTS], *const bias = rows + span.bias_slot * FLOATS;
    for (size_t r = 0, start = span.start; r < span.count; start = span.rows[r++].end) {
        gb_batch_row *row = &span.rows[r];
        float logit = model->bias + *bias;
        for (size_t i = start; i < row->end; i++) {
            __builtin_prefetch(rows + span.slots[GB_MIN(i + ENTRIES_AHEAD, span.end - 1)] * FLOATS);
            logit += rows[span.slots[i] * FLOATS] * VALUE(i);
        }
        row->logit = logit;
        const float slope = row->weight * (1 / (1 + expf(-logit)) - row->target);
        step_ftrl(bias, slope, least, per_rate);
        for (size_t i = start; i < row->end; i++) {
            const float gradient = slope * VALUE(i);
            step_ftrl(rows + span.slots[i] * FLOATS,
                      valued ? GB_MAX(GB_MIN(gradient, clip), -clip) : gradient, least, per_rate);
        }
    }
}
GB_FOR_EACH_ISA(void, learn_each_by_ftrl,
                (row_span span, const gb_click_weights *model, const gb_optimizer *ftrl),
                WITH_OR_WITHOUT_VALUES(learn_each_by_ftrl, span, model, ftrl));

void gb_click_learn_each(gb_click_learner *learner, gb_click_batch *batch,
                         const gb_click_weights *weights, gb_click_step step)
{
    const gb_optimizer *optimizer = &step.optimizers[GB_WEIGHTS];
    const row_span span = span_of(batch, 0, batch->row_count);
    if (weights->dim == 0 && !span.regresses && optimizer->rule == GB_FTRL && optimizer->l1 == 0 &&
        optimizer->beta > 0) {
        learn_each_by_ftrl_by_isa[gb_cpu_isa()](span, weights, optimizer);
        return;
    }
    for (size_t row = 0; row < batch->row_count; row++, step.number++)
        gb_click_learn(learner, batch, row, row + 1, weights, &step);
}

#include "services/merger/state/weights.h"

#include "common/system/cpu.h"
#include "protocol/constants.h"
#include "protocol/reader.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <sys/mman.h>

/* A reply carries weights and momentum, and must fit a message. */
#define MOST_WEIGHT_BYTES (GB_MAX_VALUE_BYTES - (1 << 20))
#define MOST_PLAIN_WEIGHTS (GB_MAX_HEADER_VALUES / 2 - GB_MAX_FRAMES)
enum { MOST_ARRAYS = GB_MAX_FRAMES / 2 - 1 };

/* An array for each layer, in frames that replies share. So a merge fills a new bank, and the old
 * one lasts until the replies that have it are sent. Only a sum, which is never sent, is altered.
 */
typedef struct {
    gb_msg *frames; /* the list `arrays` */
    void **data;
} bank;

struct weight_set {
    gb_dtype dtype;
    bank weights, momentum;
    bool has_velocity; /* the momentum is the merger's own, and not one that was sent */
    size_t layer_count;
    size_t sizes[];
};

GB_INLINE bool all_finite(gb_array array)
{
    int finite = 1;
    if (array.dtype == GB_FLOAT32)
        for (size_t i = 0; i < array.count; i++)
            finite &= fabsf(((const float *)array.data)[i]) <= FLT_MAX;
    else
        for (size_t i = 0; i < array.count; i++)
            finite &= fabs(((const double *)array.data)[i]) <= DBL_MAX;
    return finite;
}
GB_FOR_EACH_ISA(bool, all_finite, (gb_array array), return all_finite(array));

/* Reads the list of arrays in a field. They live as long as the request. */
static gb_status read_arrays(gb_node request, const char *key, gb_dtype dtype, gb_array **arrays,
                             size_t *count, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_node list = gb_has(request, key) ? gb_need_list(&in, key) : (gb_node){0};
    GB_TRY(in.status);
    *count = gb_length(list);
    if (*count > MOST_ARRAYS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "'%s' has more than the limit of %d arrays", key,
                       MOST_ARRAYS);
    *arrays = gb_msg_scratch(request.msg, *count * sizeof **arrays);
    size_t bytes = 0;
    for (size_t i = 0; i < *count; i++) {
        if (gb_node_array(gb_item(list, i), dtype, &(*arrays)[i], err) != GB_OK)
            return gb_explain(err, "%s[%zu]", key, i);
        bytes += (*arrays)[i].count * gb_dtype_size(dtype);
        if (bytes > MOST_WEIGHT_BYTES)
            return gb_fail(err, GB_LIMIT_EXCEEDED, "'%s' is over the limit of %" PRIu64 " bytes",
                           key, MOST_WEIGHT_BYTES);
    }
    return GB_OK;
}

static gb_status check_finite(const gb_array *arrays, size_t count, const char *key, gb_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!all_finite_by_isa[gb_cpu_isa()](arrays[i]))
            return gb_fail(err, GB_INVALID_ARGUMENT, "%s[%zu] has a value that is not finite", key,
                           i);
    return GB_OK;
}

/* Like read_arrays, for arrays with the sizes of the set's. */
static gb_status read_matching(const weight_set *set, gb_node request, const char *key,
                               gb_array **arrays, gb_error *err)
{
    size_t count;
    GB_TRY(read_arrays(request, key, set->dtype, arrays, &count, err));
    if (count != set->layer_count)
        return gb_fail(err, GB_SHAPE_MISMATCH, "'%s' has %zu arrays, and the model %zu", key, count,
                       set->layer_count);
    for (size_t i = 0; i < count; i++)
        if ((*arrays)[i].count != set->sizes[i])
            return gb_fail(err, GB_SHAPE_MISMATCH, "%s[%zu] has %zu values, and the model's %zu",
                           key, i, (*arrays)[i].count, set->sizes[i]);
    return GB_OK;
}

static size_t layer_bytes(const weight_set *set, size_t index)
{
    return set->sizes[index] * gb_dtype_size(set->dtype);
}

/* An array this large is fresh from the kernel, and faulting it in by small pages would take longer
 * than the merge. */
static void prefer_huge_pages(char *data, size_t bytes)
{
    enum { HUGE_PAGE = 2 << 20, LEAST_BYTES = 4 * HUGE_PAGE };
    const size_t skipped = -(uintptr_t)data % HUGE_PAGE;
    if (bytes >= LEAST_BYTES)
        madvise(data + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static bank unfilled_bank(const weight_set *set)
{
    gb_msg *frames = gb_msg_new();
    void **data = gb_msg_scratch(frames, set->layer_count * sizeof *data);
    const gb_node list = gb_put_list(gb_root(frames), "arrays");
    for (size_t i = 0; i < set->layer_count; i++) {
        data[i] = gb_put_new_array(list, NULL, set->dtype, set->sizes[i]);
        prefer_huge_pages(data[i], layer_bytes(set, i));
    }
    return (bank){frames, data};
}

/* With zeros, if `values` is NULL. */
static bank filled_bank(const weight_set *set, const gb_array *values)
{
    const bank fresh = unfilled_bank(set);
    for (size_t i = 0; i < set->layer_count; i++) {
        if (values)
            memcpy(fresh.data[i], values[i].data, layer_bytes(set, i));
        else
            memset(fresh.data[i], 0, layer_bytes(set, i));
    }
    return fresh;
}

static weight_set *empty_set(gb_dtype dtype, size_t layer_count)
{
    weight_set *set = gb_alloc(1, sizeof *set + layer_count * sizeof *set->sizes);
    *set = (weight_set){dtype, .layer_count = layer_count};
    return set;
}

/* Gives a set without banks, which has the sizes of the `weights`. */
static gb_status read_shape(gb_node request, weight_set **set, gb_array **weights, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_dtype dtype = gb_opt_dtype(&in, "dtype", GB_FLOAT32);
    GB_TRY(in.status);
    if (dtype != GB_FLOAT32 && dtype != GB_FLOAT64)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a model holds float32 or float64, not %s",
                       gb_dtype_name(dtype));
    size_t count;
    GB_TRY(read_arrays(request, "weights", dtype, weights, &count, err));
    *set = empty_set(dtype, count);
    for (size_t i = 0; i < count; i++)
        (*set)->sizes[i] = (*weights)[i].count;
    return GB_OK;
}

gb_status weights_new(gb_node request, weight_set **set, gb_error *err)
{
    GB_AUTO(weights_destroy) weight_set *fresh = NULL;
    gb_array *weights;
    GB_TRY(read_shape(request, &fresh, &weights, err));
    GB_TRY(check_finite(weights, fresh->layer_count, "weights", err));
    fresh->weights = filled_bank(fresh, weights);
    fresh->momentum = filled_bank(fresh, NULL);
    *set = GB_MOVE(fresh);
    return GB_OK;
}

weight_set *weights_new_sum(const weight_set *like)
{
    weight_set *sum = empty_set(like->dtype, like->layer_count);
    memcpy(sum->sizes, like->sizes, like->layer_count * sizeof *like->sizes);
    sum->weights = filled_bank(sum, NULL);
    sum->momentum = filled_bank(sum, NULL);
    return sum;
}

/* Finite updates can still add up to infinity, and that must not stop a start-up. */
gb_status weights_load(gb_node saved, weight_set **set, gb_error *err)
{
    GB_AUTO(weights_destroy) weight_set *loaded = NULL;
    gb_array *weights, *momentum;
    gb_reader in = gb_read(saved, err);
    gb_need_list(&in, "weights"); /* which a new model may do without */
    const bool has_velocity = gb_opt_bool(&in, "has_velocity");
    GB_TRY(in.status);
    GB_TRY(read_shape(saved, &loaded, &weights, err));
    loaded->has_velocity = has_velocity;
    GB_TRY(read_matching(loaded, saved, "momentum", &momentum, err));
    loaded->weights = filled_bank(loaded, weights);
    loaded->momentum = filled_bank(loaded, momentum);
    *set = GB_MOVE(loaded);
    return GB_OK;
}

void weights_destroy(weight_set **setp)
{
    if (!*setp)
        return;
    gb_msg_destroy(&(*setp)->weights.frames);
    gb_msg_destroy(&(*setp)->momentum.frames);
    gb_free(setp);
}

size_t weights_bytes(const weight_set *set)
{
    enum { LEAST_ARRAY_BYTES = 512 }; /* about what the frame of an empty one takes */
    size_t bytes = 0;
    for (size_t i = 0; i < set->layer_count; i++)
        bytes += GB_MAX(layer_bytes(set, i), LEAST_ARRAY_BYTES);
    return 2 * bytes;
}

gb_status weights_measure(gb_node request, size_t *bytes, gb_error *err)
{
    GB_AUTO(weights_destroy) weight_set *shape = NULL;
    gb_array *weights;
    GB_TRY(read_shape(request, &shape, &weights, err));
    *bytes = weights_bytes(shape);
    return GB_OK;
}

static gb_status check_reply_fits(const weight_set *set, gb_node request, gb_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < set->layer_count; i++)
        count += set->sizes[i];
    gb_reader in = gb_read(request, err);
    if (gb_opt_bool(&in, "plain") && count > MOST_PLAIN_WEIGHTS)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "a plain reply holds at most %" PRIu64 " weights; ask for raw arrays",
                       MOST_PLAIN_WEIGHTS);
    return in.status;
}

gb_status weights_read_change(const weight_set *set, gb_node request, weight_change *change,
                              gb_error *err)
{
    gb_array *updates;
    gb_array *momentum = NULL;
    GB_TRY(read_matching(set, request, "updates", &updates, err));
    GB_TRY(check_finite(updates, set->layer_count, "updates", err));
    if (gb_has(request, "momentum")) {
        GB_TRY(read_matching(set, request, "momentum", &momentum, err));
        GB_TRY(check_finite(momentum, set->layer_count, "momentum", err));
    }
    *change = (weight_change){updates, momentum};
    return check_reply_fits(set, request, err);
}

/* to = base + sent / workers, where `base` may be `to`, or NULL for zeros. */
static void take_share(void *to, const void *base, gb_array sent, uint64_t workers)
{
    if (sent.dtype == GB_FLOAT32) {
        const float *from = base, *change = sent.data;
        for (size_t i = 0; i < sent.count; i++)
            ((float *)to)[i] = (from ? from[i] : 0) + change[i] / (float)workers;
    } else {
        const double *from = base, *change = sent.data;
        for (size_t i = 0; i < sent.count; i++)
            ((double *)to)[i] = (from ? from[i] : 0) + change[i] / (double)workers;
    }
}

static void replace(bank *old, bank fresh)
{
    gb_msg_destroy(&old->frames);
    *old = fresh;
}

/* Replaces the bank with sent / workers, plus what it held if `add`. */
static void renew(const weight_set *set, bank *old, const gb_array *sent, bool add,
                  uint64_t workers)
{
    const bank fresh = unfilled_bank(set);
    for (size_t i = 0; i < set->layer_count; i++)
        take_share(fresh.data[i], add ? old->data[i] : NULL, sent[i], workers);
    replace(old, fresh);
}

/* What a merge adds to the weights and the velocity, for each unit of its update and of the old
 * velocity. */
typedef struct {
    double update_to_weights, velocity_to_weights, update_to_velocity, velocity_kept;
} nesterov;

typedef struct {
    void *weights, *velocity;
} layer;

#define ACCELERATE(type)                                                                           \
    do {                                                                                           \
        typedef __typeof__(type) real;                                                             \
        const real *restrict update = sent.data, *restrict w = old.weights;                        \
        const real *restrict v = old.velocity;                                                     \
        real *restrict new_w = fresh.weights, *restrict new_v = fresh.velocity;                    \
        _Pragma("omp simd") for (size_t i = 0; i < sent.count; i++)                                \
        {                                                                                          \
            new_w[i] = w[i] + ((real)k.update_to_weights * update[i] +                             \
                               (real)k.velocity_to_weights * v[i]);                                \
            new_v[i] = (real)k.update_to_velocity * update[i] + (real)k.velocity_kept * v[i];      \
        }                                                                                          \
    } while (0)

GB_INLINE void accelerate(nesterov k, gb_array sent, layer old, layer fresh)
{
    if (sent.dtype == GB_FLOAT32)
        ACCELERATE(float);
    else
        ACCELERATE(double);
}
GB_FOR_EACH_ISA(void, accelerate, (nesterov k, gb_array sent, layer old, layer fresh),
                accelerate(k, sent, old, fresh));

void weights_forget_velocity(weight_set *set)
{
    if (set->has_velocity)
        replace(&set->momentum, filled_bank(set, NULL));
    set->has_velocity = false;
}

static void merge_with_velocity(weight_set *set, const gb_array *updates, nesterov k)
{
    if (!set->has_velocity)
        replace(&set->momentum, filled_bank(set, NULL));
    set->has_velocity = true;
    const bank weights = unfilled_bank(set), velocity = unfilled_bank(set);
    for (size_t i = 0; i < set->layer_count; i++)
        accelerate_by_isa[gb_cpu_isa()](k, updates[i],
                                        (layer){set->weights.data[i], set->momentum.data[i]},
                                        (layer){weights.data[i], velocity.data[i]});
    replace(&set->weights, weights);
    replace(&set->momentum, velocity);
}

/* With 1 - 1/N, the changes of N workers come to add up, so more would overshoot. */
static double momentum_for(double outer_momentum, uint64_t workers)
{
    return fmin(outer_momentum, 1 - 1 / (double)workers);
}

void weights_merge(weight_set *set, weight_change change, uint64_t workers, double outer_momentum)
{
    const double m = momentum_for(outer_momentum, workers);
    if (m > 0 && !change.momentum) {
        /* This is one worker's share of a round. Its update is a round old, and with the whole of
         * Nesterov's step the weights would swing, so it takes about half. */
        const double share = 1 / (double)workers;
        merge_with_velocity(set, change.updates,
                            (nesterov){share, share * m * m / 2, share, 1 - share * (1 - m)});
        return;
    }
    weights_forget_velocity(set);
    renew(set, &set->weights, change.updates, true, workers);
    if (change.momentum)
        renew(set, &set->momentum, change.momentum, false, workers);
}

void weights_add(weight_set *sum, weight_change change)
{
    for (size_t i = 0; i < sum->layer_count; i++) {
        take_share(sum->weights.data[i], sum->weights.data[i], change.updates[i], 1);
        if (change.momentum)
            take_share(sum->momentum.data[i], sum->momentum.data[i], change.momentum[i], 1);
    }
}

static gb_array *arrays_of(const weight_set *set, bank values)
{
    gb_array *arrays = gb_alloc(set->layer_count, sizeof *arrays);
    for (size_t i = 0; i < set->layer_count; i++)
        arrays[i] = (gb_array){set->dtype, set->sizes[i], values.data[i]};
    return arrays;
}

static void zero(const weight_set *set, bank values)
{
    for (size_t i = 0; i < set->layer_count; i++)
        memset(values.data[i], 0, layer_bytes(set, i));
}

void weights_merge_sum(weight_set *set, weight_set *sum, uint64_t updates, uint64_t momenta,
                       double outer_momentum)
{
    GB_AUTO(gb_free) gb_array *changes = arrays_of(set, sum->weights);
    const double m = momentum_for(outer_momentum, updates);
    const double mean = 1 / (double)updates;
    if (m > 0 && !momenta) /* v = m v + mean change, and then W += mean change + m v */
        merge_with_velocity(set, changes, (nesterov){mean * (1 + m), m * m, mean, m});
    else
        weights_merge(set, (weight_change){changes}, updates, 0);
    zero(set, sum->weights);
    if (momenta) {
        GB_AUTO(gb_free) gb_array *sent = arrays_of(set, sum->momentum);
        renew(set, &set->momentum, sent, false, momenta);
        zero(set, sum->momentum);
    }
}

bool weights_have_same_shape(const weight_set *a, const weight_set *b)
{
    return a->dtype == b->dtype && a->layer_count == b->layer_count &&
           memcmp(a->sizes, b->sizes, a->layer_count * sizeof *a->sizes) == 0;
}

gb_dtype weights_dtype(const weight_set *set)
{
    return set->dtype;
}

void weights_describe(const weight_set *set, gb_node map)
{
    gb_put_str(map, "dtype", gb_dtype_name(set->dtype));
    const gb_node sizes = gb_put_list(map, "sizes");
    for (size_t i = 0; i < set->layer_count; i++)
        gb_put_u64(sizes, NULL, set->sizes[i]);
}

static void put_bank(bank values, gb_node map, const char *key)
{
    gb_put_copy(map, key, gb_field(gb_root(values.frames), "arrays"));
}

void weights_put(const weight_set *set, gb_node map)
{
    put_bank(set->weights, map, "weights");
    put_bank(set->momentum, map, "momentum");
    if (set->has_velocity)
        gb_put_bool(map, "has_velocity", true);
}

void weights_put_for_worker(const weight_set *set, gb_node map)
{
    put_bank(set->weights, map, "weights");
    if (!set->has_velocity)
        put_bank(set->momentum, map, "momentum");
}

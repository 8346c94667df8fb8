#include "services/merger/weights.h"

#include "protocol/constants.h"
#include "protocol/reader.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A reply carries weights and momentum, and must fit a message. */
#define MOST_WEIGHT_BYTES (GB_MAX_VALUE_BYTES - (1 << 20))
#define MOST_PLAIN_WEIGHTS (GB_MAX_HEADER_VALUES / 2 - GB_MAX_FRAMES)
enum { MOST_ARRAYS = GB_MAX_FRAMES / 2 - 1 };

typedef struct {
    size_t count;
    void *weights, *momentum;
} layer;

struct weight_set {
    gb_dtype dtype;
    size_t layer_count;
    layer layers[];
};

static bool all_finite(gb_array array)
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
        if (!all_finite(arrays[i]))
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
        if ((*arrays)[i].count != set->layers[i].count)
            return gb_fail(err, GB_SHAPE_MISMATCH, "%s[%zu] has %zu values, and the model's %zu",
                           key, i, (*arrays)[i].count, set->layers[i].count);
    return GB_OK;
}

static weight_set *set_of_layers(gb_dtype dtype, size_t count)
{
    weight_set *set = gb_alloc(1, sizeof *set + count * sizeof(layer));
    *set = (weight_set){dtype, count};
    return set;
}

static size_t layer_bytes(const weight_set *set, size_t index)
{
    return set->layers[index].count * gb_dtype_size(set->dtype);
}

static gb_status fill_with_zeros(weight_set *set, size_t index, size_t count, gb_error *err)
{
    layer *fresh = &set->layers[index];
    fresh->count = count;
    fresh->weights = calloc(layer_bytes(set, index) + 1, 1);
    fresh->momentum = calloc(layer_bytes(set, index) + 1, 1);
    return fresh->weights && fresh->momentum
               ? GB_OK
               : gb_fail(err, GB_OUT_OF_MEMORY, "the merger has no memory for the model");
}

static gb_status build(gb_node request, bool must_be_finite, weight_set **set, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_dtype dtype = gb_opt_dtype(&in, "dtype", GB_FLOAT32);
    GB_TRY(in.status);
    if (dtype != GB_FLOAT32 && dtype != GB_FLOAT64)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a model holds float32 or float64, not %s",
                       gb_dtype_name(dtype));
    gb_array *weights;
    size_t count;
    GB_TRY(read_arrays(request, "weights", dtype, &weights, &count, err));
    if (must_be_finite)
        GB_TRY(check_finite(weights, count, "weights", err));
    GB_AUTO(weights_destroy) weight_set *fresh = set_of_layers(dtype, count);
    for (size_t i = 0; i < count; i++) {
        GB_TRY(fill_with_zeros(fresh, i, weights[i].count, err));
        memcpy(fresh->layers[i].weights, weights[i].data, layer_bytes(fresh, i));
    }
    *set = GB_MOVE(fresh);
    return GB_OK;
}

gb_status weights_new(gb_node request, weight_set **set, gb_error *err)
{
    return build(request, true, set, err);
}

gb_status weights_new_zeros(const weight_set *like, weight_set **set, gb_error *err)
{
    GB_AUTO(weights_destroy) weight_set *fresh = set_of_layers(like->dtype, like->layer_count);
    for (size_t i = 0; i < like->layer_count; i++)
        GB_TRY(fill_with_zeros(fresh, i, like->layers[i].count, err));
    *set = GB_MOVE(fresh);
    return GB_OK;
}

gb_status weights_load(gb_node saved, weight_set **set, gb_error *err)
{
    /* Finite updates can still add up to infinity, and that must not stop a start-up. */
    GB_AUTO(weights_destroy) weight_set *loaded = NULL;
    GB_TRY(build(saved, false, &loaded, err));
    gb_array *momentum;
    GB_TRY(read_matching(loaded, saved, "momentum", &momentum, err));
    for (size_t i = 0; i < loaded->layer_count; i++)
        memcpy(loaded->layers[i].momentum, momentum[i].data, layer_bytes(loaded, i));
    *set = GB_MOVE(loaded);
    return GB_OK;
}

void weights_destroy(weight_set **setp)
{
    for (size_t i = 0; *setp && i < (*setp)->layer_count; i++) {
        free((*setp)->layers[i].weights);
        free((*setp)->layers[i].momentum);
    }
    gb_free(setp);
}

static gb_status check_reply_fits(const weight_set *set, gb_node request, gb_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < set->layer_count; i++)
        count += set->layers[i].count;
    if (gb_bool(request, "plain") && count > MOST_PLAIN_WEIGHTS)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "a plain reply holds at most %" PRIu64 " weights; ask for raw arrays",
                       MOST_PLAIN_WEIGHTS);
    return GB_OK;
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

/* to = sent / workers, plus what it held if `add`. */
static void take_share(void *to, gb_array sent, bool add, uint64_t workers)
{
    if (sent.dtype == GB_FLOAT32) {
        float *target = to;
        for (size_t i = 0; i < sent.count; i++)
            target[i] = (add ? target[i] : 0) + ((const float *)sent.data)[i] / (float)workers;
    } else {
        double *target = to;
        for (size_t i = 0; i < sent.count; i++)
            target[i] = (add ? target[i] : 0) + ((const double *)sent.data)[i] / (double)workers;
    }
}

void weights_merge(weight_set *set, weight_change change, uint64_t workers)
{
    for (size_t i = 0; i < set->layer_count; i++) {
        take_share(set->layers[i].weights, change.updates[i], true, workers);
        if (change.momentum)
            take_share(set->layers[i].momentum, change.momentum[i], false, workers);
    }
}

void weights_add(weight_set *sum, weight_change change)
{
    for (size_t i = 0; i < sum->layer_count; i++) {
        take_share(sum->layers[i].weights, change.updates[i], true, 1);
        if (change.momentum)
            take_share(sum->layers[i].momentum, change.momentum[i], true, 1);
    }
}

void weights_merge_sum(weight_set *set, weight_set *sum, uint64_t updates, uint64_t momenta)
{
    for (size_t i = 0; i < set->layer_count; i++) {
        const layer *part = &sum->layers[i];
        take_share(set->layers[i].weights, (gb_array){set->dtype, part->count, part->weights}, true,
                   updates);
        if (momenta)
            take_share(set->layers[i].momentum, (gb_array){set->dtype, part->count, part->momentum},
                       false, momenta);
        memset(part->weights, 0, layer_bytes(sum, i));
        memset(part->momentum, 0, layer_bytes(sum, i));
    }
}

void weights_describe(const weight_set *set, gb_node map)
{
    gb_put_str(map, "dtype", gb_dtype_name(set->dtype));
    const gb_node sizes = gb_put_list(map, "sizes");
    for (size_t i = 0; i < set->layer_count; i++)
        gb_put_u64(sizes, NULL, set->layers[i].count);
}

void weights_put(const weight_set *set, gb_node map)
{
    const layer *layers = set->layers;
    const gb_node weights = gb_put_list(map, "weights");
    for (size_t i = 0; i < set->layer_count; i++)
        gb_put_array(weights, NULL, (gb_array){set->dtype, layers[i].count, layers[i].weights});
    const gb_node momentum = gb_put_list(map, "momentum");
    for (size_t i = 0; i < set->layer_count; i++)
        gb_put_array(momentum, NULL, (gb_array){set->dtype, layers[i].count, layers[i].momentum});
}

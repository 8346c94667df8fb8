#include "services/merger/model.h"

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
    uint64_t workers;
    uint64_t window, patience, merge_limit; /* a window or limit of 0 is none */
} model_rules;

typedef struct {
    size_t count;
    void *weights, *momentum;
} model_array;

struct merged_model {
    gb_dtype dtype;
    model_rules rules;
    uint64_t merges;
    double error;
    double window_sum, window_mean, best_mean;
    uint64_t worse_windows; /* in a row */
    size_t array_count;
    model_array arrays[];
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

/* Like read_arrays, for arrays with the sizes of the model's. */
static gb_status read_matching(const merged_model *model, gb_node request, const char *key,
                               gb_array **arrays, gb_error *err)
{
    size_t count;
    GB_TRY(read_arrays(request, key, model->dtype, arrays, &count, err));
    if (count != model->array_count)
        return gb_fail(err, GB_SHAPE_MISMATCH, "'%s' has %zu arrays, and the model %zu", key, count,
                       model->array_count);
    for (size_t i = 0; i < count; i++)
        if ((*arrays)[i].count != model->arrays[i].count)
            return gb_fail(err, GB_SHAPE_MISMATCH, "%s[%zu] has %zu values, and the model's %zu",
                           key, i, (*arrays)[i].count, model->arrays[i].count);
    return check_finite(*arrays, count, key, err);
}

static gb_status build(gb_node request, bool must_be_finite, merged_model **model, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_dtype dtype = gb_opt_dtype(&in, "dtype", GB_FLOAT32);
    const model_rules rules = {
        .workers = gb_opt_u64(&in, "workers", 1, UINT32_MAX, 1),
        .window = gb_opt_u64(&in, "window", 1, INT64_MAX, 0),
        .patience = gb_opt_u64(&in, "patience", 1, INT64_MAX, 1),
        .merge_limit = gb_opt_u64(&in, "merge_limit", 1, INT64_MAX, 0),
    };
    GB_TRY(in.status);
    if (dtype != GB_FLOAT32 && dtype != GB_FLOAT64)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a model holds float32 or float64, not %s",
                       gb_dtype_name(dtype));
    gb_array *weights;
    size_t count;
    GB_TRY(read_arrays(request, "weights", dtype, &weights, &count, err));
    if (must_be_finite)
        GB_TRY(check_finite(weights, count, "weights", err));

    GB_AUTO(model_destroy)
    merged_model *fresh = gb_alloc(1, sizeof *fresh + count * sizeof(model_array));
    *fresh = (merged_model){dtype, rules, .best_mean = DBL_MAX, .array_count = count};
    for (size_t i = 0; i < count; i++) {
        const size_t bytes = weights[i].count * gb_dtype_size(dtype);
        model_array *array = &fresh->arrays[i];
        *array = (model_array){weights[i].count, malloc(bytes + 1), calloc(bytes + 1, 1)};
        if (!array->weights || !array->momentum)
            return gb_fail(err, GB_OUT_OF_MEMORY, "the merger has no memory for the model");
        memcpy(array->weights, weights[i].data, bytes);
    }
    *model = GB_MOVE(fresh);
    return GB_OK;
}

gb_status model_new(gb_node request, merged_model **model, gb_error *err)
{
    return build(request, true, model, err);
}

void model_destroy(merged_model **modelp)
{
    for (size_t i = 0; *modelp && i < (*modelp)->array_count; i++) {
        free((*modelp)->arrays[i].weights);
        free((*modelp)->arrays[i].momentum);
    }
    gb_free(modelp);
}

bool model_matches(const merged_model *a, const merged_model *b)
{
    GB_AUTO_MSG *first = gb_msg_new();
    GB_AUTO_MSG *second = gb_msg_new();
    model_describe(a, gb_root(first));
    model_describe(b, gb_root(second));
    return gb_node_equal(gb_root(first), gb_root(second));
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

static void count_error(merged_model *model, double error)
{
    model->error = error;
    model->merges++;
    if (!model->rules.window)
        return;
    model->window_sum += error;
    if (model->merges % model->rules.window)
        return;
    model->window_mean = model->window_sum / (double)model->rules.window;
    model->window_sum = 0;
    model->worse_windows = model->window_mean > model->best_mean ? model->worse_windows + 1 : 0;
    model->best_mean = fmin(model->best_mean, model->window_mean);
}

static size_t weight_count(const merged_model *model)
{
    size_t count = 0;
    for (size_t i = 0; i < model->array_count; i++)
        count += model->arrays[i].count;
    return count;
}

gb_status model_merge(merged_model *model, gb_node request, uint64_t workers, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const double error = gb_need_f64(&in, "error");
    GB_TRY(in.status);
    gb_array *updates;
    gb_array *momentum = NULL;
    GB_TRY(read_matching(model, request, "updates", &updates, err));
    if (gb_has(request, "momentum"))
        GB_TRY(read_matching(model, request, "momentum", &momentum, err));
    if (gb_bool(request, "plain") && weight_count(model) > MOST_PLAIN_WEIGHTS)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "a plain reply holds at most %" PRIu64 " weights; ask for raw arrays",
                       MOST_PLAIN_WEIGHTS);
    if (model_has_converged(model))
        return GB_OK;
    workers = workers ? workers : model->rules.workers;
    for (size_t i = 0; i < model->array_count; i++) {
        take_share(model->arrays[i].weights, updates[i], true, workers);
        if (momentum)
            take_share(model->arrays[i].momentum, momentum[i], false, workers);
    }
    count_error(model, error);
    return GB_OK;
}

static const char *convergence_reason(const merged_model *model)
{
    if (model->worse_windows >= model->rules.patience)
        return "error_rose";
    return model->rules.merge_limit && model->merges >= model->rules.merge_limit ? "merge_limit"
                                                                                 : NULL;
}

bool model_has_converged(const merged_model *model)
{
    return convergence_reason(model) != NULL;
}

void model_describe(const merged_model *model, gb_node map)
{
    gb_put_str(map, "dtype", gb_dtype_name(model->dtype));
    const gb_node sizes = gb_put_list(map, "sizes");
    for (size_t i = 0; i < model->array_count; i++)
        gb_put_u64(sizes, NULL, model->arrays[i].count);
    gb_put_u64(map, "workers", model->rules.workers);
    gb_put_u64(map, "patience", model->rules.patience);
    if (model->rules.window)
        gb_put_u64(map, "window", model->rules.window);
    if (model->rules.merge_limit)
        gb_put_u64(map, "merge_limit", model->rules.merge_limit);
}

void model_report(const merged_model *model, gb_node map)
{
    gb_put_u64(map, "merges", model->merges);
    if (model->merges)
        gb_put_f64(map, "last_error", model->error);
    if (model->rules.window && model->merges >= model->rules.window)
        gb_put_f64(map, "window_mean", model->window_mean);
    gb_put_bool(map, "converged", model_has_converged(model));
    if (model_has_converged(model))
        gb_put_str(map, "reason", convergence_reason(model));
}

void model_put_values(const merged_model *model, gb_node map)
{
    const model_array *arrays = model->arrays;
    const gb_node weights = gb_put_list(map, "weights");
    for (size_t i = 0; i < model->array_count; i++)
        gb_put_array(weights, NULL, (gb_array){model->dtype, arrays[i].count, arrays[i].weights});
    const gb_node momentum = gb_put_list(map, "momentum");
    for (size_t i = 0; i < model->array_count; i++)
        gb_put_array(momentum, NULL, (gb_array){model->dtype, arrays[i].count, arrays[i].momentum});
}

gb_msg *model_save(const merged_model *model)
{
    gb_msg *saved = gb_msg_new();
    const gb_node map = gb_root(saved);
    model_describe(model, map);
    model_report(model, map);
    model_put_values(model, map);
    gb_put_f64(map, "window_sum", model->window_sum);
    gb_put_f64(map, "best_mean", model->best_mean);
    gb_put_u64(map, "worse_windows", model->worse_windows);
    return saved;
}

gb_status model_load(gb_node saved, merged_model **model, gb_error *err)
{
    /* Finite updates can still add up to infinity, and that must not stop a start-up. */
    GB_AUTO(model_destroy) merged_model *loaded = NULL;
    GB_TRY(build(saved, false, &loaded, err));
    gb_array *momentum;
    GB_TRY(read_matching(loaded, saved, "momentum", &momentum, err));
    for (size_t i = 0; i < loaded->array_count; i++)
        take_share(loaded->arrays[i].momentum, momentum[i], false, 1);
    loaded->merges = gb_u64(saved, "merges");
    loaded->error = gb_f64(saved, "last_error");
    loaded->window_sum = gb_f64(saved, "window_sum");
    loaded->window_mean = gb_f64(saved, "window_mean");
    loaded->best_mean = gb_f64(saved, "best_mean");
    loaded->worse_windows = gb_u64(saved, "worse_windows");
    *model = GB_MOVE(loaded);
    return GB_OK;
}

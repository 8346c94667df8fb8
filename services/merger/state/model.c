#include "services/merger/state/model.h"

#include "protocol/schema.h"
#include "services/merger/state/metadata.h"

static const char *const mode_names[] = {"async", "bounded", "sync"};

/* Under the clients' default timeout, so that those at a barrier outlast a member that has died. */
static const double usual_expiry = 30;

static gb_status read_rules(gb_node request, model_rules *rules, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const char *mode = gb_opt_str(&in, "mode", mode_names[MODE_ASYNC]);
    *rules = (model_rules){0};
    while (rules->mode < MODE_SYNC && strcmp(mode, mode_names[rules->mode]) != 0)
        rules->mode++;
    rules->workers = gb_opt_u64(&in, "workers", 1, UINT32_MAX, 1);
    rules->staleness =
        rules->mode == MODE_BOUNDED ? gb_need_u64(&in, "staleness", 0, UINT32_MAX) : 0;
    rules->expiry = gb_opt_f64(&in, "expiry", usual_expiry);
    rules->window = gb_opt_u64(&in, "window", 1, INT64_MAX, 0);
    rules->patience = gb_opt_u64(&in, "patience", 1, INT64_MAX, 1);
    rules->merge_limit = gb_opt_u64(&in, "merge_limit", 1, INT64_MAX, 0);
    rules->valid_patience = gb_opt_u64(&in, "valid_patience", 1, INT64_MAX, 0);
    if (gb_has(request, "outer_momentum"))
        rules->outer_momentum = gb_need_f64(&in, "outer_momentum");
    rules->keep_best = gb_opt_bool(&in, "keep_best");
    rules->score_start = gb_opt_bool(&in, "score_start");
    GB_TRY(in.status);
    if (strcmp(mode, mode_names[rules->mode]) != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "field 'mode' must be async, bounded or sync, not '%.80s'", mode);
    if (rules->mode != MODE_BOUNDED && gb_has(request, "staleness"))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "field 'staleness' is for the mode bounded, not %s", mode);
    if (rules->expiry <= 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'expiry' must be above 0 seconds");
    if (rules->outer_momentum < 0 || rules->outer_momentum >= 1)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "field 'outer_momentum' must be at least 0 and below 1, not %g",
                       rules->outer_momentum);
    return GB_OK;
}

gb_status model_new(gb_node request, merged_model **model, gb_error *err)
{
    GB_AUTO(model_destroy) merged_model *fresh = gb_alloc(1, sizeof *fresh);
    GB_TRY(read_rules(request, &fresh->rules, err));
    GB_TRY(weights_new(request, &fresh->values, err));
    *model = GB_MOVE(fresh);
    return GB_OK;
}

void model_destroy(merged_model **modelp)
{
    if (!*modelp)
        return;
    weights_destroy(&(*modelp)->values);
    gb_msg_destroy(&(*modelp)->metrics);
    gb_msg_destroy(&(*modelp)->best_metrics);
    gb_free(&(*modelp)->best.claimant);
    gb_free(modelp);
}

/* A synchronous model also has the sum of a round. */
static size_t with_sum(const model_rules *rules, size_t bytes)
{
    return rules->mode == MODE_SYNC ? 2 * bytes : bytes;
}

size_t model_bytes(const merged_model *model)
{
    return with_sum(&model->rules, weights_bytes(model->values));
}

gb_status model_measure(gb_node request, size_t *bytes, gb_error *err)
{
    model_rules rules;
    GB_TRY(read_rules(request, &rules, err));
    GB_TRY(weights_measure(request, bytes, err));
    *bytes = with_sum(&rules, *bytes);
    return GB_OK;
}

bool model_matches(const merged_model *a, const merged_model *b)
{
    GB_AUTO_MSG *first = gb_msg_new();
    GB_AUTO_MSG *second = gb_msg_new();
    model_describe(a, gb_root(first));
    model_describe(b, gb_root(second));
    return gb_node_equal(gb_root(first), gb_root(second));
}

static void follow(error_trend *trend, double error)
{
    trend->worse = trend->count && error > trend->best ? trend->worse + 1 : 0;
    trend->best = trend->worse ? trend->best : error;
    trend->last = error;
    trend->count++;
}

void model_count_merge(merged_model *model, double error)
{
    model->error = error;
    model->merges++;
    if (!model->rules.window)
        return;
    model->window_sum += error;
    if (model->merges % model->rules.window)
        return;
    follow(&model->windows, model->window_sum / (double)model->rules.window);
    model->window_sum = 0;
}

static void keep_metrics(gb_msg **kept, gb_node metrics)
{
    gb_msg_destroy(kept);
    *kept = gb_msg_new();
    gb_put_fields(gb_root(*kept), metrics);
}

bool model_count_validation(merged_model *model, double error, gb_node metrics)
{
    const bool converged = model_convergence(model);
    const uint64_t worse = model->validations.worse;
    follow(&model->validations, error);
    const bool is_best = model->validations.worse == 0;
    if (converged) /* its reason stands */
        model->validations.worse = worse;
    keep_metrics(&model->metrics, metrics);
    return is_best;
}

const char *model_convergence(const merged_model *model)
{
    const model_rules *rules = &model->rules;
    if (model->windows.worse >= rules->patience)
        return "error_rose";
    if (rules->valid_patience && model->validations.worse >= rules->valid_patience)
        return "validation_rose";
    return rules->merge_limit && model->merges >= rules->merge_limit ? "merge_limit" : NULL;
}

void model_describe(const merged_model *model, gb_node map)
{
    const model_rules *rules = &model->rules;
    weights_describe(model->values, map);
    gb_put_str(map, "mode", mode_names[rules->mode]);
    gb_put_u64(map, "workers", rules->workers);
    gb_put_u64(map, "patience", rules->patience);
    if (rules->mode == MODE_BOUNDED)
        gb_put_u64(map, "staleness", rules->staleness);
    if (rules->mode != MODE_ASYNC)
        gb_put_f64(map, "expiry", rules->expiry);
    if (rules->window)
        gb_put_u64(map, "window", rules->window);
    if (rules->merge_limit)
        gb_put_u64(map, "merge_limit", rules->merge_limit);
    if (rules->valid_patience)
        gb_put_u64(map, "valid_patience", rules->valid_patience);
    if (rules->outer_momentum > 0)
        gb_put_f64(map, "outer_momentum", rules->outer_momentum);
    if (rules->keep_best)
        gb_put_bool(map, "keep_best", true);
    if (rules->score_start)
        gb_put_bool(map, "score_start", true);
}

static const gb_member trend_schema[] = {GB_REQUIRED(error_trend, count),
                                         GB_MEMBER(error_trend, last, "last_error", false),
                                         GB_MEMBER(error_trend, best, "best_error", false),
                                         GB_REQUIRED(error_trend, worse),
                                         {0}};

void model_report(const merged_model *model, gb_node map)
{
    gb_put_u64(map, "merges", model->merges);
    if (model->merges)
        gb_put_f64(map, "last_error", model->error);
    if (model->windows.count)
        gb_put_f64(map, "window_mean", model->windows.last);
    if (model->validations.count) {
        const gb_node validation = gb_put_map(map, "validation");
        gb_encode(validation, trend_schema, &model->validations);
        gb_put_copy(validation, "metrics", gb_root(model->metrics));
        if (model->best.copy) {
            gb_put_copy(validation, "best_metrics", gb_root(model->best_metrics));
            gb_put_u64(validation, "best_step", model->best.step);
            gb_put_bool(validation, "best_is_start", model->best.is_start);
        }
    }
    gb_put_bool(map, "converged", model_convergence(model) != NULL);
    if (model_convergence(model))
        gb_put_str(map, "reason", model_convergence(model));
}

gb_msg *model_save(const merged_model *model)
{
    gb_msg *saved = gb_msg_new();
    const gb_node map = gb_root(saved);
    model_describe(model, map);
    model_report(model, map);
    weights_put(model->values, map);
    gb_put_f64(map, "window_sum", model->window_sum);
    gb_encode(gb_put_map(map, "windows"), trend_schema, &model->windows);
    if (model->best.copy)
        gb_put_u64(map, "best_copy", model->best.copy);
    if (model->best.claimant)
        gb_put_str(map, "claimant", model->best.claimant);
    return saved;
}

static gb_status load_validation(merged_model *model, gb_node validation, gb_error *err)
{
    GB_TRY(gb_decode(validation, trend_schema, &model->validations, err));
    gb_reader in = gb_read(validation, err);
    const gb_node metrics = gb_need_map(&in, "metrics");
    const gb_node best_metrics = gb_opt_map(&in, "best_metrics");
    model->best.is_start = gb_opt_bool(&in, "best_is_start");
    if (model->best.copy)
        model->best.step = gb_need_u64(&in, "best_step", 0, UINT64_MAX);
    GB_TRY(in.status);
    GB_TRY(metadata_check(metrics, "metrics", err));
    GB_TRY(metadata_check(best_metrics, "best_metrics", err));
    keep_metrics(&model->metrics, metrics);
    keep_metrics(&model->best_metrics, best_metrics);
    return GB_OK;
}

gb_status model_load(gb_node saved, merged_model **model, gb_error *err)
{
    /* The errors need not be finite. There is no last one before the first merge. */
    static const gb_member schema[] = {GB_REQUIRED(merged_model, merges),
                                       GB_REQUIRED(merged_model, window_sum),
                                       GB_MEMBER(merged_model, error, "last_error", true),
                                       {0}};
    GB_AUTO(model_destroy) merged_model *loaded = gb_alloc(1, sizeof *loaded);
    gb_reader in = gb_read(saved, err);
    gb_need_str(&in, "mode"); /* which a new model may do without */
    const gb_node windows = gb_need_map(&in, "windows");
    const gb_node validation = gb_opt_map(&in, "validation");
    loaded->best.copy = gb_opt_u64(&in, "best_copy", 1, MODEL_COPIES, 0);
    const char *claimant = gb_opt_str(&in, "claimant", NULL);
    GB_TRY(in.status);
    loaded->best.claimant = claimant ? gb_strdup(claimant) : NULL;
    GB_TRY(gb_decode(saved, schema, loaded, err));
    GB_TRY(gb_decode(windows, trend_schema, &loaded->windows, err));
    if (validation.value)
        GB_TRY(load_validation(loaded, validation, err));
    GB_TRY(read_rules(saved, &loaded->rules, err));
    GB_TRY(weights_load(saved, &loaded->values, err));
    *model = GB_MOVE(loaded);
    return GB_OK;
}

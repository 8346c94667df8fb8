#include "services/merger/mechanisms/best.h"

#include "services/merger/mechanisms/catalog.h"

#include <inttypes.h>

enum { RUNS = 1 + MODEL_COPIES };

/* Of the objects that the job owns, not counting its model. NULL if it has been dropped. */
static catalog_entry *other_object(const merger_state *merger, const job *of, size_t index)
{
    for (size_t i = 0; i < of->owned_count; i++)
        if (of->owned[i] != of->model && index-- == 0)
            return catalog_find_id(merger, of->owned[i]);
    return NULL;
}

static merged_model *spare_model(const merger_state *merger, const job *of,
                                 const merged_model *like)
{
    const catalog_entry *spare = other_object(merger, of, 0);
    return spare && spare->model && weights_have_same_shape(spare->model->values, like->values)
               ? spare->model
               : NULL;
}

static bool has_weights(const merged_model *model)
{
    return weights_bytes(model->values) > 0;
}

static uint64_t free_copy(const merged_model *model)
{
    return model->best.copy % MODEL_COPIES + 1;
}

static bool has_claim(const merged_model *model, const char *worker)
{
    return model->best.claimant && strcmp(model->best.claimant, worker) == 0;
}

bool best_awaits_start(const merger_state *merger, const job *of)
{
    const catalog_entry *entry = catalog_find_id(merger, of->model);
    return entry && entry->model && entry->model->rules.score_start &&
           entry->model->validations.count == 0;
}

void best_release_claim(merged_model *model, const char *worker)
{
    if (has_claim(model, worker))
        gb_free(&model->best.claimant);
}

uint64_t best_claim_copy(const job *training, merged_model *model, const char *worker)
{
    if (!model->best.claimant || !schedule_is_member(&training->plan, model->best.claimant)) {
        gb_free(&model->best.claimant);
        model->best.claimant = gb_strdup(worker);
    }
    return has_claim(model, worker) ? free_copy(model) : 0;
}

static void swap_weights(weight_set **one, weight_set **other)
{
    weight_set *first = *one;
    *one = *other;
    *other = first;
}

gb_status best_consider(merger_state *merger, const job *training, merged_model *model,
                        gb_node request, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const char *worker = gb_opt_str(&in, "worker", "");
    const double error = gb_need_f64(&in, "error");
    const bool is_start = gb_opt_bool(&in, "start");
    const uint64_t step = gb_opt_u64(&in, "step", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    GB_AUTO(weights_destroy) weight_set *scored = NULL;
    merged_model *spare = spare_model(merger, training, model);
    if (has_weights(model)) {
        GB_TRY(weights_new(request, &scored, err));
        if (!spare || !weights_have_same_shape(scored, model->values))
            return gb_fail(err, GB_SHAPE_MISMATCH,
                           "job %" PRIu64 " has no spare model that fits these weights",
                           training->id);
    } else if (!has_claim(model, worker)) {
        return gb_fail(err, GB_NOT_MEMBER, "another worker has claimed the copy");
    }
    gb_free(&model->best.claimant);
    if (is_start) /* once training has begun, it can't be scored again */
        gb_outbox_require_sync(merger->out);
    if (!model_count_validation(model, error, gb_field(request, "metrics")))
        return GB_OK;
    model->best.copy = free_copy(model);
    model->best.step = step;
    model->best.is_start = is_start;
    gb_msg_destroy(&model->best_metrics);
    model->best_metrics = gb_msg_share(model->metrics);
    if (scored)
        swap_weights(&spare->values, &scored);
    return GB_OK;
}

static void keep_weights(merger_state *merger, const job *done, merged_model *model)
{
    merged_model *spare = spare_model(merger, done, model);
    if (!spare)
        return;
    if (model->best.copy)
        swap_weights(&model->values, &spare->values);
    catalog_drop(merger, other_object(merger, done, 0), NULL);
}

static void keep_tables(merger_state *merger, const job *done, uint64_t copy)
{
    const size_t tables = done->owned_count / RUNS;
    for (size_t i = 0; i < tables; i++) {
        const catalog_entry *trained = other_object(merger, done, i);
        catalog_entry *best = other_object(merger, done, copy * tables + i);
        if (trained && best) {
            GB_AUTO(gb_free) char *name = gb_strdup(trained->name);
            catalog_rename(merger, best, name);
        }
        for (size_t run = 1; run < RUNS; run++) {
            catalog_entry *loser = other_object(merger, done, run * tables + i);
            if (loser && loser != best)
                catalog_drop(merger, loser, NULL);
        }
    }
}

static void disown_dropped(const merger_state *merger, job *done)
{
    size_t kept = 0;
    for (size_t i = 0; i < done->owned_count; i++)
        if (catalog_find_id(merger, done->owned[i]))
            done->owned[kept++] = done->owned[i];
    done->owned_count = kept;
}

void best_keep(merger_state *merger, job *done)
{
    const catalog_entry *entry = catalog_find_id(merger, done->model);
    if (entry)
        weights_forget_velocity(entry->model->values);
    if (!entry || !entry->model->rules.keep_best)
        return;
    if (has_weights(entry->model))
        keep_weights(merger, done, entry->model);
    else
        keep_tables(merger, done, entry->model->best.copy);
    disown_dropped(merger, done);
}

#include "serve/health.h"

#include "common/base/clock.h"
#include "serve/live_tables.h"

typedef struct {
    served_model *model; /* or NULL */
    slot_record record;
    live_state live;
    const char *source;
    double stale_seconds;
} health;

static void clear_health(health *now)
{
    served_model_release(&now->model);
}

static health measure(model_slot *slot)
{
    health now = {0};
    now.model = model_slot_share(slot, &now.record);
    if (!now.model)
        return now;
    if (now.model->tables)
        now.live = live_tables_state(now.model->tables);
    now.source = !now.model->settings->merger ? "file" : now.live.has_copy ? "copy" : "shards";
    const int64_t now_ms = gb_now_ms();
    int64_t since_ms = now.live.has_copy ? now.live.synced_ms : now_ms;
    if (now.record.outdated_ms && (now.model->tables || !now.model->settings->merger))
        since_ms = GB_MIN(since_ms, now.record.outdated_ms);
    now.stale_seconds = (double)(now_ms - since_ms) / 1000;
    return now;
}

void health_describe(model_slot *slot, gb_node map)
{
    GB_AUTO(clear_health) health now = measure(slot);
    if (now.model) {
        gb_put_str(map, "model", now.model->settings->model);
        gb_put_str(map, "kind", now.model->kind);
        gb_put_str(map, "source", now.source);
        gb_put_u64(map, "loads", now.record.loads);
        gb_put_f64(map, "stale_seconds", now.stale_seconds);
    }
    if (now.record.problem.code != GB_OK)
        gb_put_str(map, "problem", now.record.problem.text);
}

void health_expose(model_slot *slot, gb_exposition *text)
{
    GB_AUTO(clear_health) health now = measure(slot);
    gb_expose(text, GB_COUNTER, "model_loads_total", "Versions of the model that were taken up.",
              (double)now.record.loads);
    gb_expose(text, GB_COUNTER, "model_refusals_total", "Replacements that were refused.",
              (double)now.record.refusals);
    gb_expose(text, GB_GAUGE, "model_problem",
              "Whether something keeps it from following the model.",
              now.record.problem.code != GB_OK);
    if (!now.model)
        return;
    gb_expose_family(text, GB_GAUGE, "model_info", "What is served, and from where.");
    gb_expose_sample(text, GB_LABELS("kind", now.model->kind, "source", now.source), 1);
    gb_expose(text, GB_GAUGE, "model_load_time_seconds",
              "When this version was taken up, since the Unix epoch.", (double)now.model->loaded);
    gb_expose(text, GB_GAUGE, "model_stale_seconds", "How far answers may be behind the model.",
              now.stale_seconds);
    gb_expose(text, GB_GAUGE, "model_copy_keys", "Features in the local copy of a live model.",
              (double)now.live.keys);
    gb_expose(text, GB_GAUGE, "model_copy_bytes", "Memory of that copy.", (double)now.live.bytes);
}

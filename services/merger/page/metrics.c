#include "services/merger/page/metrics.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/jobs.h"
#include "services/merger/mechanisms/memory.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/relay.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/page/overview.h"
#include "services/merger/state/curves.h"

#include <inttypes.h>

typedef struct {
    char text[24];
} decimal;

static decimal decimal_of(uint64_t value)
{
    decimal number;
    snprintf(number.text, sizeof number.text, "%" PRIu64, value);
    return number;
}

static void expose_job(const job *each, uint64_t value, gb_exposition *text)
{
    const decimal id = decimal_of(each->id);
    /* Prometheus has its own use for a label called `job`. */
    gb_expose_sample(
        text, GB_LABELS("job_id", id.text, "kind", each->kind, "state", job_state_name(each)),
        (double)value);
}

static void expose_object(const catalog_entry *entry, uint64_t value, gb_exposition *text)
{
    gb_expose_sample(text, GB_LABELS("name", entry->name, "kind", catalog_kind_of(entry)),
                     (double)value);
}

typedef struct {
    const char *name;
    decimal job; /* empty without one */
} model_labels;

/* A job's model goes by the name that the user gave the job. */
static model_labels labels_of(const overview *shown, const catalog_entry *entry)
{
    for (size_t i = 0; i < shown->job_count; i++)
        if (shown->jobs[i]->model == entry->id)
            return (model_labels){shown->jobs[i]->name, decimal_of(shown->jobs[i]->id)};
    return (model_labels){entry->name};
}

/* The latest of the series from one source or, without one, the number of merges. */
static void expose_models(const merger_state *merger, const overview *shown, const char *source,
                          gb_exposition *text)
{
    const char *metric = source && strcmp(source, "error") != 0 ? "metric" : NULL;
    for (size_t i = merger->curves.count; i-- > 0;) {
        const curve *model = merger->curves.items[i];
        const catalog_entry *entry = catalog_find_id(merger, model->object);
        if (!entry) /* it was dropped, and its name may be another's by now */
            continue;
        const model_labels labels = labels_of(shown, entry);
        if (!source)
            gb_expose_sample(text, GB_LABELS("name", labels.name, "job_id", labels.job.text),
                             (double)model->merges);
        for (size_t k = 0; source && k < model->series.count; k++) {
            const series *line = model->series.items[k];
            if (strcmp(line->source, source) == 0)
                gb_expose_sample(
                    text,
                    GB_LABELS("name", labels.name, "job_id", labels.job.text, metric, line->name),
                    line->last);
        }
    }
}

typedef enum { COPY_PRIMARY, COPY_IN_SYNC, COPY_LAG } copy_figure;

static void expose_copies(const merger_state *merger, copy_figure figure, gb_exposition *text,
                          int64_t now_ms)
{
    for (uint32_t shard = 0; shard < merger->shard_count; shard++) {
        const shard_copies *copies = merger->shards[shard].copies;
        const decimal id = decimal_of(shard);
        for (size_t i = 0; copies && i < GB_COUNT(copies->seen); i++) {
            const copy_sighting *copy = &copies->seen[i];
            const double values[] = {copies_is_primary(copies, copy),
                                     gb_group_member(&copies->record, copy->standing.id) != NULL,
                                     (double)copy->lag};
            if (copies_is_present(copy, now_ms))
                gb_expose_sample(text, GB_LABELS("shard", id.text, "endpoint", copy->endpoint.text),
                                 values[figure]);
        }
    }
}

static void expose_replication(const merger_state *merger, gb_exposition *text, int64_t now_ms)
{
    gb_expose(text, GB_GAUGE, "replicas", "How many copies each shard should have in sync.",
              (double)shards_replicas(merger));
    gb_expose_family(text, GB_GAUGE, "shard_copy_primary", "Whether a copy of a shard leads.");
    expose_copies(merger, COPY_PRIMARY, text, now_ms);
    gb_expose_family(text, GB_GAUGE, "shard_copy_in_sync", "Whether it could take over.");
    expose_copies(merger, COPY_IN_SYNC, text, now_ms);
    gb_expose_family(text, GB_GAUGE, "shard_copy_lag_records", "How many records it lacks.");
    expose_copies(merger, COPY_LAG, text, now_ms);
}

static void expose_move(const merger_state *merger, gb_exposition *text, int64_t now_ms)
{
    const cluster_move *move = &merger->move;
    uint32_t spares = 0;
    for (uint32_t shard = merger->shard_count; shard < GB_MAX_SHARDS; shard++)
        spares += shards_is_spare(merger, shard, now_ms);
    gb_expose(text, GB_GAUGE, "spare_shards", "Shards beyond the cluster's number.", spares);
    gb_expose(text, GB_COUNTER, "reshards_total", "Changes of the number of shards.",
              (double)move->switches);
    const bool moving = move->phase != MOVE_NONE;
    uint64_t moved, total;
    move_measure(merger, &moved, &total);
    gb_expose(text, GB_GAUGE, "move_target_shards", "The number that a move goes to, or 0.",
              moving ? move->to : 0);
    gb_expose(text, GB_GAUGE, "move_sent_bytes", "What that move has sent.",
              moving ? (double)moved : 0);
    gb_expose(text, GB_GAUGE, "move_planned_bytes", "About what it will have sent in all.",
              moving ? (double)total : 0);
}

void metrics_expose(void *state, gb_exposition *text, int64_t now_ms)
{
    const merger_state *merger = state;
    gb_expose(text, GB_GAUGE, "merger_memory_bytes", "The memory that --max-memory applies to.",
              (double)memory_used(merger));
    gb_expose(text, GB_GAUGE, "merger_max_memory_bytes", "That limit.",
              (double)memory_limit(merger));
    if (!gb_outbox_is_live(merger->out)) /* to a follower, every shard would look away */
        return;
    overview shown;
    overview_select(merger, &shown);
    gb_expose_family(text, GB_GAUGE, "shard_up", "Whether a shard is there with its data.");
    for (uint32_t shard = 0; shard < merger->shard_count; shard++) {
        const decimal id = decimal_of(shard);
        gb_error problem;
        gb_expose_sample(text, GB_LABELS("shard", id.text),
                         shards_check_present(merger, shard, now_ms, &problem) == GB_OK);
    }
    expose_replication(merger, text, now_ms);
    expose_move(merger, text, now_ms);
    gb_expose(text, GB_GAUGE, "workers", "Workers that are alive.", (double)merger->workers.count);
    gb_expose(text, GB_GAUGE, "pending_relays", "Requests that wait for shards.",
              (double)relays_count(merger));

    gb_expose(text, GB_GAUGE, "running_jobs", "Jobs that have not ended.",
              (double)jobs_running(merger));
    gb_expose_family(text, GB_GAUGE, "job_tasks", "The tasks of a job.");
    for (size_t i = 0; i < shown.job_count; i++)
        expose_job(shown.jobs[i], shown.jobs[i]->plan.tasks, text);
    gb_expose_family(text, GB_GAUGE, "job_tasks_done", "Those that are done.");
    for (size_t i = 0; i < shown.job_count; i++)
        expose_job(shown.jobs[i], schedule_done(&shown.jobs[i]->plan), text);

    gb_expose(text, GB_GAUGE, "objects", "Objects in the catalog.", (double)merger->catalog.count);
    const sized_object *end = shown.objects + shown.object_count;
    gb_expose_family(text, GB_GAUGE, "object_bytes", "An object's memory on all shards.");
    for (const sized_object *each = shown.objects; each < end; each++)
        if (each->entry->layout)
            expose_object(each->entry, each->total.bytes, text);
    gb_expose_family(text, GB_GAUGE, "object_keys", "The keys of a table or a sparse matrix.");
    for (const sized_object *each = shown.objects; each < end; each++)
        if (each->entry->layout && each->entry->layout->shape.sparse)
            expose_object(each->entry, each->total.keys, text);

    gb_expose_family(text, GB_COUNTER, "model_merges_total", "Merges into a model.");
    expose_models(merger, &shown, NULL, text);
    gb_expose_family(text, GB_GAUGE, "model_error", "The error of its last merge.");
    expose_models(merger, &shown, "error", text);
    gb_expose_family(text, GB_GAUGE, "model_metric", "A metric that came with its merges.");
    expose_models(merger, &shown, "metrics", text);
    gb_expose_family(text, GB_GAUGE, "model_validation", "A metric on its validation data.");
    expose_models(merger, &shown, "validation", text);
}

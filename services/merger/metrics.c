/* The merger's own metrics. Their labels are as few as the overview's lists are short. */
#include "services/merger/overview.h"
#include "services/merger/room.h"

#include <inttypes.h>

typedef struct {
    char text[24];
} decimal;

static decimal decimal_of(gb_node map, const char *key)
{
    decimal number;
    snprintf(number.text, sizeof number.text, "%" PRIu64, gb_u64(map, key));
    return number;
}

static void expose_shards(gb_node shards, gb_exposition *text)
{
    gb_expose_family(text, GB_GAUGE, "shard_up", "Whether a shard is there with its data.");
    for (size_t i = 0; i < gb_length(shards); i++) {
        const decimal id = decimal_of(gb_item(shards, i), "shard");
        gb_expose_sample(text, GB_LABELS("shard", id.text),
                         strcmp(gb_str(gb_item(shards, i), "state"), "up") == 0);
    }
}

static void expose_jobs(gb_node jobs, const char *field, gb_exposition *text)
{
    for (size_t i = 0; i < gb_length(jobs); i++) {
        const gb_node job = gb_item(jobs, i);
        const decimal id = decimal_of(job, "job");
        /* Prometheus has its own use for a label called `job`. */
        gb_expose_sample(text,
                         GB_LABELS("job_id", id.text, "kind", gb_str(job, "kind"), "state",
                                   gb_str(job, "state")),
                         gb_f64(job, field));
    }
}

static void expose_objects(gb_node objects, const char *field, gb_exposition *text)
{
    for (size_t i = 0; i < gb_length(objects); i++) {
        const gb_node object = gb_item(objects, i);
        if (gb_has(object, field))
            gb_expose_sample(
                text, GB_LABELS("name", gb_str(object, "name"), "kind", gb_str(object, "kind")),
                gb_f64(object, field));
    }
}

typedef struct {
    const char *name;
    decimal job; /* empty without one */
} model_labels;

/* A job's model goes by the name that the user gave the job. */
static model_labels labels_of(gb_node overview, gb_node curve)
{
    const gb_node jobs = gb_field(overview, "jobs");
    for (size_t i = 0; i < gb_length(jobs); i++)
        if (gb_u64(gb_item(jobs, i), "model") == gb_u64(curve, "object"))
            return (model_labels){gb_str(gb_item(jobs, i), "name"),
                                  decimal_of(gb_item(jobs, i), "job")};
    return (model_labels){gb_str(curve, "name")};
}

static void expose_series(gb_node all, const model_labels *model, const char *source,
                          gb_exposition *text)
{
    const char *metric = strcmp(source, "error") == 0 ? NULL : "metric";
    for (size_t i = 0; i < gb_length(all); i++) {
        const gb_node series = gb_item(all, i);
        if (strcmp(gb_str(series, "source"), source) == 0)
            gb_expose_sample(text,
                             GB_LABELS("name", model->name, "job_id", model->job.text, metric,
                                       gb_str(series, "name")),
                             gb_f64(series, "last"));
    }
}

/* The latest of the series from one source or, without one, the number of merges. */
static void expose_models(gb_node overview, const char *source, gb_exposition *text)
{
    const gb_node curves = gb_field(overview, "curves");
    for (size_t i = 0; i < gb_length(curves); i++) {
        const gb_node curve = gb_item(curves, i);
        /* It still has a curve, but its name may be another's by now. */
        if (gb_bool(curve, "dropped"))
            continue;
        const model_labels model = labels_of(overview, curve);
        if (source)
            expose_series(gb_field(curve, "series"), &model, source, text);
        else
            gb_expose_sample(text, GB_LABELS("name", model.name, "job_id", model.job.text),
                             gb_f64(curve, "merges"));
    }
}

void overview_expose(void *state, gb_exposition *text, int64_t now_ms)
{
    GB_AUTO_MSG *overview = gb_msg_new();
    const gb_node map = gb_root(overview);
    overview_write(state, map, now_ms);
    room_report(state, map);
    const gb_node counts = gb_field(map, "counts"), jobs = gb_field(map, "jobs"),
                  objects = gb_field(map, "objects");
    expose_shards(gb_field(map, "shards"), text);
    gb_expose(text, GB_GAUGE, "workers", "Workers that are alive.", gb_f64(counts, "workers"));
    gb_expose(text, GB_GAUGE, "pending_relays", "Requests that wait for shards.",
              gb_f64(counts, "relays"));

    gb_expose(text, GB_GAUGE, "running_jobs", "Jobs that have not ended.",
              gb_f64(counts, "running_jobs"));
    gb_expose_family(text, GB_GAUGE, "job_tasks", "The tasks of a job.");
    expose_jobs(jobs, "tasks", text);
    gb_expose_family(text, GB_GAUGE, "job_tasks_done", "Those that are done.");
    expose_jobs(jobs, "tasks_done", text);

    gb_expose(text, GB_GAUGE, "merger_memory_bytes", "The memory that --max-memory applies to.",
              gb_f64(map, "memory_bytes"));
    gb_expose(text, GB_GAUGE, "merger_max_memory_bytes", "That limit.",
              gb_f64(map, "max_memory_bytes"));
    gb_expose(text, GB_GAUGE, "objects", "Objects in the catalog.", gb_f64(counts, "objects"));
    gb_expose_family(text, GB_GAUGE, "object_bytes", "An object's memory on all shards.");
    expose_objects(objects, "bytes", text);
    gb_expose_family(text, GB_GAUGE, "object_keys", "The keys of a table or a sparse matrix.");
    expose_objects(objects, "keys", text);

    gb_expose_family(text, GB_COUNTER, "model_merges_total", "Merges into a model.");
    expose_models(map, NULL, text);
    gb_expose_family(text, GB_GAUGE, "model_error", "The error of its last merge.");
    expose_models(map, "error", text);
    gb_expose_family(text, GB_GAUGE, "model_metric", "A metric that came with its merges.");
    expose_models(map, "metrics", text);
    gb_expose_family(text, GB_GAUGE, "model_validation", "A metric on its validation data.");
    expose_models(map, "validation", text);
}

/* The merger's own metrics. Their labels are as few as the overview's lists are short. */
#include "services/merger/overview.h"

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

/* A model that was dropped still has a curve, but its name may be another's by now. */
static void expose_merges(gb_node curves, gb_exposition *text)
{
    for (size_t i = 0; i < gb_length(curves); i++) {
        const gb_node curve = gb_item(curves, i);
        if (!gb_bool(curve, "dropped"))
            gb_expose_sample(text, GB_LABELS("name", gb_str(curve, "name")),
                             gb_f64(curve, "merges"));
    }
}

static void expose_series(gb_node curves, const char *source, gb_exposition *text)
{
    const char *label = strcmp(source, "error") == 0 ? NULL : "metric";
    for (size_t i = 0; i < gb_length(curves); i++) {
        const gb_node curve = gb_item(curves, i), all = gb_field(curve, "series");
        for (size_t k = 0; !gb_bool(curve, "dropped") && k < gb_length(all); k++) {
            const gb_node series = gb_item(all, k);
            if (strcmp(gb_str(series, "source"), source) == 0)
                gb_expose_sample(
                    text, GB_LABELS("name", gb_str(curve, "name"), label, gb_str(series, "name")),
                    gb_f64(series, "last"));
        }
    }
}

void overview_expose(void *state, gb_exposition *text, int64_t now_ms)
{
    GB_AUTO_MSG *overview = gb_msg_new();
    const gb_node map = gb_root(overview);
    overview_write(state, map, now_ms);
    const gb_node counts = gb_field(map, "counts"), jobs = gb_field(map, "jobs"),
                  objects = gb_field(map, "objects"), curves = gb_field(map, "curves");
    expose_shards(gb_field(map, "shards"), text);
    gb_expose(text, GB_GAUGE, "workers", "Workers that are alive.", gb_f64(counts, "workers"));
    gb_expose(text, GB_GAUGE, "pending_relays", "Requests that wait for shards.",
              gb_f64(counts, "relays"));

    gb_expose(text, GB_GAUGE, "running_jobs", "Jobs that have not ended.",
              gb_f64(counts, "running_jobs"));
    gb_expose_family(text, GB_GAUGE, "job_tasks", "The tasks of a job.");
    expose_jobs(jobs, "tasks", text);
    gb_expose_family(text, GB_GAUGE, "job_tasks_done", "Those that are done.");
    expose_jobs(jobs, "done", text);

    gb_expose(text, GB_GAUGE, "objects", "Objects in the catalog.", gb_f64(counts, "objects"));
    gb_expose_family(text, GB_GAUGE, "object_bytes", "An object's memory on all shards.");
    expose_objects(objects, "bytes", text);
    gb_expose_family(text, GB_GAUGE, "object_keys", "The keys of a table or a sparse matrix.");
    expose_objects(objects, "keys", text);

    gb_expose_family(text, GB_COUNTER, "model_merges_total", "Merges into a model.");
    expose_merges(curves, text);
    gb_expose_family(text, GB_GAUGE, "model_error", "The error of its last merge.");
    expose_series(curves, "error", text);
    gb_expose_family(text, GB_GAUGE, "model_metric", "A metric that came with its merges.");
    expose_series(curves, "metrics", text);
    gb_expose_family(text, GB_GAUGE, "model_validation", "A metric on its validation data.");
    expose_series(curves, "validation", text);
}

#include "services/merger/overview.h"

#include "services/merger/catalog.h"
#include "services/merger/curves.h"
#include "services/merger/jobs.h"
#include "services/merger/loads.h"
#include "services/merger/shards.h"
#include "services/merger/workers.h"

#include <stdlib.h>

enum { MOST_LISTED = 100, MOST_ENDED_JOBS = 10 };

static const unsigned char markup[] = {
#include "page.html.inc"
    0};
static const unsigned char style[] = {
#include "page.css.inc"
    0};
static const unsigned char script[] = {
#include "page.js.inc"
    0};

const gb_page overview_page = {(const char *)markup, (const char *)style, (const char *)script};

gb_status overview_check_ready(void *state, int64_t now_ms, gb_error *err)
{
    const merger_state *merger = state;
    for (uint32_t shard = 0; shard < merger->shard_count; shard++)
        GB_TRY(shards_check_present(merger, shard, now_ms, err));
    return GB_OK;
}

#define FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static gb_node append_fields(gb_node list, gb_node source, const char *const *keys)
{
    const gb_node item = gb_put_map(list, NULL);
    for (; *keys; keys++)
        gb_put_copy(item, *keys, gb_field(source, *keys));
    return item;
}

static void write_shards(merger_state *merger, gb_node list, int64_t now_ms)
{
    GB_AUTO_MSG *scratch = gb_msg_new();
    gb_error ignored;
    op_shards(merger, &(gb_call){.reply = gb_root(scratch), .now_ms = now_ms}, &ignored);
    const gb_node shards = gb_field(gb_root(scratch), "shards");
    for (uint32_t shard = 0; shard < merger->shard_count; shard++) {
        const gb_node item = append_fields(list, gb_item(shards, shard),
                                           FIELDS("shard", "state", "endpoint", "problem"));
        const slice_size *slices;
        uint64_t bytes = 0, keys = 0;
        for (size_t i = loads_slices(merger, shard, &slices); i-- > 0;) {
            bytes += slices[i].bytes;
            keys += slices[i].keys;
        }
        gb_put_u64(item, "bytes", bytes);
        gb_put_u64(item, "keys", keys);
        loads_report_shard(merger, shard, item, now_ms);
    }
}

static void write_workers(const merger_state *merger, gb_node list, int64_t now_ms)
{
    GB_AUTO_MSG *scratch = gb_msg_new();
    const gb_node workers = gb_put_list(gb_root(scratch), "workers");
    workers_report(merger, workers);
    for (size_t i = 0; i < GB_MIN(gb_length(workers), MOST_LISTED); i++) {
        const gb_node item = append_fields(list, gb_item(workers, i), FIELDS("worker", "job"));
        loads_report_worker(merger, gb_str(item, "worker"), item, now_ms);
    }
}

/* Newest first. Returns how many run. */
static size_t write_jobs(const merger_state *merger, gb_node list)
{
    GB_AUTO_MSG *scratch = gb_msg_new();
    const gb_node jobs = gb_put_list(gb_root(scratch), "jobs");
    jobs_report(merger, jobs);
    size_t running = 0, ended = 0;
    for (size_t i = gb_length(jobs); i-- > 0;) {
        const gb_node each = gb_item(jobs, i);
        const bool runs = strcmp(gb_str(each, "state"), "running") == 0;
        if (runs ? ++running > MOST_LISTED : ++ended > MOST_ENDED_JOBS)
            continue;
        const gb_node item = append_fields(list, each,
                                           FIELDS("job", "kind", "state", "reason", "tasks",
                                                  "tasks_done", "active_workers", "model"));
        gb_put_str(item, "name", gb_str(gb_field(each, "settings"), "name"));
    }
    return running;
}

typedef struct {
    slice_size total; /* first, for gb_compare_id */
    const catalog_entry *entry;
} sized_object;

static int largest_first(const void *a, const void *b)
{
    const slice_size *x = a, *y = b;
    return x->bytes == y->bytes ? gb_compare_id(a, b) : x->bytes > y->bytes ? -1 : 1;
}

static void add_up_slices(const merger_state *merger, sized_object *objects, size_t count)
{
    qsort(objects, count, sizeof *objects, gb_compare_id);
    for (uint32_t shard = 0; shard < merger->shard_count; shard++) {
        const slice_size *slices;
        for (size_t i = loads_slices(merger, shard, &slices); i-- > 0;) {
            slice_size *total = bsearch(&slices[i], objects, count, sizeof *objects, gb_compare_id);
            if (total) {
                total->bytes += slices[i].bytes;
                total->keys += slices[i].keys;
            }
        }
    }
}

static void write_objects(const merger_state *merger, gb_node list)
{
    const size_t count = merger->catalog.count;
    GB_AUTO(gb_free) sized_object *objects = gb_alloc(count + 1, sizeof *objects);
    for (size_t i = 0; i < count; i++) {
        const catalog_entry *entry = merger->catalog.items[i];
        objects[i] = (sized_object){{entry->id}, entry};
    }
    add_up_slices(merger, objects, count);
    qsort(objects, count, sizeof *objects, largest_first);
    for (size_t i = 0; i < GB_MIN(count, MOST_LISTED); i++) {
        GB_AUTO_MSG *scratch = gb_msg_new();
        const gb_node described = gb_root(scratch);
        catalog_describe(objects[i].entry, described);
        const gb_node item = append_fields(list, described,
                                           FIELDS("name", "kind", "rows", "cols", "dtype", "sparse",
                                                  "dim", "optimizer", "merges"));
        if (!objects[i].entry->model)
            gb_put_u64(item, "bytes", objects[i].total.bytes);
        if (gb_bool(described, "sparse") || strcmp(gb_str(described, "kind"), "table") == 0)
            gb_put_u64(item, "keys", objects[i].total.keys);
    }
}

void overview_write(void *state, gb_node map, int64_t now_ms)
{
    merger_state *merger = state;
    gb_error obstacle;
    gb_put_str(map, "release", GB_VERSION);
    if (overview_check_ready(merger, now_ms, &obstacle) != GB_OK)
        gb_put_str(map, "problem", obstacle.text);
    write_shards(merger, gb_put_list(map, "shards"), now_ms);
    write_workers(merger, gb_put_list(map, "workers"), now_ms);
    const size_t running = write_jobs(merger, gb_put_list(map, "jobs"));
    write_objects(merger, gb_put_list(map, "objects"));
    curves_report(merger, gb_put_list(map, "curves"));
    const gb_node counts = gb_put_map(map, "counts");
    gb_put_u64(counts, "workers", merger->workers.count);
    gb_put_u64(counts, "running_jobs", running);
    gb_put_u64(counts, "objects", merger->catalog.count);
    gb_put_u64(counts, "relays", relays_count(merger));
}

#include "services/merger/page/overview.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/jobs.h"
#include "services/merger/mechanisms/move_watch.h"
#include "services/merger/mechanisms/relay.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/ops/status.h"
#include "services/merger/state/curves.h"

#include <stdlib.h>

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

static int largest_first(const void *a, const void *b)
{
    const slice_size *x = a, *y = b;
    return x->bytes == y->bytes ? gb_compare_id(a, b) : x->bytes > y->bytes ? -1 : 1;
}

static void add_up_slices(const merger_state *merger, sized_object *objects, size_t count)
{
    qsort(objects, count, sizeof *objects, gb_compare_id);
    for (uint32_t shard = 0; shard < merger->shard_count; shard++) {
        const slice_size *slices = merger->shards[shard].slices;
        for (size_t i = 0; i < merger->shards[shard].slice_count; i++) {
            slice_size *total = bsearch(&slices[i], objects, count, sizeof *objects, gb_compare_id);
            if (total) {
                total->bytes += slices[i].bytes;
                total->keys += slices[i].keys;
            }
        }
    }
}

void overview_select(const merger_state *merger, overview *shown)
{
    shown->job_count = 0;
    for (size_t i = merger->jobs.count, running = 0, ended = 0; i-- > 0;) {
        const job *each = merger->jobs.items[i];
        if (each->state == JOB_RUNNING ? ++running <= MOST_LISTED : ++ended <= MOST_ENDED_JOBS)
            shown->jobs[shown->job_count++] = each;
    }
    const size_t count = merger->catalog.count;
    GB_AUTO(gb_free) sized_object *objects = gb_alloc(count + 1, sizeof *objects);
    for (size_t i = 0; i < count; i++) {
        const catalog_entry *entry = merger->catalog.items[i];
        objects[i] = (sized_object){{entry->id}, entry};
    }
    add_up_slices(merger, objects, count);
    qsort(objects, count, sizeof *objects, largest_first);
    shown->object_count = GB_MIN(count, MOST_LISTED);
    memcpy(shown->objects, objects, shown->object_count * sizeof *objects);
}

static void write_shard(const merger_state *merger, uint32_t shard, gb_node map, int64_t now_ms)
{
    const shard_record *record = &merger->shards[shard];
    shards_report_one(merger, shard, map, now_ms);
    uint64_t bytes = 0, keys = 0;
    for (size_t i = 0; i < record->slice_count; i++) {
        bytes += record->slices[i].bytes;
        keys += record->slices[i].keys;
    }
    gb_put_u64(map, "bytes", bytes);
    gb_put_u64(map, "keys", keys);
    load_report(&record->load, map, now_ms);
}

static void write_job(const job *each, gb_node map)
{
    gb_put_u64(map, "job", each->id);
    gb_put_str(map, "name", each->name);
    gb_put_str(map, "kind", each->kind);
    gb_put_str(map, "state", job_state_name(each));
    if (each->reason)
        gb_put_str(map, "reason", each->reason);
    gb_put_u64(map, "tasks", each->plan.tasks);
    gb_put_u64(map, "tasks_done", schedule_done(&each->plan));
    gb_put_u64(map, "active_workers", schedule_members(&each->plan));
    gb_put_u64(map, "model", each->model);
}

static void write_object(const sized_object *object, gb_node map)
{
    const catalog_entry *entry = object->entry;
    gb_put_str(map, "name", entry->name);
    gb_put_str(map, "kind", catalog_kind_of(entry));
    if (entry->model) {
        gb_put_str(map, "dtype", gb_dtype_name(weights_dtype(entry->model->values)));
        gb_put_u64(map, "merges", entry->model->merges);
        return;
    }
    if (entry->table) {
        gb_put_u64(map, "dim", entry->table->dim);
        gb_put_str(map, "optimizer", gb_optimizer_name(&entry->table->optimizer));
    } else {
        gb_shape_write(&entry->layout->shape, map);
    }
    gb_put_u64(map, "bytes", object->total.bytes);
    if (entry->layout->shape.sparse)
        gb_put_u64(map, "keys", object->total.keys);
}

static void write_curve(const merger_state *merger, const curve *model, gb_node map)
{
    const catalog_entry *entry = catalog_find_id(merger, model->object);
    gb_put_u64(map, "object", model->object);
    gb_put_str(map, "name", entry ? entry->name : model->name);
    gb_put_bool(map, "dropped", !entry);
    gb_put_bool(map, "stream", entry && entry->table);
    gb_put_u64(map, "merges", model->merges);
    const gb_node all = gb_put_list(map, "series");
    for (size_t i = 0; i < model->series.count; i++)
        series_put(model->series.items[i], gb_put_map(all, NULL));
}

void overview_write(void *state, gb_node map, int64_t now_ms)
{
    merger_state *merger = state;
    overview shown;
    overview_select(merger, &shown);
    gb_error obstacle;
    gb_put_str(map, "release", GB_VERSION);
    if (overview_check_ready(merger, now_ms, &obstacle) != GB_OK)
        gb_put_str(map, "problem", obstacle.text);
    const gb_node shards = gb_put_list(map, "shards");
    for (uint32_t shard = 0; shard < merger->shard_count; shard++)
        write_shard(merger, shard, gb_put_map(shards, NULL), now_ms);
    const gb_node spares = gb_put_list(map, "spares");
    for (uint32_t shard = merger->shard_count; shard < GB_MAX_SHARDS; shard++)
        if (shards_is_spare(merger, shard, now_ms))
            write_shard(merger, shard, gb_put_map(spares, NULL), now_ms);
    move_report_with_problem(merger, map, now_ms);
    const gb_node workers = gb_put_list(map, "workers");
    for (size_t i = 0; i < GB_MIN(merger->workers.count, MOST_LISTED); i++) {
        const worker_record *worker = merger->workers.items[i];
        const gb_node item = gb_put_map(workers, NULL);
        status_put_worker(merger, worker, item);
        load_report(&worker->load, item, now_ms);
    }
    const gb_node jobs = gb_put_list(map, "jobs");
    for (size_t i = 0; i < shown.job_count; i++)
        write_job(shown.jobs[i], gb_put_map(jobs, NULL));
    const gb_node objects = gb_put_list(map, "objects");
    for (size_t i = 0; i < shown.object_count; i++)
        write_object(&shown.objects[i], gb_put_map(objects, NULL));
    const gb_node curves = gb_put_list(map, "curves");
    for (size_t i = merger->curves.count; i-- > 0;)
        write_curve(merger, merger->curves.items[i], gb_put_map(curves, NULL));
    const gb_node counts = gb_put_map(map, "counts");
    gb_put_u64(counts, "workers", merger->workers.count);
    gb_put_u64(counts, "running_jobs", jobs_running(merger));
    gb_put_u64(counts, "objects", merger->catalog.count);
    gb_put_u64(counts, "relays", relays_count(merger));
}

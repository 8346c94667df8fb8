#include "services/merger/loads.h"

#include <math.h>
#include <stdlib.h>

enum { FRESH_MS = 5000 };

static const char *const figures[] = {"cores", "resident_bytes", "messages_per_second",
                                      "bytes_per_second"};

struct process_load {
    char *name; /* of a worker */
    int64_t heard_ms;
    double figures[GB_COUNT(figures)]; /* NaN where none was given */
    slice_size *slices;
    size_t slice_count;
};

static void destroy_load(void *item)
{
    process_load *known = item;
    if (known) {
        free(known->name);
        free(known->slices);
    }
    free(known);
}

static void take_figures(process_load *known, gb_node load, int64_t now_ms)
{
    known->heard_ms = now_ms;
    for (size_t i = 0; i < GB_COUNT(figures); i++)
        known->figures[i] = gb_has(load, figures[i]) ? gb_f64(load, figures[i]) : NAN;
}

static void take_slices(process_load *known, gb_node given)
{
    gb_array numbers;
    gb_error ignored;
    if (!given.value || gb_node_array(given, GB_UINT64, &numbers, &ignored) != GB_OK)
        return;
    known->slice_count = GB_MIN(numbers.count / 3, GB_MAX_OBJECTS);
    known->slices = gb_resize(known->slices, known->slice_count + 1, sizeof(slice_size));
    if (known->slice_count)
        memcpy(known->slices, numbers.data, known->slice_count * sizeof(slice_size));
}

/* Asks for the next one too. */
static gb_node load_in(const merger_state *merger, gb_call *call)
{
    if (!merger->watched)
        return (gb_node){0};
    gb_put_bool(call->reply, "watched", true);
    return gb_field(call->request, "load");
}

void loads_hear_shard(merger_state *merger, uint32_t shard, gb_call *call)
{
    const gb_node load = load_in(merger, call);
    if (!load.value)
        return;
    process_load **known = &merger->shard_loads[shard];
    if (!*known)
        *known = gb_alloc(1, sizeof **known);
    take_figures(*known, load, call->now_ms);
    take_slices(*known, gb_field(load, "slices"));
}

static process_load *add_worker(gb_list *loads, const char *name, int64_t now_ms)
{
    for (size_t i = loads->count; i-- > 0;)
        if (now_ms - ((process_load *)loads->items[i])->heard_ms > FRESH_MS)
            destroy_load(gb_list_remove_at(loads, i));
    process_load *fresh = gb_alloc(1, sizeof *fresh);
    fresh->name = gb_strdup(name);
    gb_list_insert_sorted(loads, name, gb_compare_name, fresh);
    return fresh;
}

void loads_hear_worker(merger_state *merger, const char *name, gb_call *call)
{
    const gb_node load = load_in(merger, call);
    if (!load.value)
        return;
    process_load *known = gb_list_find(&merger->worker_loads, name, gb_compare_name);
    take_figures(known ? known : add_worker(&merger->worker_loads, name, call->now_ms), load,
                 call->now_ms);
}

static void report(const process_load *known, gb_node map, int64_t now_ms)
{
    if (!known || now_ms - known->heard_ms > FRESH_MS)
        return;
    const gb_node load = gb_put_map(map, "load");
    for (size_t i = 0; i < GB_COUNT(figures); i++)
        if (isfinite(known->figures[i]))
            gb_put_f64(load, figures[i], known->figures[i]);
}

void loads_report_shard(const merger_state *merger, uint32_t shard, gb_node map, int64_t now_ms)
{
    report(merger->shard_loads[shard], map, now_ms);
}

void loads_report_worker(const merger_state *merger, const char *name, gb_node map, int64_t now_ms)
{
    report(gb_list_find(&merger->worker_loads, name, gb_compare_name), map, now_ms);
}

size_t loads_slices(const merger_state *merger, uint32_t shard, const slice_size **slices)
{
    const process_load *known = merger->shard_loads[shard];
    *slices = known ? known->slices : NULL;
    return known ? known->slice_count : 0;
}

void loads_release(merger_state *merger)
{
    for (uint32_t shard = 0; shard < merger->shard_count; shard++)
        destroy_load(GB_MOVE(merger->shard_loads[shard]));
    gb_list_clear(&merger->worker_loads, destroy_load);
}

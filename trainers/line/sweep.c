#include "trainers/line/sweep.h"

#include "trainers/line/blocks.h"

#include <math.h>

static gb_visits bucket_between(const gb_graph *graph, uint32_t source_part, uint32_t target_part)
{
    const uint64_t *start = graph->bucket_starts + (size_t)source_part * graph->parts + target_part;
    return (gb_visits){start[0], start[1] - start[0]};
}

static double directions(const gb_sweep *sweep)
{
    return sweep->directed ? 1 : 2;
}

void gb_sweep_plan(gb_sweep *sweep)
{
    const gb_graph *graph = sweep->graph;
    const uint32_t parts = graph->parts, blocks = gb_bucket_count(parts);
    const double mean = directions(sweep) * (double)graph->length / blocks;
    sweep->sweeps = (uint64_t)fmax(round(sweep->visits / blocks / (double)sweep->round), 1);
    sweep->entries = gb_alloc(2 * (size_t)blocks, sizeof *sweep->entries);
    for (uint32_t block = 0; block < blocks; block++) {
        const uint32_t source = block % parts, target = (source + block / parts) % parts;
        const uint64_t size = bucket_between(graph, source, target).length +
                              (sweep->directed ? 0 : bucket_between(graph, target, source).length);
        const uint32_t slices = size ? (uint32_t)fmax(round((double)size / mean), 1) : 0;
        for (uint32_t slice = 0; slice < slices; slice++)
            sweep->entries[sweep->count++] = (gb_sweep_entry){source, target, slice, slices};
    }
}

void gb_sweep_release(gb_sweep *sweep)
{
    gb_free(&sweep->entries);
}

/* A bucket's visits are in proportion to its length, and each task goes on where the last ended. */
static gb_visits visits_of(const gb_sweep *sweep, gb_visits bucket, uint64_t step, uint64_t steps)
{
    const gb_wide all = (gb_wide)ceil(sweep->visits / directions(sweep) * (double)bucket.length /
                                      (double)sweep->graph->length);
    bucket.first = (uint64_t)(all * step / steps);
    bucket.count = (uint64_t)(all * (step + 1) / steps) - bucket.first;
    return bucket;
}

gb_block_task gb_sweep_task(const gb_sweep *sweep, uint64_t task)
{
    const gb_sweep_entry entry = sweep->entries[task % sweep->count];
    const uint32_t source = entry.source_part, target = entry.target_part;
    const uint64_t step = task / sweep->count * entry.slices + entry.slice;
    const uint64_t steps = sweep->sweeps * entry.slices;
    gb_block_task block = {
        source, target,
        visits_of(sweep, bucket_between(sweep->graph, source, target), step, steps)};
    if (!sweep->directed) {
        block.turned = visits_of(sweep, bucket_between(sweep->graph, target, source), step, steps);
        block.turned.first += block.turned.length / 2; /* so a short job draws no edge both ways */
    }
    return block;
}

/* Edges that are drawn from a whole graph seldom meet a node twice. So the nodes are dealt into
 * parts, and the edges from one part to another are kept together, in a bucket. A round trains on
 * the edges between two parts, whose few rows it uses many times, and which other workers leave
 * alone meanwhile. GraphVite and PyTorch-BigGraph do the same. */
#pragma once

#include "common/base/random.h"

enum { GB_MOST_PARTS = 64 };

/* Rows are in order of weight, and each run of `parts` rows gives one to every part. Where the run
 * starts is random, so that names in sequence don't put all edges into a few buckets. */
static inline uint32_t gb_part_shift(uint32_t parts, uint32_t run)
{
    return gb_random_below((uint32_t)gb_mix(run), parts);
}

static inline uint32_t gb_part_of(uint32_t parts, uint32_t row)
{
    return (row % parts + gb_part_shift(parts, row / parts)) % parts;
}

/* The last member of a part may be beyond the graph's rows. */
static inline uint32_t gb_part_member(uint32_t parts, uint32_t part, uint32_t index)
{
    return index * parts + (part + parts - gb_part_shift(parts, index)) % parts;
}

static inline uint32_t gb_bucket_count(uint32_t parts)
{
    return parts * parts;
}

/* For many edges, a table of each row's part is faster. */
static inline uint32_t gb_bucket_of(uint32_t parts, uint32_t source, uint32_t target)
{
    return gb_part_of(parts, source) * parts + gb_part_of(parts, target);
}

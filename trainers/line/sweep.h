/* The tasks of a job by rows. A block is the edges from one part to another (blocks.h), and a sweep
 * has a task for each, in an order in which neighbouring tasks have no part in common. A block that
 * is much larger than the others has several. */
#pragma once

#include "trainers/line/graph.h"

/* Visits to the records of one bucket. After its last record comes the first again. */
typedef struct {
    uint64_t start, length; /* of the bucket */
    uint64_t first, count;
} gb_visits;

typedef struct {
    uint32_t source_part, target_part;
    /* An undirected block also has the edges of the opposite bucket, turned round. */
    gb_visits forward, turned;
} gb_block_task;

typedef struct {
    uint32_t source_part, target_part, slice, slices;
} gb_sweep_entry;

/* Set the first four fields. It borrows the graph. */
typedef struct {
    const gb_graph *graph;
    bool directed;
    double visits;  /* in the whole job */
    uint64_t round; /* the visits that a task should have */
    uint64_t sweeps;
    size_t count;
    gb_sweep_entry *entries;
} gb_sweep;

void gb_sweep_plan(gb_sweep *sweep);
void gb_sweep_release(gb_sweep *sweep);

static inline uint64_t gb_sweep_tasks(const gb_sweep *sweep)
{
    return sweep->sweeps * sweep->count;
}

gb_block_task gb_sweep_task(const gb_sweep *sweep, uint64_t task);

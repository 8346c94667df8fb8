/* The last stages of a graph, which shuffle more records than fit in memory. The first deals each
 * record to a random pile of its bucket, and the second shuffles each pile. What is random depends
 * only on the seed and on a record's place in the input. */
#pragma once

#include "common/base/random.h"
#include "trainers/line/graph.h"
#include "trainers/stage.h"

#define DEALT_EDGES "edges-dealt"

typedef struct {
    uint64_t seed, parts;
    uint64_t bucket_piles; /* the piles of each bucket */
    uint64_t task_piles;   /* that one task of the second stage takes; several only if that is 1 */
    double mean_weight;
} shuffle_plan;

shuffle_plan shuffle_plan_for(uint64_t seed, uint32_t parts, uint64_t edges, double mean_weight,
                              uint64_t threads);
void shuffle_plan_write(const shuffle_plan *plan, gb_node settings);
uint64_t shuffle_tasks(const shuffle_plan *plan);

/* A task for each part of the input. Its settings are those of names.h's last step, with each
 * part's `edges` and `weighted`. */
gb_status shuffle_deal(const stage_task *given, gb_error *err);
/* Each writes its file of the graph's records. Its result has their `bytes`, and the `lengths` of
 * its piles. */
gb_status shuffle_piles(const stage_task *given, gb_error *err);

void gb_shuffle_records(gb_edge_record *records, size_t count, gb_random *random);

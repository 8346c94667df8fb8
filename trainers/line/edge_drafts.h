/* The first stages of a graph: each part's edges as they come, and the weights of its nodes. */
#pragma once

#include "trainers/exact_sum.h"
#include "trainers/stage.h"

/* Pairs of the part's own numbers for its nodes. If any weight is not 1, all are in the second. */
#define DRAFT_EDGES "edges-draft"
#define DRAFT_WEIGHTS "weights-draft"

/* Its result counts the `edges`, and of those the `weighted` and the `positive`. The sum of the
 * weights that are not 1 is its `weight`. */
gb_status draft_edges(const stage_task *given, gb_error *err);

/* The stage of names.h. A node weighs what its edges do, and its other measure is the weight of
 * those that start there. A result may name the first id that is `shared` by the two columns. */
gb_status draft_weigh_nodes(const stage_task *given, gb_error *err);

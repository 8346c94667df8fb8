/* LINE in rounds: lists the rows of some of a block's edges, and cuts them into tiles. */
#pragma once

#include "trainers/embedding/by_rows.h"
#include "trainers/embedding/method.h"
#include "trainers/line/line.h"
#include "trainers/line/sweep.h"

/* `nodes` are the model's, of which the graph has the first. Also chooses the number of parts. */
row_costs gb_edge_round_costs(const gb_line *settings, const gb_graph_totals *totals,
                              const gb_lexicon *nodes, uint64_t workers, uint32_t *parts);

typedef struct gb_edge_rounds gb_edge_rounds;

/* Borrows the graph and the worker. It gives all of the spec but the tables and the pace. */
gb_status gb_edge_rounds_new(const gb_line *settings, const gb_graph *graph,
                             const row_worker *worker, gb_edge_rounds **rounds, rounds_spec *spec,
                             gb_error *err);
void gb_edge_rounds_destroy(gb_edge_rounds **roundsp);

/* Reads the task's records. Its examples are its visits. */
gb_status gb_edge_rounds_start(gb_edge_rounds *self, gb_block_task block, gb_error *err);

/* Makes the files of graph.h, in stages. */
#pragma once

#include "formats/graphs/edge_columns.h"
#include "formats/vectors/lexicon.h"
#include "trainers/line/graph.h"
#include "trainers/trainer.h"

typedef struct {
    gb_read_options reading;
    gb_edge_choices choices;
    bool directed;
    const gb_lexicon *earlier; /* the nodes of the model to continue; empty if there is none */
    /* Called once the nodes have their rows, and all totals but the mean chance are known. */
    uint32_t (*choose_parts)(void *context, const gb_graph_totals *totals, const gb_lexicon *nodes);
    void *context;
} gb_graph_options;

/* Fills `nodes` with those of the model, and `outline` with the graph's length and buckets. Memory
 * grows with the nodes, and with the square root of the number of edges. */
gb_status gb_graph_prepare(training *run, const gb_graph_options *options, gb_lexicon *nodes,
                           gb_graph_totals *totals, gb_graph *outline, gb_error *err);

extern const stage_kind gb_graph_stages[];

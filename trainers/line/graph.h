/* Edge lists, parsed once into a file from which any number of workers can sample edges by weight,
 * while they hold only a stretch of it.
 *
 * An edge heavier than the mean is cut into equal lighter ones, and each bucket (blocks.h) is
 * shuffled. So any stretch of a bucket is a fair sample of it, and taking each record with its
 * chance draws edges by weight. The chances average at least a half. */
#pragma once

#include "formats/graphs/edge_reader.h"
#include "formats/vectors/id_file.h"
#include "trainers/embedding/preparation.h"

/* The body of the file is the records, the starts of their buckets and the number of parts. Its
 * table is the nodes' shares. */
#define GB_GRAPH_KIND "graph"

typedef struct {
    uint32_t source, target; /* rows of the model, heaviest node first */
    uint32_t chance;         /* out of UINT32_MAX */
} gb_edge_record;

/* Of all samples, those that have the node at that end. */
typedef struct {
    float source, target;
} gb_node_shares;

typedef struct {
    uint64_t edges, nodes; /* in the input */
    uint64_t weighted;     /* edges whose weight is not 1 */
    uint64_t sinks;        /* nodes that are the source of no sample */
    double mean_chance;
} gb_graph_totals;

typedef struct {
    gb_read_options reading;
    gb_edge_choices choices;
    bool directed;
    uint64_t seed;
    /* Called once the nodes have their rows and the totals are known. */
    uint32_t (*choose_parts)(void *context, const gb_graph_totals *totals, const gb_lexicon *nodes);
    void *context;
    struct training *run; /* hears how the input was read */
} gb_graph_options;

/* Reads each input once, and fills `nodes` with those of the model. Memory grows with the nodes,
 * and with the square root of the number of edges. */
gb_status gb_graph_prepare(const gb_preparation *what, const gb_graph_options *options,
                           gb_lexicon *nodes, gb_graph_totals *totals, gb_error *err);

/* Start with zeros. */
typedef struct {
    gb_id_file file;
    uint32_t node_count;
    const gb_node_shares *shares;
    uint64_t length; /* the number of records */
    uint32_t parts;
    uint64_t *bucket_starts; /* in records; and then `length` */
} gb_graph;

gb_status gb_graph_open(const char *path, gb_graph *graph, gb_error *err);
void gb_graph_close(gb_graph *graph);

/* After the last record comes the first again. */
gb_status gb_graph_read(const gb_graph *graph, uint64_t first, size_t count,
                        gb_edge_record *records, gb_error *err);

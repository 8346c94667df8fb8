/* Edge lists, parsed once into records from which any number of workers can sample edges by weight,
 * while they hold only a stretch of them.
 *
 * An edge heavier than the mean is cut into equal lighter ones, and each bucket (blocks.h) is
 * shuffled. So any stretch of a bucket is a fair sample of it, and taking each record with its
 * chance draws edges by weight. The chances average at least a half. */
#pragma once

#include "trainers/job_series.h"

/* The job's files: the series of the records, the starts of their buckets, and the nodes' shares.
 */
#define GB_GRAPH_RECORDS "graph"
#define GB_GRAPH_BUCKETS "buckets"
#define GB_GRAPH_SHARES "shares"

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

/* Start with zeros. */
typedef struct {
    job_series records;
    uint32_t node_count;
    gb_node_shares *shares;
    uint64_t length; /* the number of records */
    uint32_t parts;
    uint64_t *bucket_starts; /* in records; and then `length` */
} gb_graph;

gb_status gb_graph_open(job_files *files, gb_graph *graph, gb_error *err);
void gb_graph_close(gb_graph *graph);

/* After the last record comes the first again. */
gb_status gb_graph_read(const gb_graph *graph, uint64_t first, size_t count,
                        gb_edge_record *records, gb_error *err);

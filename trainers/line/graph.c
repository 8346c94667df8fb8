#include "trainers/line/graph.h"

#include "trainers/line/blocks.h"

static gb_status read_buckets(job_files *files, gb_graph *graph, gb_error *err)
{
    void *data = NULL;
    size_t size;
    GB_TRY(job_files_get(files, GB_GRAPH_BUCKETS, &data, &size, err));
    const uint64_t *starts = graph->bucket_starts = data;
    graph->parts = 1;
    while (graph->parts < GB_MOST_PARTS &&
           (gb_bucket_count(graph->parts) + 1) * sizeof *starts < size)
        graph->parts++;
    const size_t buckets = gb_bucket_count(graph->parts);
    bool sound = size == (buckets + 1) * sizeof *starts && starts[0] == 0 &&
                 starts[buckets] == graph->length;
    for (size_t i = 0; sound && i < buckets; i++)
        sound = starts[i] <= starts[i + 1];
    return sound && graph->length > 0 ? GB_OK : job_file_damaged(GB_GRAPH_BUCKETS, err);
}

gb_status gb_graph_open(job_files *files, gb_graph *graph, gb_error *err)
{
    GB_TRY(job_series_open(files, GB_GRAPH_RECORDS, &graph->records, err));
    graph->length = job_series_size(&graph->records) / sizeof(gb_edge_record);
    GB_TRY(read_buckets(files, graph, err));
    void *shares = NULL;
    size_t size;
    GB_TRY(job_files_get(files, GB_GRAPH_SHARES, &shares, &size, err));
    graph->shares = shares;
    graph->node_count = (uint32_t)GB_MIN(size / sizeof *graph->shares, INT32_MAX);
    bool sound = true;
    double targets = 0;
    for (const gb_node_shares *node = graph->shares; node < graph->shares + graph->node_count;
         node++) {
        sound &= node->source >= 0 && node->source <= 1 && node->target >= 0 && node->target <= 1;
        targets += node->target;
    }
    return sound && targets > 0 ? GB_OK : job_file_damaged(GB_GRAPH_SHARES, err);
}

void gb_graph_close(gb_graph *graph)
{
    job_series_close(&graph->records);
    gb_free(&graph->shares);
    gb_free(&graph->bucket_starts);
}

gb_status gb_graph_read(const gb_graph *graph, uint64_t first, size_t count,
                        gb_edge_record *records, gb_error *err)
{
    for (size_t done = 0; done < count;) {
        const uint64_t at = (first + done) % graph->length;
        const size_t part = GB_MIN(count - done, graph->length - at);
        const job_range range = {at * sizeof *records, part * sizeof *records};
        GB_TRY(job_series_read(&graph->records, &range, 1, records + done, err));
        done += part;
    }
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++)
        highest = GB_MAX(highest, GB_MAX(records[i].source, records[i].target));
    return highest < graph->node_count ? GB_OK : job_file_damaged(GB_GRAPH_RECORDS, err);
}

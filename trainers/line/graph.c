#include "trainers/line/graph.h"

#include "trainers/line/blocks.h"

_Static_assert(sizeof(gb_node_shares) == GB_ID_ENTRY_BYTES, "the shares are the file's table");

static gb_status read_buckets(gb_graph *graph, gb_error *err)
{
    const gb_id_file *file = &graph->file;
    uint64_t parts = 0;
    if (file->body_bytes >= sizeof parts)
        GB_TRY(gb_id_file_read(file, file->body_bytes - sizeof parts, &parts, sizeof parts, err));
    const size_t buckets = gb_bucket_count((uint32_t)parts), bytes = (buckets + 1) * sizeof parts;
    if (parts == 0 || parts > GB_MOST_PARTS || file->body_bytes < bytes + sizeof parts)
        return gb_id_file_damaged(file, "buckets", err);
    const uint64_t record_bytes = file->body_bytes - bytes - sizeof parts;
    graph->parts = (uint32_t)parts;
    graph->length = record_bytes / sizeof(gb_edge_record);
    uint64_t *starts = graph->bucket_starts = gb_alloc(1, bytes);
    GB_TRY(gb_id_file_read(file, record_bytes, starts, bytes, err));
    bool sound = starts[0] == 0 && starts[buckets] == graph->length;
    for (size_t i = 0; i < buckets; i++)
        sound &= starts[i] <= starts[i + 1];
    return sound ? GB_OK : gb_id_file_damaged(file, "buckets", err);
}

gb_status gb_graph_open(const char *path, gb_graph *graph, gb_error *err)
{
    GB_TRY(gb_id_file_open(&graph->file, path, GB_GRAPH_KIND, err));
    graph->node_count = graph->file.count;
    graph->shares = graph->file.table;
    GB_TRY(read_buckets(graph, err));
    bool sound = graph->length > 0;
    double targets = 0;
    for (const gb_node_shares *node = graph->shares; node < graph->shares + graph->node_count;
         node++) {
        sound &= node->source >= 0 && node->source <= 1 && node->target >= 0 && node->target <= 1;
        targets += node->target;
    }
    return sound && targets > 0 ? GB_OK : gb_id_file_damaged(&graph->file, "shares", err);
}

void gb_graph_close(gb_graph *graph)
{
    gb_id_file_close(&graph->file);
    gb_free(&graph->bucket_starts);
}

gb_status gb_graph_read(const gb_graph *graph, uint64_t first, size_t count,
                        gb_edge_record *records, gb_error *err)
{
    for (size_t done = 0; done < count;) {
        const uint64_t at = (first + done) % graph->length;
        const size_t part = GB_MIN(count - done, graph->length - at);
        GB_TRY(gb_id_file_read(&graph->file, at * sizeof *records, records + done,
                               part * sizeof *records, err));
        done += part;
    }
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++)
        highest = GB_MAX(highest, GB_MAX(records[i].source, records[i].target));
    return highest < graph->node_count ? GB_OK : gb_id_file_damaged(&graph->file, "edges", err);
}

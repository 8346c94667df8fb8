/* A pipe can be read only once, and the rows and the mean weight are known only at its end. So the
 * edges first go to a draft, as they come. */
#include "trainers/line/blocks.h"
#include "trainers/line/edge_shuffle.h"
#include "trainers/show_input.h"

#include <inttypes.h>
#include <math.h>

enum { BUFFER_EDGES = 1 << 14 };

typedef struct {
    const gb_preparation *what;
    gb_graph_totals *totals;
    gb_id_file file;
    gb_edge *buffer;
    gb_node_names nodes;
    double weight;     /* of all edges */
    uint64_t positive; /* edges that have some */

    /* By id in `nodes`. */
    double *degrees, *out_degrees;
    gb_numbering numbering;
    uint64_t length; /* records */
    uint32_t parts;
    uint64_t *starts;          /* of the buckets */
    gb_edge_shuffle *shuffles; /* by bucket */
} draft;

static void release_draft(draft *work)
{
    gb_id_file_close(&work->file);
    gb_free(&work->buffer);
    gb_node_names_release(&work->nodes);
    gb_free(&work->degrees);
    gb_free(&work->out_degrees);
    gb_numbering_release(&work->numbering);
    for (uint32_t i = 0; work->shuffles && i < gb_bucket_count(work->parts); i++)
        gb_edge_shuffle_release(&work->shuffles[i]);
    gb_free(&work->shuffles);
    gb_free(&work->starts);
}

static bool carry_on(void *context)
{
    const draft *work = context;
    return !work->what->report || work->what->report(work->what->context, work->totals->edges);
}

static gb_status check_interrupt(draft *work, gb_error *err)
{
    return carry_on(work) ? GB_OK
                          : gb_fail(err, GB_INTERRUPTED, "interrupted while shuffling the edges");
}

/* Writes the last `count` edges. */
static gb_status flush(const draft *work, size_t count, gb_error *err)
{
    return gb_id_file_write(&work->file, (work->totals->edges - count) * sizeof(gb_edge),
                            work->buffer, count * sizeof(gb_edge), err);
}

static gb_status take_edge(void *context, gb_edge edge, gb_error *err)
{
    draft *work = context;
    work->weight += edge.weight;
    work->positive += edge.weight > 0;
    work->totals->weighted += edge.weight != 1;
    work->buffer[work->totals->edges++ % BUFFER_EDGES] = edge;
    return work->totals->edges % BUFFER_EDGES ? GB_OK : flush(work, BUFFER_EDGES, err);
}

/* The weight is in means, and `pieces` is how many records the edge becomes. */
typedef gb_status edge_visitor(draft *work, gb_edge edge, uint64_t pieces, gb_error *err);

static gb_status visit_edges(draft *work, edge_visitor *visit, gb_error *err)
{
    const double mean = work->weight / (double)work->positive;
    for (uint64_t first = 0; first < work->totals->edges; first += BUFFER_EDGES) {
        const size_t count = GB_MIN(work->totals->edges - first, BUFFER_EDGES);
        GB_TRY(check_interrupt(work, err));
        GB_TRY(gb_id_file_read(&work->file, first * sizeof(gb_edge), work->buffer,
                               count * sizeof(gb_edge), err));
        for (gb_edge *edge = work->buffer; edge < work->buffer + count; edge++) {
            edge->weight /= mean;
            /* If all weights are the same, rounding in the mean must not cut every edge in two. */
            GB_TRY(visit(work, *edge, (uint64_t)ceil(edge->weight * (1 - 1e-6)), err));
        }
    }
    return GB_OK;
}

static gb_status weigh(draft *work, gb_edge edge, uint64_t pieces, gb_error *err)
{
    (void)err;
    work->degrees[edge.source] += edge.weight;
    work->degrees[edge.target] += edge.weight;
    work->out_degrees[edge.source] += edge.weight;
    work->length += pieces;
    return GB_OK;
}

static uint32_t bucket_of(const draft *work, gb_edge edge)
{
    const uint32_t *rows = work->numbering.rows;
    return gb_bucket_of(work->parts, rows[edge.source], rows[edge.target]);
}

static gb_status measure(draft *work, gb_edge edge, uint64_t pieces, gb_error *err)
{
    (void)err;
    work->starts[bucket_of(work, edge) + 1] += pieces;
    return GB_OK;
}

static gb_status deal(draft *work, gb_edge edge, uint64_t pieces, gb_error *err)
{
    const uint32_t *rows = work->numbering.rows;
    for (uint64_t i = 0; i < pieces; i++) {
        const uint32_t chance = (uint32_t)(fmin(edge.weight / (double)pieces, 1) * UINT32_MAX);
        GB_TRY(gb_edge_shuffle_deal(&work->shuffles[bucket_of(work, edge)],
                                    (gb_edge_record){rows[edge.source], rows[edge.target], chance},
                                    err));
    }
    return GB_OK;
}

static gb_status out_of_memory(const draft *work, gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %" PRIu64 " nodes", work->totals->nodes);
}

static gb_status read_inputs(draft *work, const gb_graph_options *options, gb_error *err)
{
    const gb_preparation *what = work->what;
    GB_AUTO(gb_free) char *path = gb_format("%s-draft", what->path);
    const gb_row_source source = {what->inputs,
                                  what->input_count,
                                  .watcher = {carry_on, work},
                                  .options = options->reading,
                                  .note = training_hear,
                                  .context = options->run};
    GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *reader = NULL;
    GB_TRY(gb_edge_reader_open(source, &options->choices, &work->nodes, &reader, err));
    training_show_columns(options->run, gb_edge_reader_rows(reader), gb_edge_reader_roles(reader));
    GB_TRY(gb_id_file_create(&work->file, path, err));
    for (size_t count = 1; count > 0;) {
        const gb_edge *edges = NULL;
        GB_TRY(gb_edge_reader_next(reader, &edges, &count, err));
        for (size_t i = 0; i < count; i++)
            GB_TRY(take_edge(work, edges[i], err));
    }
    GB_AUTO(gb_free)
    char *doubt =
        options->choices.case_sensitive ? NULL : gb_node_names_case_doubt(work->nodes.names);
    if (doubt)
        training_note(options->run, "%s", doubt);
    if (work->positive == 0)
        return gb_fail(err, GB_OUT_OF_RANGE, "every edge has the weight 0, so none can be sampled");
    work->totals->nodes = gb_vocabulary_size(work->nodes.names);
    return flush(work, work->totals->edges % BUFFER_EDGES, err);
}

static gb_status finish(const draft *work, bool directed, gb_id_file *graph, gb_error *err)
{
    const uint32_t count = work->numbering.trained;
    GB_AUTO(gb_free) gb_node_shares *shares = gb_try_alloc(count, sizeof *shares);
    if (!shares)
        return out_of_memory(work, err);
    const double all = (double)work->positive;
    for (uint32_t id = 0; id < count; id++) {
        const double out = directed ? work->out_degrees[id] : work->degrees[id] / 2;
        shares[work->numbering.rows[id]] = (gb_node_shares){
            (float)fmin(out / all, 1), (float)fmin(fmax(work->degrees[id] - out, 0) / all, 1)};
    }
    const uint64_t at = work->length * sizeof(gb_edge_record);
    const size_t bytes = (gb_bucket_count(work->parts) + 2) * sizeof *work->starts;
    work->starts[gb_bucket_count(work->parts) + 1] = work->parts;
    GB_TRY(gb_id_file_write(graph, at, work->starts, bytes, err));
    return gb_id_file_finish(graph, GB_GRAPH_KIND, at + bytes, shares, count, err);
}

static gb_status shuffle_buckets(draft *work, uint64_t seed, const gb_id_file *graph, gb_error *err)
{
    const uint32_t buckets = gb_bucket_count(work->parts);
    work->starts = gb_alloc(buckets + 2, sizeof *work->starts);
    work->shuffles = gb_alloc(buckets, sizeof *work->shuffles);
    GB_TRY(visit_edges(work, measure, err));
    for (uint32_t i = 0; i < buckets; i++) {
        gb_edge_shuffle_begin(&work->shuffles[i], graph, work->starts[i], work->starts[i + 1],
                              gb_random_stream(seed, UINT64_MAX - i));
        work->starts[i + 1] += work->starts[i];
    }
    GB_TRY(visit_edges(work, deal, err));
    for (gb_edge_shuffle *each = work->shuffles; each < work->shuffles + buckets; each++) {
        for (uint64_t pile = 0; pile < each->piles; pile++) {
            GB_TRY(check_interrupt(work, err));
            GB_TRY(gb_edge_shuffle_pile(each, pile, err));
        }
    }
    return GB_OK;
}

gb_status gb_graph_prepare(const gb_preparation *what, const gb_graph_options *options,
                           gb_lexicon *nodes, gb_graph_totals *totals, gb_error *err)
{
    *totals = (gb_graph_totals){0};
    GB_AUTO(release_draft)
    draft work = {what, totals, .buffer = gb_alloc(BUFFER_EDGES, sizeof(gb_edge))};
    GB_TRY(read_inputs(&work, options, err));
    work.degrees = gb_try_alloc(totals->nodes, sizeof *work.degrees);
    work.out_degrees = gb_try_alloc(totals->nodes, sizeof *work.out_degrees);
    if (!work.degrees || !work.out_degrees)
        return out_of_memory(&work, err);
    GB_TRY(visit_edges(&work, weigh, err));
    GB_TRY(gb_number_words((gb_numbering_rules){work.nodes.names, work.degrees, 1, what->earlier},
                           &work.numbering, err));
    for (uint32_t id = 0; id < totals->nodes; id++)
        totals->sinks += (options->directed ? work.out_degrees : work.degrees)[id] == 0;
    totals->mean_chance = fmin((double)work.positive / (double)work.length, 1);
    work.parts = options->choose_parts(options->context, totals, &work.numbering.lexicon);

    GB_AUTO(gb_id_file_close) gb_id_file graph = {0};
    GB_TRY(gb_id_file_create(&graph, what->path, err));
    GB_TRY(shuffle_buckets(&work, options->seed, &graph, err));
    GB_TRY(finish(&work, options->directed, &graph, err));
    *nodes = work.numbering.lexicon;
    work.numbering.lexicon = (gb_lexicon){0};
    return GB_OK;
}

#include "trainers/line/edge_drafts.h"

#include "formats/graphs/edge_reader.h"
#include "trainers/embedding/names.h"
#include "trainers/input_part.h"

#include <stdlib.h>

/* A node's figures. Those that are seldom 0 come first. */
typedef struct {
    uint64_t plain[2];       /* the edges of weight 1 that start here, and that end here */
    uint64_t ends, spelling; /* see gb_node_names */
    exact_sum weights[2];    /* of the other edges */
} node_facts;

static gb_status merge_facts(uint64_t *sum, const uint64_t *part, const char *name, gb_error *err)
{
    node_facts *all = (node_facts *)sum;
    const node_facts *more = (const node_facts *)part;
    if (all->spelling != more->spelling)
        return gb_fail(err, GB_MALFORMED,
                       "two nodes would both be written as '%.60s', since a model's names have '_' "
                       "for white space; rename one",
                       name);
    all->ends |= more->ends;
    for (int end = 0; end < 2; end++) {
        all->plain[end] += more->plain[end];
        exact_sum_merge(&all->weights[end], more->weights[end]);
    }
    return GB_OK;
}

static double weight_at(const node_facts *facts, int end)
{
    const exact_sum others = facts->weights[end];
    return (double)facts->plain[end] + (others.top ? exact_sum_value(others) : 0);
}

static name_measures measure(const uint64_t *figures, const char *name, gb_node result)
{
    const node_facts *facts = (const node_facts *)figures;
    if (facts->ends == 3 && !gb_has(result, "shared"))
        gb_put_str(result, "shared", name);
    const double outgoing = weight_at(facts, 0);
    return (name_measures){outgoing + weight_at(facts, 1), outgoing};
}

static const name_rules node_rules = {sizeof(node_facts) / sizeof(uint64_t), merge_facts, measure};

gb_status draft_weigh_nodes(const stage_task *given, gb_error *err)
{
    return names_rank(given, &node_rules, err);
}

typedef struct {
    const stage_task *given;
    gb_node_names nodes;
    job_writer *pairs, *weights;
    uint64_t edges, weighted, weightless;
    exact_sum weight;
    /* By id. Most graphs have no weights, and so none of the second. */
    uint64_t (*plain)[2];
    exact_sum (*sums)[2];
    size_t plain_room, sums_room;
} draft;

static void release_draft(draft *work)
{
    gb_node_names_release(&work->nodes);
    job_writer_destroy(&work->pairs);
    job_writer_destroy(&work->weights);
    free(work->plain);
    free(work->sums);
}

/* New items are zeros. */
static gb_status grow(void *items, size_t *room, size_t wanted, size_t size, gb_error *err)
{
    if (*room >= wanted)
        return GB_OK;
    if (!gb_try_resize(items, wanted, size))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu nodes", wanted);
    char *grown;
    memcpy((void *)&grown, items, sizeof grown);
    memset(grown + *room * size, 0, (wanted - *room) * size);
    *room = wanted;
    return GB_OK;
}

static gb_status begin_weights(draft *work, gb_error *err)
{
    const job_file_name name = job_file_numbered(DRAFT_WEIGHTS, work->given->number);
    GB_TRY(job_writer_open(work->given->files, name.text, &work->weights, err));
    for (uint64_t i = 0; i < work->edges; i++)
        GB_TRY(job_writer_add(work->weights, &(double){1}, sizeof(double), err));
    return GB_OK;
}

static gb_status add_weighted(draft *work, gb_edge edge, gb_error *err)
{
    if (!work->weights)
        GB_TRY(begin_weights(work, err));
    GB_TRY(grow(&work->sums, &work->sums_room, work->nodes.capacity, sizeof *work->sums, err));
    exact_sum one = {0};
    exact_sum_add(&one, edge.weight);
    exact_sum_merge(&work->sums[edge.source][0], one);
    exact_sum_merge(&work->sums[edge.target][1], one);
    exact_sum_merge(&work->weight, one);
    work->weighted++;
    work->weightless += edge.weight == 0;
    return GB_OK;
}

static gb_status add_edges(draft *work, const gb_edge *edges, size_t count, gb_error *err)
{
    enum { STEP = 256 };
    GB_TRY(grow(&work->plain, &work->plain_room, work->nodes.capacity, sizeof *work->plain, err));
    uint32_t pairs[STEP][2];
    for (size_t i = 0; i < count; i++, work->edges++) {
        const gb_edge edge = edges[i];
        if (edge.weight != 1)
            GB_TRY(add_weighted(work, edge, err));
        work->plain[edge.source][0] += edge.weight == 1;
        work->plain[edge.target][1] += edge.weight == 1;
        if (work->weights)
            GB_TRY(job_writer_add(work->weights, &edge.weight, sizeof edge.weight, err));
        pairs[i % STEP][0] = edge.source;
        pairs[i % STEP][1] = edge.target;
        if (i % STEP == STEP - 1 || i == count - 1)
            GB_TRY(job_writer_add(work->pairs, pairs, (i % STEP + 1) * sizeof *pairs, err));
    }
    return GB_OK;
}

static gb_status read_part(draft *work, gb_error *err)
{
    gb_edge_choices choices = {0};
    GB_TRY(gb_edge_choices_read(work->given->settings, &choices, err));
    GB_AUTO(input_part_close) input_part part = {0};
    GB_TRY(input_part_open(work->given, &part, err));
    GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *reader = NULL;
    GB_TRY(gb_edge_reader_open(part.rows, &choices, &work->nodes, &reader, err));
    for (size_t count = 1; count > 0;) {
        const gb_edge *edges = NULL;
        GB_TRY(gb_edge_reader_next(reader, &edges, &count, err));
        GB_TRY(add_edges(work, edges, count, err));
    }
    return GB_OK;
}

static void give_facts(const void *context, uint32_t id, uint64_t *figures)
{
    const draft *work = context;
    node_facts *facts = (node_facts *)figures;
    *facts = (node_facts){
        {work->plain[id][0], work->plain[id][1]}, work->nodes.ends[id], work->nodes.spellings[id]};
    if (id < work->sums_room)
        memcpy(facts->weights, work->sums[id], sizeof facts->weights);
}

gb_status draft_edges(const stage_task *given, gb_error *err)
{
    GB_AUTO(release_draft) draft work = {given};
    GB_TRY(job_writer_open(given->files, job_file_numbered(DRAFT_EDGES, given->number).text,
                           &work.pairs, err));
    GB_TRY(read_part(&work, err));
    gb_put_u64(given->result, "edges", work.edges);
    gb_put_u64(given->result, "weighted", work.weighted);
    gb_put_u64(given->result, "positive", work.edges - work.weightless);
    exact_sum_put(given->result, "weight", work.weight);
    GB_TRY(job_writer_commit(work.pairs, err));
    if (work.weights)
        GB_TRY(job_writer_commit(work.weights, err));
    return names_deal(given, work.nodes.names, &node_rules, give_facts, &work, err);
}

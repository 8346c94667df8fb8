#include "formats/tabular/flags.h"
#include "trainers/embedding/init_from.h"
#include "trainers/embedding/job.h"
#include "trainers/line/batcher.h"
#include "trainers/line/edge_rounds.h"
#include "trainers/line/graph_prepare.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Without --edge-samples or --epochs, the more of these. A sparse graph needs the second. */
enum { DEFAULT_EPOCHS = 50, DEFAULT_SAMPLES_A_NODE = 1000 };
static const double most_samples = 1e15;

typedef struct {
    gb_line line;
    const char *order, *method;
    gb_read_options reading;
    gb_edge_choices choices;
} line_options;

static void describe(training *run)
{
    line_options *own = run->options = gb_alloc(1, sizeof *own);
    *own = (line_options){{.dim = 128, .negative = 5}, .order = "2"};
    run->lr = 0.025;
    const gb_option flags[] = {
        {"dim", "N", "the length of a vector", .integer = &own->line.dim, .least = 1,
         .most = 1 << 16},
        {"order", "1|2|both", "alike are nodes that are linked (1), or share neighbours (2)",
         .text = &own->order},
        {"negative", "N", "negative examples for each positive one", .integer = &own->line.negative,
         .least = 1, .most = GB_LINE_MAX_NEGATIVE},
        {"edge-samples", "N", "edges to draw, instead of --epochs; by default, as suits the graph",
         .integer = &own->line.samples, .least = 1, .most = 1e15},
        {"directed", NULL, "an edge leads only from its first node to its second",
         .on = &own->line.directed},
        GB_EDGE_FLAGS(own->choices),
        EMBEDDING_METHOD_FLAG(own->method),
        GB_READ_FLAGS(own->reading),
        {0},
    };
    training_add_flags(run, flags);
}

static gb_status check_order(line_options *own, gb_error *err)
{
    GB_TRY(gb_line_order_parse(own->order, &own->line.order, err));
    if (own->line.order == GB_BOTH_ORDERS && own->line.dim < 2)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--order both needs a --dim of at least 2");
    return GB_OK;
}

static gb_status check(training *run, gb_error *err)
{
    line_options *own = run->options;
    GB_TRY(check_order(own, err));
    GB_TRY(embedding_method_check(own->method, err));
    const gb_option_source samples = training_flag(run, "edge-samples")->source;
    const gb_option_source epochs = training_flag(run, "epochs")->source;
    if (run->epochs && samples == epochs)
        return gb_fail(err, GB_INVALID_ARGUMENT, "give --edge-samples or --epochs, not both");
    if (epochs > samples)
        own->line.samples = 0;
    return GB_OK;
}

/* New edges get as many passes as they would in one graph with the earlier ones. */
static uint64_t samples_for(const line_options *own, const gb_graph_totals *totals,
                            gb_history history, uint64_t epochs)
{
    const double ways = own->line.directed ? 1 : 2, edges = (double)totals->edges;
    const double all_edges = edges + gb_history_total(history) / 2;
    const double usual =
        fmax(DEFAULT_EPOCHS, DEFAULT_SAMPLES_A_NODE * (double)own->line.nodes / (ways * all_edges));
    return (uint64_t)fmin(round((epochs ? (double)epochs : usual) * ways * edges), most_samples);
}

static void note_totals(const training *run, const line_options *own, const gb_graph_totals *totals)
{
    training_note(
        run, "Read %" PRIu64 " %s, %s edges between %" PRIu64 " nodes; drawing %" PRIu64 " samples",
        totals->edges, own->line.directed ? "directed" : "undirected",
        totals->weighted ? "weighted" : "unweighted", totals->nodes, own->line.samples);
    if (totals->sinks && own->line.order & GB_SECOND_ORDER)
        training_note(run,
                      "No edge with any weight starts at %" PRIu64
                      " of the nodes, so order 2 learns no vector for them",
                      totals->sinks);
}

static gb_status plan_sweep(const gb_graph *graph, const gb_line *line, gb_node settings,
                            gb_sweep *sweep, gb_error *err)
{
    gb_reader in = gb_read(settings, err);
    const uint64_t visits = gb_need_u64(&in, "all_visits", 1, UINT64_MAX);
    *sweep =
        (gb_sweep){graph, line->directed, (double)visits, gb_need_u64(&in, "round", 1, UINT32_MAX)};
    GB_TRY(in.status);
    gb_sweep_plan(sweep);
    return GB_OK;
}

/* What is settled once the nodes are known, and before the edges are dealt into buckets. */
typedef struct {
    training *run;
    gb_node settings;
    gb_history history;
} planning;

static uint32_t plan_job(void *context, const gb_graph_totals *totals, const gb_lexicon *nodes)
{
    planning *plan = context;
    training *run = plan->run;
    line_options *own = run->options;
    gb_line *line = &own->line;
    gb_history_estimate(&plan->history, nodes);
    line->nodes = nodes->count;
    if (!line->samples)
        line->samples = samples_for(own, totals, plan->history, run->epochs);
    line->seed = run->seed;
    line->lr = run->lr;
    note_totals(run, own, totals);
    gb_line_write(line, plan->settings);
    gb_line_write(line, embedding_about(plan->settings));
    gb_put_f64(plan->settings, "examples", (double)line->samples);
    embedding_limit_workers(run, plan->settings);
    uint32_t parts;
    const row_costs costs = gb_edge_round_costs(line, totals, nodes, run->workers, &parts);
    return embedding_method_choose(run, costs, plan->settings) ? parts : 1;
}

static gb_status count_tasks(const training *run, const gb_graph *graph, gb_node settings,
                             double mean_chance, uint64_t *tasks, gb_error *err)
{
    const gb_line *line = &((const line_options *)run->options)->line;
    const gb_line_plan plan = gb_line_plan_for(line->samples, mean_chance);
    gb_put_u64(settings, "visits", plan.visits);
    *tasks = plan.tasks;
    if (!embedding_is_by_rows(settings))
        return GB_OK;
    gb_put_u64(settings, "all_visits", (uint64_t)ceil((double)line->samples / mean_chance));
    GB_AUTO(gb_sweep_release) gb_sweep sweep = {0};
    GB_TRY(plan_sweep(graph, line, settings, &sweep, err));
    *tasks = gb_sweep_tasks(&sweep);
    return GB_OK;
}

static gb_status prepare(training *run, gb_node settings, uint64_t *tasks, gb_error *err)
{
    line_options *own = run->options;
    GB_AUTO(gb_lexicon_release) gb_lexicon earlier = {0};
    gb_history history;
    GB_TRY(earlier_model_recall(run, &earlier, &history, err));
    GB_TRY(check_order(own, err));
    GB_AUTO(gb_lexicon_release) gb_lexicon nodes = {0};
    gb_graph_totals totals;
    planning plan = {run, settings, history};
    const gb_graph_options options = {own->reading, own->choices, own->line.directed,
                                      &earlier,     plan_job,     &plan};
    GB_AUTO(gb_graph_close) gb_graph outline = {0};
    GB_TRY(gb_graph_prepare(run, &options, &nodes, &totals, &outline, err));
    GB_TRY(count_tasks(run, &outline, settings, totals.mean_chance, tasks, err));
    return embedding_keep_names(run, settings, plan.history, &nodes, err);
}

static gb_status save(training *run, const trained_job *job, gb_error *err)
{
    return embedding_save(run, job, "nodes", err);
}

/* In a worker. */
typedef struct {
    embedding_worker shared;
    gb_graph graph;
    gb_sweep sweep;
    gb_edge_rounds *by_rows; /* NULL if the job is by columns */
    size_t visits;           /* in each task by columns */
    gb_line_batcher *batcher;
} line_job;

static void close_job(void *state)
{
    line_job *job = state;
    embedding_close(&job->shared);
    gb_sweep_release(&job->sweep);
    gb_edge_rounds_destroy(&job->by_rows);
    gb_line_batcher_destroy(&job->batcher);
    gb_graph_close(&job->graph);
    free(job);
}

static gb_status open_by_rows(line_job *job, const gb_line *line, gb_client *client,
                              gb_node settings, gb_error *err)
{
    GB_TRY(plan_sweep(&job->graph, line, settings, &job->sweep, err));
    row_worker *worker = &job->shared.rows;
    rounds_spec spec;
    GB_TRY(gb_edge_rounds_new(line, &job->graph, worker, &job->by_rows, &spec, err));
    return row_worker_open(worker, client, settings, job->graph.node_count, job->shared.rate_shares,
                           &spec, err);
}

static gb_status open_job(gb_client *client, job_files *files, gb_node settings, void **state,
                          gb_error *err)
{
    line_job *job = *state = gb_alloc(1, sizeof *job);
    gb_line line;
    GB_TRY(gb_line_read(settings, &line, err));
    gb_reader in = gb_read(settings, err);
    job->visits = gb_need_u64(&in, "visits", 1, GB_LINE_MOST_VISITS);
    GB_TRY(in.status);
    GB_TRY(gb_graph_open(files, &job->graph, err));
    if (job->graph.node_count > line.nodes)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the graph is not that of this job");
    GB_TRY(embedding_open(&job->shared, client, files, settings, job->graph.node_count, err));
    if (embedding_is_by_rows(settings))
        return open_by_rows(job, &line, client, settings, err);
    return gb_line_batcher_new(&line, &job->graph, job->shared.rate_shares, &job->batcher, err);
}

static gb_status run_task(void *state, task given, double *error, gb_error *err)
{
    line_job *job = state;
    if (job->by_rows) {
        const gb_block_task block = gb_sweep_task(&job->sweep, given.number);
        GB_TRY(gb_edge_rounds_start(job->by_rows, block, err));
        return row_worker_train(&job->shared.rows, given, block.forward.count + block.turned.count,
                                error, err);
    }
    GB_TRY(
        gb_line_batcher_start(job->batcher, embedding_task(&job->shared, given), job->visits, err));
    return embedding_train(&job->shared, given, gb_line_batcher_next, job->batcher, error, err);
}

const trainer line_trainer = {
    .name = "line",
    .summary = "Node vectors from a graph, by LINE.\n"
               "Each INPUT lists edges, one a line: two names and an optional weight. MODEL ends\n"
               "in .bin, .txt, .vec or .safetensors.",
    .unit = "edges",
    .takes_init_from = true,
    .describe = describe,
    .check = check,
    .prepare = prepare,
    .stages = gb_graph_stages,
    .save = save,
    .open = open_job,
    .run = run_task,
    .close = close_job,
    EMBEDDING_TRAINER,
};

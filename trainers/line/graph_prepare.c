#include "trainers/line/graph_prepare.h"

#include "formats/graphs/edge_reader.h"
#include "trainers/embedding/names.h"
#include "trainers/job_input.h"
#include "trainers/line/blocks.h"
#include "trainers/line/edge_drafts.h"
#include "trainers/line/edge_shuffle.h"
#include "trainers/show_input.h"

#include <inttypes.h>

const stage_kind gb_graph_stages[] = {{"parse", draft_edges},
                                      {NAMES_STAGE, draft_weigh_nodes},
                                      {"deal", shuffle_deal},
                                      {"shuffle", shuffle_piles},
                                      {0}};

typedef struct {
    training *run;
    const gb_graph_options *options;
    gb_graph_totals *totals;
    gb_msg *results;
    gb_node parsed; /* those of the first stage */
    uint64_t positive;
    double weight; /* of all edges */
    name_rows nodes;
} preparation;

static void release(preparation *self)
{
    gb_msg_destroy(&self->results);
    name_rows_release(&self->nodes);
}

static gb_status inspect(const void *choices, gb_row_source file, gb_node layout, bool *splits,
                         gb_error *err)
{
    GB_AUTO(gb_node_names_release) gb_node_names none = {0};
    GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *reader = NULL;
    GB_TRY(gb_edge_reader_open(file, choices, &none, &reader, err));
    *splits = gb_edge_reader_layout(reader, layout);
    return GB_OK;
}

static gb_status add_up(preparation *self, gb_error *err)
{
    gb_graph_totals *totals = self->totals;
    totals->edges = stage_total(self->parsed, "edges");
    totals->weighted = stage_total(self->parsed, "weighted");
    self->positive = stage_total(self->parsed, "positive");
    exact_sum others = {0};
    for (size_t i = 0; i < gb_length(self->parsed); i++)
        GB_TRY(exact_sum_take(gb_item(self->parsed, i), "weight", &others, err));
    self->weight = (double)(totals->edges - totals->weighted) + exact_sum_value(others);
    if (totals->edges == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no edges",
                       gb_input_name_of(self->run->inputs.items[0]));
    if (self->positive == 0)
        return gb_fail(err, GB_OUT_OF_RANGE, "every edge has the weight 0, so none can be sampled");
    return GB_OK;
}

/* A part sees only some of the ids in each column. */
static gb_status doubt_shared_ids(const preparation *self, gb_edge_reader *first, gb_error *err)
{
    const gb_node results = gb_field(gb_root(self->nodes.results), "each");
    for (size_t i = 0; i < gb_length(results); i++) {
        gb_reader in = gb_read(gb_item(results, i), err);
        const char *id = gb_opt_str(&in, "shared", NULL);
        if (id)
            return gb_edge_reader_doubt_shared(first, id, err);
    }
    return GB_OK;
}

static gb_status read_input(preparation *self, gb_error *err)
{
    training *run = self->run;
    const gb_graph_options *options = self->options;
    GB_AUTO(job_input_destroy) job_input *input = NULL;
    GB_TRY(job_input_open(run, "edges", run->inputs, options->reading, &input, err));
    GB_AUTO(gb_node_names_release) gb_node_names none = {0};
    GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *first = NULL;
    GB_TRY(gb_edge_reader_open(job_input_rows(input), &options->choices, &none, &first, err));
    training_show_columns(run, gb_edge_reader_rows(first), gb_edge_reader_roles(first));
    GB_AUTO_MSG *settings = gb_msg_new();
    gb_edge_choices_write(&options->choices, gb_root(settings));
    names_plan(run, gb_root(settings));
    GB_TRY(job_input_spread(input, (input_cutter){inspect, &options->choices}, "parse",
                            gb_root(settings), self->parsed, err));
    GB_TRY(add_up(self, err));
    GB_TRY(names_number(run, gb_length(self->parsed), 1, options->earlier, &self->nodes, err));
    return doubt_shared_ids(self, first, err);
}

static gb_status doubt_letter_case(const preparation *self, gb_error *err)
{
    const gb_lexicon *lexicon = &self->nodes.lexicon;
    bool has_cases = false;
    for (size_t i = 0; i < lexicon->text_bytes; i++)
        has_cases |=
            (lexicon->text[i] >= 'A' && lexicon->text[i] <= 'Z') || lexicon->text[i] & 0x80;
    if (self->options->choices.case_sensitive || !has_cases)
        return GB_OK;
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *names = gb_vocabulary_new();
    for (uint32_t row = 0, id; row < self->nodes.trained; row++)
        GB_TRY(gb_vocabulary_add_one(names, gb_lexicon_word(lexicon, row), &id, err));
    GB_AUTO(gb_free) char *doubt = gb_node_names_case_doubt(names);
    if (doubt)
        training_note(self->run, "%s", doubt);
    return GB_OK;
}

static gb_status save_shares(const preparation *self, gb_error *err)
{
    const uint32_t count = self->nodes.trained;
    GB_AUTO(gb_free) gb_node_shares *shares = gb_try_alloc(count, sizeof *shares);
    if (!shares)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %" PRIu32 " nodes", count);
    for (uint32_t row = 0; row < count; row++) {
        const name_measures node = self->nodes.measures[row];
        const double out = self->options->directed ? node.other : node.weight / 2;
        shares[row] =
            (gb_node_shares){(float)GB_MIN(out / self->weight, 1),
                             (float)GB_MIN(GB_MAX(node.weight - out, 0) / self->weight, 1)};
        self->totals->sinks += out == 0;
    }
    self->totals->nodes = count;
    return job_files_put(self->run->files, GB_GRAPH_SHARES, shares, count * sizeof *shares, err);
}

static gb_status deal(preparation *self, const shuffle_plan *plan, gb_error *err)
{
    const gb_node settings = gb_root(self->nodes.settings);
    shuffle_plan_write(plan, settings);
    stage_pass_on(self->parsed, "weighted", settings);
    const gb_array edges = stage_pass_on(self->parsed, "edges", settings);
    uint64_t *before = gb_put_new_array(settings, "edges_before", GB_UINT64, edges.count);
    for (uint64_t i = 0, sum = 0; i < edges.count; sum += ((const uint64_t *)edges.data)[i++])
        before[i] = sum;
    GB_TRY(training_spread(self->run, "deal", settings, edges.count,
                           gb_put_list(gb_root(self->results), "dealt"), err));
    job_files_remove(self->run->files, DRAFT_EDGES);
    job_files_remove(self->run->files, DRAFT_WEIGHTS);
    names_remove_drafts(self->run);
    return GB_OK;
}

static gb_status shuffle(preparation *self, const shuffle_plan *plan, gb_graph *outline,
                         gb_error *err)
{
    job_files *files = self->run->files;
    const gb_node settings = gb_root(self->nodes.settings);
    const gb_node results = gb_put_list(gb_root(self->results), "shuffled");
    GB_TRY(training_spread(self->run, "shuffle", settings, shuffle_tasks(plan), results, err));
    job_files_remove(files, DEALT_EDGES);
    const uint64_t buckets = gb_bucket_count(outline->parts);
    uint64_t *starts = outline->bucket_starts = gb_alloc(buckets + 1, sizeof *starts);
    for (uint64_t k = 0, pile = 0; k < gb_length(results); k++) {
        gb_reader in = gb_read(gb_item(results, k), err);
        const gb_array lengths = gb_need_array(&in, "lengths", GB_UINT64);
        GB_TRY(in.status);
        for (size_t i = 0; i < lengths.count && pile < buckets * plan->bucket_piles; i++, pile++)
            starts[pile / plan->bucket_piles + 1] = outline->length +=
                ((const uint64_t *)lengths.data)[i];
    }
    const gb_array sizes = stage_pass_on(results, "bytes", settings);
    GB_TRY(job_series_save(files, GB_GRAPH_RECORDS, sizes.data, sizes.count, err));
    return job_files_put(files, GB_GRAPH_BUCKETS, starts, (buckets + 1) * sizeof *starts, err);
}

gb_status gb_graph_prepare(training *run, const gb_graph_options *options, gb_lexicon *nodes,
                           gb_graph_totals *totals, gb_graph *outline, gb_error *err)
{
    *totals = (gb_graph_totals){0};
    GB_AUTO(release) preparation self = {run, options, totals, gb_msg_new()};
    self.parsed = gb_put_list(gb_root(self.results), "parsed");
    GB_TRY(read_input(&self, err));
    GB_TRY(doubt_letter_case(&self, err));
    GB_TRY(save_shares(&self, err));
    outline->parts = options->choose_parts(options->context, totals, &self.nodes.lexicon);
    const shuffle_plan plan =
        shuffle_plan_for(run->seed, outline->parts, self.positive,
                         self.weight / (double)self.positive, run->stage_threads);
    GB_TRY(deal(&self, &plan, err));
    GB_TRY(shuffle(&self, &plan, outline, err));
    totals->mean_chance = fmin((double)self.positive / (double)outline->length, 1);
    *nodes = self.nodes.lexicon;
    self.nodes.lexicon = (gb_lexicon){0};
    return GB_OK;
}

#include "trainers/line/edge_rounds.h"

#include "trainers/line/blocks.h"

enum {
    SHARING = 8, /* edges that have the same negatives */
    PIECE_EDGES = 1 << 13,
    /* Of each worker. Few are enough while at most two workers at a time share a part. */
    FEW_ROUNDS = 25,
    ROUNDS = 60,
    /* A block's negatives come from its target part, which must be a fair sample of the graph. */
    LEAST_PART = 256,
};

typedef struct {
    gb_sampler members;
    /* Its share of all negatives over its share of all targets, which makes up for drawing the
     * same number of negatives in every block. */
    float weight;
} part_noise;

/* The records of some visits, from the first one's on. */
typedef struct {
    gb_visits visits;
    gb_edge_record *records;
    size_t length;
} stretch;

struct gb_edge_rounds {
    const row_worker *worker;
    gb_line settings;
    const gb_graph *graph;
    size_t sharing;
    part_noise noise[GB_MOST_PARTS];

    uint32_t target_part;
    stretch forward, turned;
};

/* The slots of a piece's nodes in one order. */
typedef struct {
    uint32_t *sources, *targets, *negatives;
} edge_slots;

typedef struct {
    float rate, negative_weight;
    size_t count, room;
    edge_slots first, second; /* by order */
    uint32_t *memory;
} edge_batch;

static double rows_in_round(const gb_line *settings, const gb_lexicon *nodes, double length,
                            double parts)
{
    const double pool = gb_pool_size(length * (double)settings->negative / SHARING);
    const double sources = gb_expected_distinct(nodes, 1, length * parts) / parts;
    return sources + gb_expected_distinct(nodes, 1, (length + pool) * parts) / parts;
}

/* More parts would have a round draw its edges more than once. */
static double count_parts(double epoch, double length, double most)
{
    return fmax(fmin(round(sqrt(epoch / length)), most), 1);
}

row_costs gb_edge_round_costs(const gb_line *settings, const gb_graph_totals *totals,
                              const gb_lexicon *nodes, uint64_t workers, uint32_t *parts)
{
    rounds_pace pace = {1, 1024, 1 << 21, FEW_ROUNDS};
    const double epoch = (double)totals->edges * (settings->directed ? 1 : 2);
    const double most_parts = fmin(floor((double)totals->nodes / LEAST_PART), GB_MOST_PARTS);
    const double longest = (double)rounds_length(pace, settings->samples, workers);
    if (2 * count_parts(epoch, longest, most_parts) < (double)workers)
        pace.per_job = ROUNDS;
    row_costs costs = {(double)rounds_length(pace, settings->samples, workers), .breakeven = 0.5};
    for (;; costs.round = floor(costs.round / 2)) {
        *parts = (uint32_t)count_parts(epoch, costs.round, most_parts);
        costs.rows = rows_in_round(settings, nodes, costs.round, *parts);
        if (costs.round < 2 || costs.rows * (double)settings->dim <= GB_ROUND_BYTES / sizeof(float))
            return costs;
    }
}

/* Gives the sums of the members' noise and of their shares as targets. */
static gb_status weigh_part(gb_edge_rounds *self, uint32_t part, double *noise, double *targets,
                            gb_error *err)
{
    const gb_graph *graph = self->graph;
    uint32_t count = graph->node_count / graph->parts;
    count += gb_part_member(graph->parts, part, count) < graph->node_count;
    GB_AUTO(gb_free) double *shares = gb_try_alloc(count, sizeof *shares);
    if (!shares)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the tables of %u nodes", count);
    *noise = *targets = 0;
    for (uint32_t i = 0; i < count; i++) {
        const float target = graph->shares[gb_part_member(graph->parts, part, i)].target;
        *targets += target;
        *noise += shares[i] = powf(target, GB_NOISE_POWER);
    }
    for (uint32_t i = 0; i < count; i++)
        shares[i] = *noise > 0 ? shares[i] / *noise : 1.0 / count;
    return gb_sampler_init(&self->noise[part].members, shares, count, err);
}

static gb_status weigh_parts(gb_edge_rounds *self, gb_error *err)
{
    static const double most_weight = 4; /* so that steps stay small */
    const gb_graph *graph = self->graph;
    if (graph->parts > graph->node_count)
        return gb_fail(err, GB_MALFORMED, "the graph has more parts than nodes");
    double noise[GB_MOST_PARTS], targets[GB_MOST_PARTS], all_noise = 0;
    for (uint32_t part = 0; part < graph->parts; part++) {
        GB_TRY(weigh_part(self, part, &noise[part], &targets[part], err));
        all_noise += noise[part];
    }
    for (uint32_t part = 0; part < graph->parts; part++)
        self->noise[part].weight =
            (float)fmin(noise[part] / all_noise / targets[part], most_weight);
    return GB_OK;
}

static gb_status read_stretch(const gb_graph *graph, gb_visits visits, stretch *into, gb_error *err)
{
    into->visits = visits;
    into->length = GB_MIN(visits.count, visits.length);
    into->records = gb_resize(into->records, into->length, sizeof *into->records);
    for (size_t done = 0, part; done < into->length; done += part) {
        const uint64_t at = (visits.first + done) % visits.length;
        part = GB_MIN(into->length - done, visits.length - at);
        GB_TRY(gb_graph_read(graph, visits.start + at, part, into->records + done, err));
    }
    return GB_OK;
}

gb_status gb_edge_rounds_start(gb_edge_rounds *self, gb_block_task block, gb_error *err)
{
    self->target_part = block.target_part;
    GB_TRY(read_stretch(self->graph, block.forward, &self->forward, err));
    return read_stretch(self->graph, block.turned, &self->turned, err);
}

/* Takes each record by its chance, and returns how many it has taken. */
static size_t sample_stretch(const stretch *from, uint64_t first, uint64_t end, gb_random *random,
                             uint32_t *sources, uint32_t *targets)
{
    size_t kept = 0;
    for (size_t at = first < end ? first % from->length : 0; first < end; first++) {
        const gb_edge_record record = from->records[at];
        at = at + 1 < from->length ? at + 1 : 0;
        sources[kept] = record.source;
        targets[kept] = record.target;
        kept += record.chance == UINT32_MAX || (uint32_t)gb_random_next(random) <= record.chance;
    }
    return kept;
}

static void swap(uint32_t *values, size_t one, size_t other)
{
    const uint32_t first = values[one];
    values[one] = values[other];
    values[other] = first;
}

/* A piece has its share of both directions, shuffled. */
static size_t sample_edges(const gb_edge_rounds *self, const rounds_piece *piece, edge_slots into)
{
    gb_random random = gb_piece_random(self->settings.seed, piece);
    const uint64_t forward = self->forward.visits.count, all = forward + self->turned.visits.count;
    const uint64_t end = piece->first + piece->count;
    const uint64_t first_forward = piece->first * forward / all, end_forward = end * forward / all;
    size_t count = sample_stretch(&self->forward, first_forward, end_forward, &random, into.sources,
                                  into.targets);
    count += sample_stretch(&self->turned, piece->first - first_forward, end - end_forward, &random,
                            into.targets + count, into.sources + count);
    for (size_t i = 1; i < count; i++) {
        const size_t other = gb_random_below((uint32_t)gb_random_next(&random), (uint32_t)i + 1);
        swap(into.sources, i, other);
        swap(into.targets, i, other);
    }
    return count;
}

static size_t count_negatives(const gb_edge_rounds *self, size_t edges)
{
    return (edges + self->sharing - 1) / self->sharing * self->settings.negative;
}

/* With one order, `first` and `second` are the same. */
static void make_room(const gb_edge_rounds *self, edge_batch *batch, size_t count)
{
    if (count <= batch->room)
        return;
    const size_t each = 2 * count + count_negatives(self, count);
    const size_t gap = self->settings.order == GB_BOTH_ORDERS ? each : 0;
    uint32_t *at = batch->memory = gb_resize(batch->memory, each + gap, sizeof *batch->memory);
    batch->first = (edge_slots){at, at + count, at + 2 * count};
    at += gap;
    batch->second = (edge_slots){at, at + count, at + 2 * count};
    batch->room = count;
}

static void release_batch(void *batch)
{
    free(((edge_batch *)batch)->memory);
}

static void draw_negatives(const gb_edge_rounds *self, const rounds_piece *piece, uint32_t *nodes,
                           size_t count)
{
    gb_draw_negatives(&self->noise[self->target_part].members, self->settings.seed, piece,
                      (double)count_negatives(self, piece->round_count), nodes, count);
    for (size_t i = 0; i < count; i++)
        nodes[i] = gb_part_member(self->graph->parts, self->target_part, nodes[i]);
}

static void list_nodes(edge_slots nodes, size_t edges, size_t negatives, round_keys *inputs,
                       round_keys *outputs, edge_slots slots)
{
    round_keys_add_small(inputs, nodes.sources, edges, slots.sources);
    round_keys_add_small(outputs, nodes.targets, edges, slots.targets);
    round_keys_add_small(outputs, nodes.negatives, negatives, slots.negatives);
}

/* The table of the second order's vectors. Its output vectors are in the next. */
static size_t second_table(const gb_edge_rounds *self)
{
    return self->settings.order == GB_BOTH_ORDERS;
}

static gb_status list_piece(void *context, const rounds_piece *piece, void *taken, gb_error *err)
{
    (void)err;
    const gb_edge_rounds *self = context;
    edge_batch *batch = taken;
    make_room(self, batch, piece->count);
    /* The first order moves one vector from both ends of its edges, and overshoots if raised. */
    const double boost =
        self->settings.order == GB_FIRST_ORDER ? 1 : pow((double)piece->given.workers, 0.25);
    batch->rate = gb_piece_rate(self->settings.lr, boost, piece,
                                self->forward.visits.count + self->turned.visits.count);
    batch->negative_weight = self->noise[self->target_part].weight;
    const edge_slots nodes = batch->second; /* until they become its slots */
    batch->count = sample_edges(self, piece, nodes);
    const size_t negatives = count_negatives(self, batch->count);
    draw_negatives(self, piece, nodes.negatives, negatives);
    if (self->settings.order & GB_FIRST_ORDER)
        list_nodes(nodes, batch->count, negatives, piece->keys[0], piece->keys[0], batch->first);
    round_keys *const *keys = piece->keys + second_table(self);
    if (self->settings.order & GB_SECOND_ORDER)
        list_nodes(nodes, batch->count, negatives, keys[0], keys[1], batch->second);
    return GB_OK;
}

static void train_order(const gb_edge_rounds *self, const edge_batch *batch, edge_slots slots,
                        const rounds_rows *inputs, const rounds_rows *outputs, double *loss,
                        double *terms)
{
    const size_t negative = self->settings.negative;
    gb_tile_queue queue;
    row_worker_begin(self->worker, inputs, outputs, batch->rate, &queue);
    queue.job.negative_rate *= batch->negative_weight;
    for (size_t at = 0; at < batch->count; at += self->sharing, slots.negatives += negative)
        gb_tile_queue_add_pairs(&queue, slots.sources + at, slots.targets + at,
                                GB_MIN(self->sharing, batch->count - at), slots.negatives,
                                negative);
    gb_tile_queue_finish(&queue, loss, terms);
}

static void train_piece(void *context, void *taken, const rounds_rows *rows, double *loss,
                        double *terms)
{
    const gb_edge_rounds *self = context;
    const edge_batch *batch = taken;
    if (self->settings.order & GB_FIRST_ORDER)
        train_order(self, batch, batch->first, rows, rows, loss, terms);
    rows += second_table(self);
    if (self->settings.order & GB_SECOND_ORDER)
        train_order(self, batch, batch->second, rows, rows + 1, loss, terms);
}

/* The largest share that a node has of either end of a block's edges. */
static double busiest_in_block(const gb_graph *graph)
{
    float most = 0;
    for (uint32_t node = 0; node < graph->node_count; node++)
        most = GB_MAX(most, GB_MAX(graph->shares[node].source, graph->shares[node].target));
    return (double)most * graph->parts;
}

gb_status gb_edge_rounds_new(const gb_line *settings, const gb_graph *graph,
                             const row_worker *worker, gb_edge_rounds **rounds, rounds_spec *spec,
                             gb_error *err)
{
    GB_AUTO(gb_edge_rounds_destroy) gb_edge_rounds *self = gb_alloc(1, sizeof *self);
    *self = (gb_edge_rounds){worker, *settings, graph,
                             gb_safe_sharing(SHARING, settings->lr, busiest_in_block(graph))};
    GB_TRY(weigh_parts(self, err));
    *spec = (rounds_spec){.piece_examples = PIECE_EDGES,
                          .context = self,
                          .batch_size = sizeof(edge_batch),
                          .list = list_piece,
                          .train = train_piece,
                          .release = release_batch};
    *rounds = GB_MOVE(self);
    return GB_OK;
}

void gb_edge_rounds_destroy(gb_edge_rounds **roundsp)
{
    gb_edge_rounds *self = *roundsp;
    if (!self)
        return;
    for (size_t part = 0; part < GB_COUNT(self->noise); part++)
        gb_sampler_release(&self->noise[part].members);
    free(self->forward.records);
    free(self->turned.records);
    gb_free(roundsp);
}

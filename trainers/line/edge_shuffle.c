#include "trainers/line/edge_shuffle.h"

#include "trainers/embedding/names.h"
#include "trainers/job_buckets.h"
#include "trainers/line/blocks.h"
#include "trainers/line/edge_drafts.h"

#include <stdlib.h>

enum { BUFFER_EDGES = 1 << 17, SMALLEST_PILE = 1 << 17, PILE_GROWTH = 4096, TASKS_A_THREAD = 2 };

static const gb_member plan_schema[] = {
    GB_REQUIRED(shuffle_plan, seed),         GB_REQUIRED(shuffle_plan, parts),
    GB_REQUIRED(shuffle_plan, bucket_piles), GB_REQUIRED(shuffle_plan, task_piles),
    GB_REQUIRED(shuffle_plan, mean_weight),  {0}};

shuffle_plan shuffle_plan_for(uint64_t seed, uint32_t parts, uint64_t edges, double mean_weight,
                              uint64_t threads)
{
    const uint64_t buckets = gb_bucket_count(parts);
    const double pile = fmax(sqrt((double)edges * PILE_GROWTH), SMALLEST_PILE);
    const uint64_t bucket_piles = (uint64_t)ceil((double)edges / (double)buckets / pile);
    const uint64_t fitting = (uint64_t)(pile * (double)buckets / (double)edges);
    const uint64_t even = edges < SMALLEST_PILE ? buckets : buckets / (TASKS_A_THREAD * threads);
    return (shuffle_plan){seed, parts, bucket_piles, GB_MAX(GB_MIN(fitting, even), 1), mean_weight};
}

void shuffle_plan_write(const shuffle_plan *plan, gb_node settings)
{
    gb_encode(gb_put_map(settings, "shuffle"), plan_schema, plan);
}

static uint64_t pile_count(const shuffle_plan *plan)
{
    return gb_bucket_count((uint32_t)plan->parts) * plan->bucket_piles;
}

uint64_t shuffle_tasks(const shuffle_plan *plan)
{
    return (pile_count(plan) + plan->task_piles - 1) / plan->task_piles;
}

static gb_status read_plan(const stage_task *given, shuffle_plan *plan, gb_error *err)
{
    GB_TRY(gb_decode(gb_field(given->settings, "shuffle"), plan_schema, plan, err));
    if (plan->parts < 1 || plan->parts > GB_MOST_PARTS || plan->bucket_piles < 1 ||
        plan->bucket_piles > JOB_MOST_BUCKETS || pile_count(plan) > JOB_MOST_BUCKETS ||
        plan->task_piles < 1 || plan->task_piles > pile_count(plan) || !(plan->mean_weight > 0))
        return gb_fail(err, GB_INVALID_ARGUMENT, "no graph is shuffled in that way");
    return GB_OK;
}

typedef struct {
    shuffle_plan plan;
    uint32_t *rows, known; /* by the part's own number */
    uint8_t *parts;        /* likewise */
    bucket_writer piles;
} dealer;

static void release_dealer(dealer *self)
{
    free(self->rows);
    free(self->parts);
    bucket_writer_close(&self->piles);
}

/* `first` is the place of the first edge in the whole input. `weights` may be NULL. */
static gb_status deal_edges(dealer *self, uint64_t first, uint32_t (*pairs)[2],
                            const double *weights, size_t count, gb_error *err)
{
    const shuffle_plan plan = self->plan;
    const gb_random random = gb_random_stream(plan.seed, UINT64_MAX);
    for (size_t i = 0; i < count; i++) {
        const uint32_t source = pairs[i][0], target = pairs[i][1];
        const double weight = (weights ? weights[i] : 1) / plan.mean_weight;
        if (source >= self->known || target >= self->known || !(weight >= 0 && weight < 0x1p40))
            return job_file_damaged(DRAFT_EDGES, err);
        /* If all weights are the same, rounding in the mean must not cut every edge in two. */
        const uint64_t pieces = weight == 1 ? 1 : (uint64_t)ceil(weight * (1 - 1e-6));
        const double chance = pieces > 1 ? weight / (double)pieces : weight;
        const gb_edge_record record = {self->rows[source], self->rows[target],
                                       (uint32_t)(GB_MIN(chance, 1) * UINT32_MAX)};
        const uint32_t bucket = self->parts[source] * (uint32_t)plan.parts + self->parts[target];
        gb_random own = {gb_random_at(random, first + i)};
        for (uint64_t piece = 0; piece < pieces; piece++) {
            const uint32_t bits = (uint32_t)(piece ? gb_random_next(&own) : own.state);
            const uint32_t pile = bucket * (uint32_t)plan.bucket_piles +
                                  gb_random_below(bits, (uint32_t)plan.bucket_piles);
            GB_TRY(bucket_writer_add(&self->piles, pile / (uint32_t)plan.task_piles, &record,
                                     sizeof record, err));
        }
    }
    return GB_OK;
}

static gb_status begin_deal(const stage_task *given, dealer *self, gb_error *err)
{
    GB_TRY(read_plan(given, &self->plan, err));
    GB_TRY(names_of_part(given, &self->rows, &self->known, err));
    if (!(self->parts = gb_try_alloc(self->known, 1)))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to shuffle the edges");
    for (uint32_t id = 0; id < self->known; id++)
        self->parts[id] = (uint8_t)gb_part_of((uint32_t)self->plan.parts, self->rows[id]);
    return bucket_writer_open(given->files, DEALT_EDGES, given->number, shuffle_tasks(&self->plan),
                              &self->piles, err);
}

gb_status shuffle_deal(const stage_task *given, gb_error *err)
{
    uint64_t before, edges, weighted;
    GB_TRY(stage_number_of_task(given, "edges_before", &before, err));
    GB_TRY(stage_number_of_task(given, "edges", &edges, err));
    GB_TRY(stage_number_of_task(given, "weighted", &weighted, err));
    GB_AUTO(release_dealer) dealer self = {0};
    GB_TRY(begin_deal(given, &self, err));
    GB_AUTO(gb_free) uint32_t(*pairs)[2] = gb_resize(NULL, BUFFER_EDGES, sizeof *pairs);
    GB_AUTO(gb_free)
    double *weights = weighted ? gb_resize(NULL, BUFFER_EDGES, sizeof *weights) : NULL;
    for (uint64_t first = 0; first < edges; first += BUFFER_EDGES) {
        const size_t count = GB_MIN(edges - first, BUFFER_EDGES);
        const job_read reads[] = {{job_file_numbered(DRAFT_EDGES, given->number),
                                   first * sizeof *pairs, count * sizeof *pairs, pairs},
                                  {job_file_numbered(DRAFT_WEIGHTS, given->number),
                                   first * sizeof *weights, count * sizeof *weights, weights}};
        GB_TRY(stage_check(given, err));
        GB_TRY(job_files_read(given->files, reads, weighted ? 2 : 1, err));
        GB_TRY(deal_edges(&self, before + first, pairs, weights, count, err));
    }
    return bucket_writer_commit(&self.piles, err);
}

void gb_shuffle_records(gb_edge_record *records, size_t count, gb_random *random)
{
    gb_random local = *random;
    for (; count > 1; count--) {
        const uint32_t chosen = gb_random_below((uint32_t)gb_random_next(&local), (uint32_t)count);
        const gb_edge_record last = records[count - 1];
        records[count - 1] = records[chosen];
        records[chosen] = last;
    }
    *random = local;
}

/* For a task of several piles, which are then whole buckets. It keeps the order within each. */
static gb_status sort_into_piles(const shuffle_plan *plan, uint64_t first, bucket_contents *dealt,
                                 size_t count, uint64_t *lengths, gb_error *err)
{
    const gb_edge_record *records = (const gb_edge_record *)(void *)dealt->data;
    GB_AUTO(gb_free) uint16_t *piles = gb_try_alloc(count, sizeof *piles);
    GB_AUTO(gb_free) gb_edge_record *sorted = gb_try_alloc(count, sizeof *sorted);
    GB_AUTO(gb_free) uint64_t *next = gb_alloc(plan->task_piles, sizeof *next);
    if (!piles || !sorted)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to shuffle the edges");
    for (size_t i = 0; i < count; i++) {
        const uint64_t pile =
            gb_bucket_of((uint32_t)plan->parts, records[i].source, records[i].target) - first;
        if (pile >= plan->task_piles)
            return job_file_damaged(DEALT_EDGES, err);
        lengths[piles[i] = (uint16_t)pile]++;
    }
    for (size_t pile = 1; pile < plan->task_piles; pile++)
        next[pile] = next[pile - 1] + lengths[pile - 1];
    for (size_t i = 0; i < count; i++)
        sorted[next[piles[i]]++] = records[i];
    free(dealt->data);
    dealt->data = (char *)GB_MOVE(sorted);
    return GB_OK;
}

gb_status shuffle_piles(const stage_task *given, gb_error *err)
{
    shuffle_plan plan;
    GB_TRY(read_plan(given, &plan, err));
    gb_reader in = gb_read(given->settings, err);
    const uint64_t parts = gb_need_u64(&in, "parts", 1, JOB_MOST_BUCKETS);
    GB_TRY(in.status);
    GB_AUTO(bucket_contents_release) bucket_contents dealt = {0};
    GB_TRY(job_bucket_read(given->files, DEALT_EDGES, parts, given->number, &dealt, err));
    const uint64_t bytes = dealt.starts[parts], first = given->number * plan.task_piles;
    GB_AUTO(gb_free) uint64_t *lengths = gb_alloc(plan.task_piles, sizeof *lengths);
    if (plan.task_piles > 1)
        GB_TRY(sort_into_piles(&plan, first, &dealt, bytes / sizeof(gb_edge_record), lengths, err));
    else
        lengths[0] = bytes / sizeof(gb_edge_record);
    gb_edge_record *records = (gb_edge_record *)(void *)dealt.data;
    for (size_t i = 0; i < plan.task_piles; records += lengths[i++]) {
        gb_random random = gb_random_stream(plan.seed, UINT64_MAX - 1 - (first + i));
        GB_TRY(stage_check(given, err));
        gb_shuffle_records(records, lengths[i], &random);
    }
    const size_t size = (size_t)((char *)records - dealt.data);
    gb_put_u64(given->result, "bytes", size);
    gb_put_plain_array(given->result, "lengths", (gb_array){GB_UINT64, plan.task_piles, lengths});
    return job_files_put(given->files, job_file_numbered(GB_GRAPH_RECORDS, given->number).text,
                         dealt.data, size, err);
}

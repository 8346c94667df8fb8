#include "trainers/mlp/plan.h"

#include "common/base/random.h"
#include "protocol/reader.h"

#include <math.h>

const char *const gb_schedule_names[] = {"linear", "cosine", "constant", NULL};

static uint64_t divide_up(uint64_t a, uint64_t b)
{
    return (a + b - 1) / b;
}

static uint64_t within(uint64_t value, uint64_t least, uint64_t most)
{
    return GB_MIN(GB_MAX(value, least), most);
}

/* On many workers a round is a few steps, in which a worker's own momentum would not get going. So
 * the merger's takes its place, and the steps are as long as it would have made them. Only clipping
 * and a falling rate make those safe. */
static bool suits_plain_steps(const gb_mlp_plan *plan, uint64_t workers)
{
    enum { LEAST_WORKERS = 4 };
    return workers >= LEAST_WORKERS && plan->lr == 0 && plan->momentum < 0 && !plan->anchored &&
           plan->clip > 0 && plan->clip <= 1 && plan->schedule != GB_SCHEDULE_CONSTANT;
}

void gb_mlp_plan_complete(gb_mlp_plan *plan, uint64_t workers)
{
    enum { LEAST_EPOCHS = 10, WANTED_STEPS = 2000, LEAST_STEPS_OF_A_WORKER = 512, LEAST_BATCH = 8 };
    /* The more workers share the rows, the more rounds the merger needs to add up their work. */
    const uint64_t rounds = within(8 + workers * workers / 2, 25, 128);
    /* A merge costs about as much as training on 100 rows, however large the network is. */
    enum { ROWS_OF_A_ROUND = 4096 };
    const bool plain = suits_plain_steps(plan, workers), chooses_batch = !plan->batch;
    const uint64_t usual_batch = 32 * within(plan->rows / 4096, 1, 4);
    if (chooses_batch)
        plan->batch = usual_batch;
    if (!plan->epochs)
        plan->epochs = GB_MAX(divide_up(gb_mlp_averaged_workers(workers) * WANTED_STEPS *
                                            GB_MIN(plan->batch, plan->rows),
                                        plan->rows),
                              LEAST_EPOCHS);
    if (chooses_batch && plain)
        plan->batch = within(plan->epochs * plan->rows / workers / LEAST_STEPS_OF_A_WORKER,
                             LEAST_BATCH, usual_batch);
    /* A larger batch has less noise, and so bears a longer step. */
    if (plain)
        plan->lr = (usual_batch > 32 ? 1 : 0.5) * (double)within(plan->batch, 8, 32) / 32;
    else if (plan->lr == 0)
        plan->lr = 0.05 * (double)within(plan->batch, 8, 128) / 32;
    if (plan->momentum < 0)
        plan->momentum = plain ? 0 : 0.9;
    plan->batch = GB_MIN(plan->batch, plan->rows);
    const uint64_t steps = plan->epochs * plan->rows / plan->batch;
    if (!plan->local_batches)
        plan->local_batches =
            within(steps / workers / rounds, 1, divide_up(ROWS_OF_A_ROUND, plan->batch));
    plan->local_batches = GB_MIN(plan->local_batches, steps + 1);
}

uint64_t gb_mlp_plan_most_workers(gb_mlp_plan plan, size_t weights)
{
    /* The second takes about a twentieth of a second. */
    static const double least_rows = 8192, least_weights_times_rows = 5e8;
    gb_mlp_plan_complete(&plan, 1);
    const double rows = (double)plan.epochs * (double)plan.rows;
    const double workers =
        fmin(rows / least_rows, rows * (double)weights / least_weights_times_rows);
    return (uint64_t)fmin(fmax(workers, 1), UINT32_MAX);
}

void gb_mlp_plan_write(const gb_mlp_plan *plan, gb_node map)
{
    gb_put_u64(map, "rows", plan->rows);
    gb_put_u64(map, "epochs", plan->epochs);
    gb_put_u64(map, "batch", plan->batch);
    gb_put_u64(map, "local_batches", plan->local_batches);
    gb_put_u64(map, "seed", plan->seed);
    gb_put_f64(map, "lr", plan->lr);
    gb_put_f64(map, "momentum", plan->momentum);
    gb_put_f64(map, "weight_decay", plan->weight_decay);
    gb_put_bool(map, "anchored", plan->anchored);
    gb_put_f64(map, "new_share", plan->new_share);
    gb_put_u64(map, "known_outputs", plan->known_outputs);
    gb_put_f64(map, "clip", plan->clip);
    gb_put_str(map, "schedule", gb_schedule_names[plan->schedule]);
    gb_put_f64(map, "start_error", plan->start_error);
}

gb_status gb_mlp_plan_read(gb_node map, gb_mlp_plan *plan, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    plan->rows = gb_need_u64(&in, "rows", 1, UINT64_C(1) << 40);
    plan->epochs = gb_need_u64(&in, "epochs", 1, INT64_MAX / plan->rows);
    plan->batch = gb_need_u64(&in, "batch", 1, GB_MOST_BATCH);
    plan->local_batches = gb_need_u64(&in, "local_batches", 1, GB_MOST_LOCAL_BATCHES);
    plan->seed = gb_need_u64(&in, "seed", 0, UINT64_MAX);
    plan->lr = gb_need_f64(&in, "lr");
    plan->momentum = gb_need_f64(&in, "momentum");
    plan->weight_decay = gb_need_f64(&in, "weight_decay");
    plan->anchored = gb_opt_bool(&in, "anchored");
    plan->new_share = gb_need_f64(&in, "new_share");
    plan->known_outputs = gb_need_u64(&in, "known_outputs", 0, UINT64_MAX);
    plan->clip = gb_need_f64(&in, "clip");
    plan->start_error = gb_need_f64(&in, "start_error");
    const char *name = gb_need_str(&in, "schedule");
    GB_TRY(in.status);
    unsigned schedule;
    GB_TRY(gb_name_index(gb_schedule_names, name, &schedule, err));
    plan->schedule = schedule;
    return GB_OK;
}

gb_step gb_mlp_plan_step(const gb_mlp_plan *plan, double share)
{
    const double factors[] = {[GB_SCHEDULE_LINEAR] = 1 - share,
                              [GB_SCHEDULE_COSINE] = (1 + cos(M_PI * share)) / 2,
                              [GB_SCHEDULE_CONSTANT] = 1};
    return (gb_step){(float)(plan->lr * factors[plan->schedule]), (float)plan->momentum,
                     (float)plan->weight_decay, (float)plan->clip};
}

/* Each epoch reads the file's blocks in an order of its own. They are a few rows long, to save
 * system calls, yet so many that each task has a fair sample of a sorted file. */
typedef struct {
    uint64_t rows, in_file, in_task;
} blocks;

static blocks blocks_of(const gb_mlp_plan *plan)
{
    enum { LEAST_IN_FILE = 4096, LEAST_IN_TASK = 256, MOST_ROWS = 16 };
    const uint64_t task_rows = plan->batch * plan->local_batches;
    const uint64_t rows =
        within(GB_MIN(plan->rows / LEAST_IN_FILE, task_rows / LEAST_IN_TASK), 1, MOST_ROWS);
    return (blocks){rows, divide_up(plan->rows, rows), task_rows / rows};
}

uint64_t gb_mlp_plan_tasks(const gb_mlp_plan *plan)
{
    const blocks cut = blocks_of(plan);
    return divide_up(plan->epochs * cut.in_file, cut.in_task);
}

/* A random permutation of 0..count-1 that takes no memory: a Feistel network, applied until the
 * result is in range. */
static uint64_t permute(uint64_t index, uint64_t count, gb_random key)
{
    enum { ROUNDS = 4 };
    const int half = (65 - __builtin_clzll(count)) / 2;
    const uint64_t mask = (UINT64_C(1) << half) - 1;
    do {
        for (uint64_t round = 0; round < ROUNDS; round++) {
            const uint64_t low = index & mask;
            index =
                low << half | ((index >> half ^ gb_random_at(key, low * ROUNDS + round)) & mask);
        }
    } while (index >= count);
    return index;
}

static void shuffle(gb_sample *samples, gb_sample_layout layout, size_t count, gb_random random)
{
    const size_t size = gb_sample_size(layout);
    gb_sample *spare = gb_sample_at(samples, layout, count);
    for (size_t left = count; left > 1; left--) {
        gb_sample *last = gb_sample_at(samples, layout, left - 1);
        gb_sample *drawn = gb_sample_at(
            samples, layout, gb_random_below((uint32_t)gb_random_next(&random), (uint32_t)left));
        memcpy(spare, drawn, size);
        memmove(drawn, last, size);
        memcpy(last, spare, size);
    }
}

gb_status gb_mlp_plan_draw(const gb_mlp_plan *plan, const gb_sample_file *file, uint64_t task,
                           gb_sample *samples, size_t *count, gb_error *err)
{
    const gb_sample_layout layout = gb_sample_file_layout(file);
    const blocks cut = blocks_of(plan);
    GB_AUTO(gb_free) job_range *runs = gb_alloc(cut.in_task, sizeof *runs);
    size_t used = *count = 0;
    for (uint64_t at = task * cut.in_task; used < cut.in_task; at++) {
        const uint64_t epoch = at / cut.in_file;
        if (epoch >= plan->epochs)
            break;
        const uint64_t first =
            cut.rows * permute(at % cut.in_file, cut.in_file, gb_random_stream(plan->seed, epoch));
        runs[used] = (job_range){first, GB_MIN(cut.rows, plan->rows - first)};
        *count += runs[used++].size;
    }
    GB_TRY(gb_sample_file_gather(file, runs, used, false, samples, err));
    if (cut.rows > 1)
        shuffle(samples, layout, *count, gb_random_stream(~plan->seed, task));
    return GB_OK;
}

gb_status gb_mlp_plan_diverged(const gb_mlp_plan *plan, gb_error *err)
{
    return gb_fail(err, GB_FAILED, "training diverged; lower --lr, which was %g%s", plan->lr,
                   plan->momentum > 0.9 ? ", or --momentum" : "");
}

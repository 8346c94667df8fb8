#include "trainers/embedding/pacing.h"

#include <math.h>

enum {
    /* A damped row moves only so far for each flight, so a small job needs short ones. */
    LEAST_FLIGHTS = 1000,
    LEAST_UNDAMPED_FLIGHTS = 100,
    LEAST_BATCH = 64,
    MOST_BATCH_PAIRS = 1 << 18,
};

/* The rate holds for this share of the job, and then falls linearly. Its mean is then 0.55 of the
 * first, as in gensim with two threads, whose schedule steps down once an epoch. */
static const double hold = 0.1;
/* The last rate, as a share of the first. */
static const double final_rate = 1e-4;
/* Untrained vectors score ln 2. Far above that, steps overshoot and feed on each other. */
static const double diverged_error = 5;

size_t gb_pace_batch(gb_pace pace, gb_batcher_task task)
{
    const double undamped =
        fmin(GB_FIRST_CAP / (pace.lr * pace.busiest), pace.positions / LEAST_UNDAMPED_FLIGHTS);
    const double in_flight =
        fmin(pace.most_in_flight, fmax(pace.positions / LEAST_FLIGHTS, undamped));
    const size_t positions = (size_t)(in_flight / (double)task.batches_in_flight);
    return GB_MAX(GB_MIN(GB_MAX(positions, LEAST_BATCH), MOST_BATCH_PAIRS / pace.most_pairs), 1);
}

double gb_rate_at(double lr, double progress)
{
    return lr * fmax(fmin((1 - progress) / (1 - hold), 1), final_rate);
}

gb_status gb_check_divergence(double error, gb_error *err)
{
    if (error <= diverged_error)
        return GB_OK;
    return gb_fail(err, GB_FAILED, "training diverged, with an error of %.3g; lower --lr", error);
}

double gb_pace_rate(gb_pace pace, gb_batcher_task task, double within)
{
    return gb_rate_at(pace.lr, ((double)task.task + within) / (double)task.tasks);
}

/* How a job trains a network, and which rows each of its tasks takes. A task is one round. */
#pragma once

#include "trainers/mlp/backprop.h"
#include "trainers/mlp/sample_file.h"

/* In the job's scratch directory. */
#define GB_MLP_START_FILE "start"
#define GB_MLP_ROWS_FILE "rows"
#define GB_MLP_VALID_FILE "valid"

/* Of the merger, which lowers it for fewer than 10 workers. */
#define GB_MLP_OUTER_MOMENTUM 0.9

enum { GB_MOST_BATCH = 1 << 16, GB_MOST_LOCAL_BATCHES = 1 << 14 };

typedef enum { GB_SCHEDULE_LINEAR, GB_SCHEDULE_COSINE, GB_SCHEDULE_CONSTANT } gb_schedule;
/* Ends with NULL. */
extern const char *const gb_schedule_names[];

typedef struct {
    uint64_t rows, epochs, batch, local_batches, seed;
    double lr, momentum, weight_decay, clip;
    gb_schedule schedule;
    bool anchored;          /* weights decay towards their start, which was trained before */
    double new_share;       /* of each target; the rest comes from that start, as in teacher.h */
    uint64_t known_outputs; /* of that start */
    double start_error;     /* typical of a model that knows nothing of these rows */
} gb_mlp_plan;

/* The merger's momentum adds up the steps of about four workers, and averages the rest. So the
 * weights go as far as they would in all the job's steps divided by this. */
static inline uint64_t gb_mlp_averaged_workers(uint64_t workers)
{
    return (workers + 3) / 4;
}

/* How many workers the job has work for. More would only average away the few steps that it has. */
uint64_t gb_mlp_plan_most_workers(gb_mlp_plan plan, size_t weights);

/* Chooses the epochs, rate, batch and local batches that are 0, and a momentum that is negative. */
void gb_mlp_plan_complete(gb_mlp_plan *plan, uint64_t workers);

void gb_mlp_plan_write(const gb_mlp_plan *plan, gb_node map);
gb_status gb_mlp_plan_read(gb_node map, gb_mlp_plan *plan, gb_error *err);

uint64_t gb_mlp_plan_tasks(const gb_mlp_plan *plan);

/* The step once `share` of the job is done. */
gb_step gb_mlp_plan_step(const gb_mlp_plan *plan, double share);

/* Reads a task's rows in random order: at most batch * local_batches of them. `samples` has room
 * for one more. */
gb_status gb_mlp_plan_draw(const gb_mlp_plan *plan, const gb_sample_file *file, uint64_t task,
                           gb_sample *samples, size_t *count, gb_error *err);

/* Fails with advice. */
gb_status gb_mlp_plan_diverged(const gb_mlp_plan *plan, gb_error *err);

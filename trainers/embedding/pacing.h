/* How fast a worker trains embeddings: the size of its batches, their rate, and each row's share of
 * that rate. A position is a word in the text, or a sampled edge. */
#pragma once

#include "trainers/embedding/damping.h"

typedef struct {
    uint64_t task, tasks;
    /* How many batches all workers together have between their dot and their adjust. */
    uint64_t batches_in_flight;
    const gb_damping *damping; /* which changes as the batches' losses come in */
} gb_batcher_task;

typedef struct {
    double lr;
    double positions;      /* in the whole job */
    double most_in_flight; /* positions, over all workers; more need fewer messages */
    size_t most_pairs;     /* that a position makes */
    double busiest;        /* the most examples that any row expects from a position */
} gb_pace;

/* Positions in a batch. */
size_t gb_pace_batch(gb_pace pace, gb_batcher_task task);

/* `progress` is the share of the job that is done. */
double gb_rate_at(double lr, double progress);
/* Fails with advice if the mean loss says that training has diverged. */
gb_status gb_check_divergence(double error, gb_error *err);

/* `within` is the share of the task that is done. */
double gb_pace_rate(gb_pace pace, gb_batcher_task task, double within);

static inline void gb_examples_start_group(gb_examples *batch, size_t inputs, size_t outputs)
{
    batch->groups[batch->group_words++] = (uint32_t)inputs;
    batch->groups[batch->group_words++] = (uint32_t)outputs;
}

/* Adds the rows of some ids, in the block that begins at `first_row`. */
static inline void gb_examples_add_rows(gb_examples *batch, const uint32_t *ids, size_t count,
                                        uint32_t first_row, gb_scales side)
{
    uint32_t *rows = batch->groups + batch->group_words;
    uint16_t *scales = batch->scales + batch->row_count;
    for (size_t i = 0; i < count; i++) {
        const uint32_t id = ids[i];
        rows[i] = first_row + id;
        scales[i] = gb_scale_of(side, id);
    }
    batch->group_words += count;
    batch->row_count += count;
}

/* What word2vec and LINE share when they train in rounds (trainers/rounds/rounds.h). */
#pragma once

#include "trainers/embedding/rate_shares.h"
#include "trainers/embedding/sampler.h"
#include "trainers/embedding/store.h"
#include "trainers/embedding/tile_queue.h"
#include "trainers/rounds/rounds.h"

#include <math.h>
#include <stdlib.h>

/* A round's copy of the rows should not take more. */
#define GB_ROUND_BYTES 134217728.0

/* Start with zeros. */
typedef struct {
    vector_store store;
    row_rounds *rounds;
    gb_tile_kernel *kernel;
    uint32_t count;
    const gb_rate_share *earlier; /* NULL unless a model is continued */
    float *shares[2];             /* of inputs and of outputs; NULL while all are 1 */
} row_worker;

/* Fills in the spec's pace and tables, each of which has the key set of its number.
 * `count` words or nodes are trained, and it borrows the `shares`, which may be NULL. */
gb_status row_worker_open(row_worker *worker, gb_client *client, gb_node settings, uint32_t count,
                          const gb_rate_share *shares, rounds_spec *spec, gb_error *err);
void row_worker_close(row_worker *worker);

/* Gives the rows the shares that they had at the start, for the caller to change. */
gb_status row_worker_reset_shares(row_worker *worker, gb_error *err);

/* Begins to train the round's copies of two tables, which may be the same. */
void row_worker_begin(const row_worker *worker, const rounds_rows *inputs,
                      const rounds_rows *outputs, float rate, gb_tile_queue *queue);

gb_status row_worker_train(row_worker *worker, task given, uint64_t count, double *error,
                           gb_error *err);

/* For a piece of a task of `count` examples. The shards average the changes that agree, so more
 * workers need a `boost`. A rate that is high already gets less of it. */
float gb_piece_rate(double lr, double boost, const rounds_piece *piece, uint64_t count);

static inline gb_random gb_piece_random(uint64_t seed, const rounds_piece *piece)
{
    return gb_random_stream(gb_random_stream(seed, piece->given.number).state, piece->first);
}

/* How many examples may share their negatives, if the busiest row is in that share of them. Those
 * that meet in a row add up their steps, without seeing each other's effect. */
size_t gb_safe_sharing(size_t most, double lr, double busiest);

/* The negatives of a round go round a pool, since each new one is a row to pull and push. */
double gb_pool_size(double draws);
/* `round_draws` is about how many the whole round needs. */
void gb_draw_negatives(const gb_sampler *sampler, uint64_t seed, const rounds_piece *piece,
                       double round_draws, uint32_t *ids, size_t count);

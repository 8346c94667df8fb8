/* A worker's part in word2vec and LINE. By columns it trains the matrix where it lies: only row
 * numbers, dot products and coefficients cross the network. */
#pragma once

#include "trainers/embedding/by_rows.h"
#include "trainers/embedding/pacing.h"

/* The first member of a kind's state in a worker. Start with zeros. */
typedef struct {
    gb_rate_share *rate_shares; /* NULL unless the job continues a model */
    row_worker rows;            /* for the kind to open, if the job is by rows */
    vector_store columns;
    gb_damping damping; /* all that one task hands to the next */
} embedding_worker;

/* `count` is the number of words or nodes that the job trains. */
gb_status embedding_open(embedding_worker *worker, gb_client *client, job_files *files,
                         gb_node settings, uint32_t count, gb_error *err);
void embedding_close(embedding_worker *worker);
void embedding_carry(void *state, gb_node map);

/* The task, as a batcher must know it. */
gb_batcher_task embedding_task(const embedding_worker *worker, task given);

/* Fills in the next batch, or returns false. */
typedef bool batch_source(void *batcher, gb_examples *batch);

/* Trains on every batch of the source, and returns once the shards have applied them all. Gives
 * the mean error; NaN if there were no examples. */
gb_status embedding_train(embedding_worker *worker, task given, batch_source *next, void *batcher,
                          double *error, gb_error *err);

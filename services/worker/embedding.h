/* Trains an embedding matrix where it lies: only row numbers, dot products and coefficients cross
 * the network. */
#pragma once

#include "client/client.h"
#include "learn/embed_batch.h"

typedef struct {
    void *context;
    /* Fills in the next batch, or returns false. */
    bool (*next)(void *context, gb_examples *batch);
    /* Hears the loss of each batch as soon as it is known. */
    void (*observe)(void *context, gb_loss loss);
} batch_source;

/* How many batches each of that many workers keeps between its dot and its adjust. */
size_t embedding_depth(uint64_t workers);

/* Trains on every batch of the source, and returns once the shards have applied them all. */
gb_status embedding_train(gb_matrix *matrix, size_t depth, batch_source source, gb_loss *loss,
                          gb_error *err);

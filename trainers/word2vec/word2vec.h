/* The settings of a word2vec job, and how its tasks divide the corpus. formats/vectors/rows.h
 * has the layout of the model. */
#pragma once

#include "protocol/message.h"

#define GB_WORD2VEC_MAX_WINDOW 200
#define GB_WORD2VEC_MAX_NEGATIVE 200

typedef struct {
    uint64_t words, dim;
    uint64_t window, negative, min_count;
    uint64_t epochs, seed;
    double lr, subsample;
    bool cbow;
} gb_word2vec;

void gb_word2vec_write(const gb_word2vec *settings, gb_node map);
gb_status gb_word2vec_read(gb_node map, gb_word2vec *settings, gb_error *err);

/* `length` is the corpus's. Each chunk of it is a task in every epoch. */
uint64_t gb_word2vec_chunks(uint64_t length, uint64_t most_ids);
/* For --method columns. */
uint64_t gb_word2vec_column_chunks(uint64_t length);

typedef struct {
    uint64_t first;
    size_t count;
} gb_chunk;

/* Each epoch takes every chunk once, in its own order, since corpora are often sorted by topic. */
gb_chunk gb_word2vec_chunk(uint64_t seed, uint64_t length, uint64_t chunks, uint64_t task);

/* Skip-gram and CBOW in rounds: lists the rows of a piece of text, and cuts it into tiles. */
#pragma once

#include "trainers/embedding/by_rows.h"
#include "trainers/embedding/method.h"
#include "trainers/word2vec/odds.h"
#include "trainers/word2vec/word2vec.h"

/* For a corpus of `length` ids. The round is also the size of a task. */
row_costs gb_word_round_costs(const gb_word2vec *settings, const gb_lexicon *words, uint64_t length,
                              uint64_t workers);

/* Start with zeros. */
typedef struct {
    row_worker *worker;
    gb_word2vec settings;
    const uint64_t *counts;
    gb_word_odds odds;
    size_t sharing;   /* the most positions that have the same negatives */
    uint64_t workers; /* for whom the rows have their shares of the rate */
    /* The text of the task. */
    const uint32_t *ids;
    size_t count;
} gb_word_rounds;

/* `counts` has an entry for each of the first `words`, which are those in the corpus. It borrows
 * them, and gives all
 * of the spec but the tables and the pace. */
gb_status gb_word_rounds_init(gb_word_rounds *self, const gb_word2vec *settings,
                              const uint64_t *counts, uint32_t words, row_worker *worker,
                              rounds_spec *spec, gb_error *err);
void gb_word_rounds_release(gb_word_rounds *self);

/* Borrows a task's text until it is listed. */
gb_status gb_word_rounds_start(gb_word_rounds *self, const uint32_t *ids, size_t count,
                               uint64_t workers, gb_error *err);

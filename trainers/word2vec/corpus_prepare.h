/* Makes the files of corpus.h, in stages. */
#pragma once

#include "formats/tabular/sentences.h"
#include "formats/vectors/lexicon.h"
#include "trainers/trainer.h"

typedef struct {
    gb_sentence_options text;
    uint64_t min_count;
    const gb_lexicon *earlier; /* the words of the model to continue; empty if there is none */
} gb_corpus_options;

typedef struct {
    uint64_t lines, tokens, distinct; /* in the input */
    uint64_t kept_tokens, kept_words; /* at `min_count` or above, or in the earlier model */
    uint64_t length;                  /* of the corpus */
} gb_corpus_totals;

/* Fills `words` with those of the model. Memory grows with the vocabulary, not with the length of
 * the input or of its lines. */
gb_status gb_corpus_prepare(training *run, const gb_corpus_options *options, gb_lexicon *words,
                            gb_corpus_totals *totals, gb_error *err);

extern const stage_kind gb_corpus_stages[];

/* Text, parsed once into a file of word ids that any number of workers can read. Ids count from 0
 * by falling frequency, and by the words' bytes among equals. */
#pragma once

#include "protocol/error.h"

#include <stddef.h>
#include <stdint.h>

/* Stands among the ids where a line ended. Lines that keep no words leave no trace. */
#define GB_LINE_END UINT32_MAX

/* Optional. Called for each block of input, and several times a second while a pipe is silent.
 * Returning false stops the work with GB_INTERRUPTED. */
typedef struct {
    bool (*report)(void *context, uint64_t tokens);
    void *context;
} gb_corpus_watcher;

typedef struct {
    uint64_t lines, tokens, distinct; /* in the input */
    uint64_t kept_tokens, kept_words; /* at `min_count` or above */
} gb_corpus_totals;

/* Reads each input ("-" is standard input) once, and writes the file `path`. Memory grows with the
 * vocabulary, not with the length of the input or of its lines. A failure leaves no file. */
gb_status gb_corpus_prepare(const char *const *inputs, size_t input_count, uint64_t min_count,
                            const char *path, gb_corpus_watcher watcher, gb_corpus_totals *totals,
                            gb_error *err);

typedef struct gb_corpus gb_corpus;

/* Refuses a file that is damaged or has another format version. */
gb_status gb_corpus_open(const char *path, gb_corpus **corpus, gb_error *err);
void gb_corpus_destroy(gb_corpus **corpusp);

uint32_t gb_corpus_word_count(const gb_corpus *corpus);
/* How often each word occurs, by id; each at least 1. */
const uint64_t *gb_corpus_counts(const gb_corpus *corpus);
/* The words by id, read on the first call and owned by the corpus. */
gb_status gb_corpus_words(gb_corpus *corpus, const char *const **words, gb_error *err);

/* The number of ids and line ends. */
uint64_t gb_corpus_length(const gb_corpus *corpus);
/* Each id read is GB_LINE_END or below the word count. */
gb_status gb_corpus_read(const gb_corpus *corpus, uint64_t first, size_t count, uint32_t *ids,
                         gb_error *err);

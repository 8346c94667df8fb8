/* Text, parsed once into word ids that any number of workers can read. An id is the word's row in
 * the model, so ids count from 0 by falling frequency. */
#pragma once

#include "trainers/job_series.h"

/* Stands among the ids where a line ended. Lines that keep no words leave no trace. */
#define GB_LINE_END UINT32_MAX

/* The job's files: the series of the ids, and the words' counts. */
#define GB_CORPUS_IDS "corpus"
#define GB_CORPUS_COUNTS "counts"

/* Start with zeros. */
typedef struct {
    job_series ids;
    uint32_t word_count;
    uint64_t *counts; /* by id; each at least 1 */
    uint64_t length;  /* the number of ids and line ends */
} gb_corpus;

gb_status gb_corpus_open(job_files *files, gb_corpus *corpus, gb_error *err);
void gb_corpus_close(gb_corpus *corpus);

/* Each id read is GB_LINE_END or below the word count. */
gb_status gb_corpus_read(const gb_corpus *corpus, uint64_t first, size_t count, uint32_t *ids,
                         gb_error *err);

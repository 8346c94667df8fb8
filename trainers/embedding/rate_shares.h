/* When a model is continued, each row learns at a share of the rate: as in AdaGrad, the root of the
 * share that the new input has of all that the row has seen. So a little new input refines a
 * vector, and doesn't replace it. */
#pragma once

#include "formats/vectors/lexicon.h"
#include "trainers/job_files.h"

/* For a word's vector, and for its output vector. */
typedef struct {
    float input, output;
} gb_rate_share;

/* What the earlier model has seen. */
typedef struct {
    const gb_lexicon *words;
    uint64_t uncounted; /* an estimate of the occurrences that its counts leave out */
    bool vectors_only;  /* its file has no counts and no output vectors */
} gb_history;

/* Sets `uncounted` for a file of vectors only. `words` are those of the new model. */
void gb_history_estimate(gb_history *history, const gb_lexicon *words);

/* Its occurrences, counted or not. */
double gb_history_total(gb_history history);

/* `words` are those of the new model, whose counts include the earlier ones. */
gb_status gb_rate_shares_save(gb_history history, const gb_lexicon *words, job_files *files,
                              gb_error *err);

/* By row, at least `count` of them. The caller frees them. */
gb_status gb_rate_shares_load(job_files *files, uint32_t count, gb_rate_share **shares,
                              gb_error *err);

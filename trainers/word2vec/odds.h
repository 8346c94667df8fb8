/* The chances of each word to be trained, and to be drawn as a negative. */
#pragma once

#include "trainers/embedding/sampler.h"

/* Start with zeros. */
typedef struct {
    uint32_t *keep; /* by word: its chance to survive subsampling, out of UINT32_MAX */
    gb_sampler negatives;
    double tokens, positions; /* in an epoch, before and after subsampling */
    double noise_total;
} gb_word_odds;

gb_status gb_word_odds_init(gb_word_odds *odds, const uint64_t *counts, uint32_t words,
                            double subsample, gb_error *err);
void gb_word_odds_release(gb_word_odds *odds);

/* Copies the ids that survive, and the ends of lines, and returns their number. `kept` may be
 * `ids`. */
size_t gb_subsample(const gb_word_odds *odds, const uint32_t *ids, size_t count, gb_random *random,
                    uint32_t *kept);

#include "trainers/word2vec/odds.h"

#include "trainers/word2vec/corpus.h"

#include <math.h>

static double keep_chance(double share, double subsample)
{
    return subsample > 0 ? fmin((sqrt(share / subsample) + 1) * subsample / share, 1) : 1;
}

gb_status gb_word_odds_init(gb_word_odds *odds, const uint64_t *counts, uint32_t words,
                            double subsample, gb_error *err)
{
    odds->keep = gb_try_alloc(words, sizeof *odds->keep);
    GB_AUTO(gb_free) double *noise = gb_try_alloc(words, sizeof *noise);
    if (!odds->keep || !noise)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the tables of the vocabulary");
    for (size_t word = 0; word < words; word++) {
        odds->tokens += (double)counts[word];
        odds->noise_total += noise[word] = pow((double)counts[word], GB_NOISE_POWER);
    }
    for (size_t word = 0; word < words; word++) {
        const double chance = keep_chance((double)counts[word] / odds->tokens, subsample);
        odds->keep[word] = (uint32_t)(chance * UINT32_MAX);
        odds->positions += chance * (double)counts[word];
        noise[word] /= odds->noise_total;
    }
    return gb_sampler_init(&odds->negatives, noise, words, err);
}

void gb_word_odds_release(gb_word_odds *odds)
{
    gb_sampler_release(&odds->negatives);
    gb_free(&odds->keep);
}

size_t gb_subsample(const gb_word_odds *odds, const uint32_t *ids, size_t count, gb_random *random,
                    uint32_t *kept)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t id = kept[length] = ids[i];
        const uint32_t chance = id == GB_LINE_END ? UINT32_MAX : odds->keep[id];
        length += (uint32_t)gb_random_next(random) <= chance;
    }
    return length;
}

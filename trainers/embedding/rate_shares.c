#include "trainers/embedding/rate_shares.h"

#include "common/base/memory.h"

#include <inttypes.h>
#include <math.h>

static const char file_name[] = "rates";

static double total_count(const gb_lexicon *words)
{
    double total = 0;
    for (uint32_t row = 0; row < words->count; row++)
        total += (double)words->counts[row];
    return total;
}

void gb_history_estimate(gb_history *history, const gb_lexicon *words)
{
    enum { RAREST = 5, FEW_IN = 20, FAR_MORE = 20 };
    if (!history->vectors_only)
        return;
    /* By Zipf's law, with the rarest word as common as the usual --min-count asks. The degrees of a
     * graph's nodes fall in much the same way. */
    const double known = history->words->count;
    double total = RAREST * known * log(1 + known);
    /* A longer input than the old would have brought new words, unless there are no more. */
    if (FEW_IN * (words->count - known) <= known)
        total = fmax(total, FAR_MORE * total_count(words));
    history->uncounted = (uint64_t)fmin(total, 0x1p62);
}

double gb_history_total(gb_history history)
{
    return total_count(history.words) + (double)history.uncounted;
}

gb_status gb_rate_shares_save(gb_history history, const gb_lexicon *words, job_files *files,
                              gb_error *err)
{
    GB_AUTO(gb_free) gb_rate_share *shares = gb_try_alloc(words->count, sizeof *shares);
    if (!shares)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %" PRIu32 " rates", words->count);
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *known = gb_vocabulary_new();
    for (uint32_t row = 0, id; row < history.words->count; row++)
        GB_TRY(gb_vocabulary_add_one(known, gb_lexicon_word(history.words, row), &id, err));
    /* What was not counted is taken to be spread over the words as all that was. */
    const double uncounted_ratio = (double)history.uncounted / total_count(words);
    for (uint32_t row = 0; row < words->count; row++) {
        const uint32_t old = gb_vocabulary_find(known, gb_lexicon_word(words, row));
        const double all = fmax((double)words->counts[row], 1);
        const double share = old == GB_NO_WORD ? 1
                                               : (all - (double)history.words->counts[old]) /
                                                     (all * (1 + uncounted_ratio));
        const float root = (float)sqrt(fmax(share, 0));
        shares[row] = (gb_rate_share){root, history.vectors_only ? 1 : root};
    }
    return job_files_put(files, file_name, shares, words->count * sizeof *shares, err);
}

gb_status gb_rate_shares_load(job_files *files, uint32_t count, gb_rate_share **sharesp,
                              gb_error *err)
{
    void *data = NULL;
    size_t size;
    GB_TRY(job_files_get(files, file_name, &data, &size, err));
    const gb_rate_share *shares = *sharesp = data;
    bool sound = size / sizeof *shares >= count;
    for (size_t row = 0; row < size / sizeof *shares; row++)
        sound &= shares[row].input >= 0 && shares[row].input <= 1 && shares[row].output >= 0 &&
                 shares[row].output <= 1;
    return sound ? GB_OK : job_file_damaged(file_name, err);
}

#include "trainers/word2vec/corpus.h"

#include <inttypes.h>

gb_status gb_corpus_open(job_files *files, gb_corpus *corpus, gb_error *err)
{
    void *counts = NULL;
    size_t size;
    GB_TRY(job_series_open(files, GB_CORPUS_IDS, &corpus->ids, err));
    GB_TRY(job_files_get(files, GB_CORPUS_COUNTS, &counts, &size, err));
    corpus->counts = counts;
    corpus->word_count = (uint32_t)GB_MIN(size / sizeof *corpus->counts, INT32_MAX);
    corpus->length = job_series_size(&corpus->ids) / sizeof(uint32_t);
    bool sound = corpus->word_count > 0;
    for (uint32_t id = 0; id < corpus->word_count; id++)
        sound &= corpus->counts[id] >= 1 && corpus->counts[id] <= corpus->length;
    return sound ? GB_OK : job_file_damaged(GB_CORPUS_COUNTS, err);
}

void gb_corpus_close(gb_corpus *corpus)
{
    job_series_close(&corpus->ids);
    gb_free(&corpus->counts);
}

gb_status gb_corpus_read(const gb_corpus *corpus, uint64_t first, size_t count, uint32_t *ids,
                         gb_error *err)
{
    if (first > corpus->length || count > corpus->length - first)
        return gb_fail(err, GB_OUT_OF_RANGE,
                       "%zu ids from %" PRIu64 " on are outside the corpus's %" PRIu64, count,
                       first, corpus->length);
    const job_range range = {first * sizeof *ids, count * sizeof *ids};
    GB_TRY(job_series_read(&corpus->ids, &range, 1, ids, err));
    uint32_t strays = 0;
    for (size_t i = 0; i < count; i++)
        strays |= ids[i] + 1 > corpus->word_count; /* GB_LINE_END wraps to 0 */
    return strays ? job_file_damaged(GB_CORPUS_IDS, err) : GB_OK;
}

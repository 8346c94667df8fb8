/* Text for word2vec, and with it gzip and the encodings that all readers share. */
#include "tests/fuzz/fuzz.h"
#include "tests/support/stages.h"
#include "trainers/word2vec/corpus.h"
#include "trainers/word2vec/corpus_prepare.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *folder = fuzz_begin();
    GB_AUTO(gb_free) char *path = fuzz_file("text", (gb_bytes){data, size});
    gb_corpus_totals totals;
    gb_error err;
    GB_AUTO(serial_run_release) serial_run job = {0};
    GB_AUTO(gb_lexicon_release) gb_lexicon words = {0};
    const gb_corpus_options options = {.min_count = 1, &(gb_lexicon){0}};
    if (serial_run_begin(&job, gb_corpus_stages, folder, path, &err) != GB_OK ||
        gb_corpus_prepare(&job.run, &options, &words, &totals, &err) != GB_OK)
        return 0;
    /* What was accepted must read back. */
    GB_AUTO(gb_corpus_close) gb_corpus corpus = {0};
    if (gb_corpus_open(job.run.files, &corpus, &err) != GB_OK || corpus.word_count != words.count)
        abort();
    return 0;
}

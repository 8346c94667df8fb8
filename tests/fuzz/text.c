/* Text for word2vec, and with it gzip and the encodings that all readers share. */
#include "learn/corpus.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO(gb_free) char *prepared = gb_format("%s/corpus", fuzz_begin());
    GB_AUTO(gb_free) char *path = fuzz_file("text", (gb_bytes){data, size});
    gb_corpus_totals totals;
    gb_error err;
    if (gb_corpus_prepare((const char *[]){path}, 1, 1, prepared, (gb_corpus_watcher){0}, &totals,
                          &err) != GB_OK)
        return 0;
    /* What was accepted must read back. */
    GB_AUTO(gb_corpus_destroy) gb_corpus *corpus = NULL;
    const char *const *words;
    if (gb_corpus_open(prepared, &corpus, &err) != GB_OK ||
        gb_corpus_words(corpus, &words, &err) != GB_OK)
        abort();
    return 0;
}

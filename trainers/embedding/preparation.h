/* What to parse into a prepared file, for text and for graphs. */
#pragma once

#include "formats/tabular/sentences.h"
#include "formats/vectors/lexicon.h"

typedef struct {
    const char *const *inputs; /* "-" is standard input */
    size_t input_count;
    const gb_lexicon *earlier; /* the words of the model to continue; empty if there is none */
    const char *path;          /* of the file to write; a failure leaves none */
    /* Optional. Hears how many words or edges have been read, after each block of input and several
     * times a second while a pipe is silent. Returning false stops the work with GB_INTERRUPTED. */
    bool (*report)(void *context, uint64_t count);
    void *context;
    gb_sentence_options text;
    gb_sentence_listener listener; /* needs no watcher */
} gb_preparation;

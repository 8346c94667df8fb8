/* The words or nodes of a model, by row, and how often each was seen. */
#pragma once

#include "formats/text/vocabulary.h"

/* All zeros is an empty one. */
typedef struct {
    uint32_t count;
    uint64_t *counts;
    char *text; /* the words, each ending in NUL */
    size_t text_bytes;
    size_t *offsets; /* into `text` */
    size_t capacity, text_capacity;
} gb_lexicon;

gb_status gb_lexicon_append(gb_lexicon *lexicon, const char *word, uint64_t count, gb_error *err);
void gb_lexicon_release(gb_lexicon *lexicon);

static inline const char *gb_lexicon_word(const gb_lexicon *lexicon, uint32_t row)
{
    return lexicon->text + lexicon->offsets[row];
}

/* The rows by falling count, and in their own order among equals. The caller frees them. */
gb_status gb_lexicon_by_count(const gb_lexicon *lexicon, uint32_t **rows, gb_error *err);

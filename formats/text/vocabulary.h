/* Counts words, and numbers them from 0 in order of first appearance. Spellings that
 * gb_unicode_normalize makes the same are one word, which is kept in that form. */
#pragma once

#include "formats/text/input.h"

#include <stdint.h>

/* The id of the empty word, which is not counted. */
#define GB_NO_WORD UINT32_MAX

typedef struct gb_vocabulary gb_vocabulary;

gb_vocabulary *gb_vocabulary_new(void);
void gb_vocabulary_destroy(gb_vocabulary **vocabularyp);

/* Counts each word and gives its id. Words hold no NUL, and are padded like any view. Hundreds at
 * a time are fastest, since their cache misses overlap. */
gb_status gb_vocabulary_add(gb_vocabulary *vocabulary, const gb_view *words, size_t count,
                            uint32_t *ids, gb_error *err);

/* The same for one word that is not padded. */
gb_status gb_vocabulary_add_one(gb_vocabulary *vocabulary, const char *word, uint32_t *id,
                                gb_error *err);
/* GB_NO_WORD if it is not there. */
uint32_t gb_vocabulary_find(const gb_vocabulary *vocabulary, const char *word);

uint32_t gb_vocabulary_size(const gb_vocabulary *vocabulary);
uint64_t gb_vocabulary_count(const gb_vocabulary *vocabulary, uint32_t id);
/* Lasts until the next add. */
const char *gb_vocabulary_word(const gb_vocabulary *vocabulary, uint32_t id);

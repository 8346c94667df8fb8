/* A file of questions for word vectors: scored pairs, or analogies. */
#pragma once

#include "formats/tabular/read_options.h"
#include "formats/text/input.h"
#include "formats/vectors/lexicon.h"

#include <locale.h>

typedef struct {
    uint32_t words[4]; /* ids in the task's vocabulary; a pair has two */
    uint32_t section;  /* of an analogy: how many sections have begun */
    double score;      /* of a pair */
} gb_question;

/* Start with zeros. */
typedef struct {
    bool analogies;
    gb_question *items;
    size_t count;
    gb_lexicon sections;
    gb_vocabulary *words; /* in upper case, unless case matters */
    locale_t letters;     /* 0 if case matters */
    char *folded;
} gb_word_task;

/* Tells the kind of task by the content. */
gb_status gb_word_task_read(gb_word_task *task, const char *path, gb_read_options format,
                            bool case_sensitive, gb_error *err);
void gb_word_task_release(gb_word_task *task);

/* The id that a model's word has in the task, or GB_NO_WORD. */
uint32_t gb_word_task_find(gb_word_task *task, const char *word);

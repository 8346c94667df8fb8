/* Text that lies in a column of a table, as if it were a file with a line for each row. */
#pragma once

#include "formats/tabular/read_options.h"

/* The flags' own texts. All zeros means: tell by the content. */
typedef struct {
    const char *column;
    gb_read_options reading; /* its format may also be "text" */
} gb_sentence_options;

gb_status gb_sentences_check_format(const char *name, gb_error *err);

// clang-format off
#define GB_SENTENCE_FLAGS(options)                                                                 \
    {"column", "COLUMN", "of a table: the one with the text, or with lists of words",              \
     .text = &(options).column},                                                                   \
    {"format", "NAME", "text, csv, jsonl, parquet or arrow (default: by content)",                 \
     .text = &(options).reading.format, .check = gb_sentences_check_format},                       \
    {"encoding", "NAME", "of text, such as latin1 or cp1252 (default: UTF-8)",                     \
     .text = &(options).reading.encoding, .check = gb_encoding_check},                             \
    {"separator", "TEXT", "between a table's cells, or tab or space (default: by content)",        \
     .text = &(options).reading.separator, .check = gb_read_check_separator},                      \
    {"header", "yes|no", "whether a row names a table's columns (default: by content)",            \
     .text = &(options).reading.header, .check = gb_read_check_header},                            \
    {"max-bad-rows", "N", "skip up to N rows of tables that can't be read",                    \
     .integer = &(options).reading.max_bad_rows}
// clang-format on

typedef struct {
    gb_input_watcher watcher;
    /* Optional. Hears which column is read, and of rows that were skipped. */
    void (*note)(void *context, const char *text);
    void *context;
    bool *has_told;    /* optional: set once a column was named, so that a folder names it once */
    uint64_t *skipped; /* optional: see gb_row_source */
} gb_sentence_listener;

/* Leaves plain text as it is, and puts in a table's place an input of its text, which can't be
 * split. The input must be whole, and only peeked at. The options are borrowed while it lasts. */
gb_status gb_sentences_open(gb_input **input, const gb_sentence_options *options,
                            gb_sentence_listener listener, gb_error *err);

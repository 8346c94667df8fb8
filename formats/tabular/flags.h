/* The flags of every command that reads rows. */
#pragma once

#include "formats/tabular/columns.h"
#include "formats/tabular/registry.h"

/* Entries for a table of gb_option. The first set a gb_read_options, and the others a
 * gb_column_choices. */
// clang-format off
#define GB_READ_FLAGS(options)                                                                     \
    {"format", "NAME", "of the input, such as csv, parquet or libsvm (default: by content)",       \
     .text = &(options).format, .check = gb_row_format_check},                                     \
    {"encoding", "NAME", "of text, such as latin1 or cp1252 (default: UTF-8)",                     \
     .text = &(options).encoding, .check = gb_encoding_check},                                     \
    {"separator", "TEXT", "between cells, or tab or space (default: by content)",                  \
     .text = &(options).separator, .check = gb_read_check_separator},                              \
    {"decimal", "MARK", "point or comma (default: by content)",                                    \
     .text = &(options).decimal, .check = gb_read_check_decimal},                                  \
    {"header", "yes|no", "whether a row names the columns (default: by content)",                  \
     .text = &(options).header, .check = gb_read_check_header},                                    \
    {"missing", "WORD", "a cell with this word is missing, like NA", .texts = &(options).missing}, \
    {"max-bad-rows", "N", "skip up to N rows that can't be read",                                  \
     .integer = &(options).max_bad_rows}

#define GB_COLUMN_FLAGS(choices)                                                                   \
    {"label", "COLUMN", "the column to predict, by name or number (default: by content)",          \
     .text = &(choices).label},                                                                    \
    {"numeric", "COLUMNS", "read these as quantities, as in age,3,7-9",                            \
     .texts = &(choices).numeric},                                                                 \
    {"categorical", "COLUMNS", "read these as categories or ids",                                  \
     .texts = &(choices).categorical},                                                             \
    {"ignore", "COLUMNS", "leave these out", .texts = &(choices).ignored},                         \
    {"weight", "COLUMN", "each row counts as often as this column says",                           \
     .text = &(choices).weight},                                                                   \
    {"positive", "LABEL", "the positive one of two classes (default: by their names)",             \
     .text = &(choices).positive},                                                                 \
    {"ignore-case", "COLUMNS", "in these, Paris and PARIS are one value",                          \
     .texts = &(choices).any_case},                                                                \
    {"case-sensitive", "COLUMNS", "in these, they are two (default: by content)",                  \
     .texts = &(choices).case_sensitive}
// clang-format on

/* Streams the rows of files, in any format of registry.h, as one table or one run of examples. */
#pragma once

#include "formats/tabular/row_source.h"

typedef struct gb_row_reader gb_row_reader;

/* Reads as far as the first row of a table, and fails if there is none, unless in a part. */
gb_status gb_row_reader_open(const gb_row_source *source, gb_row_reader **reader, gb_error *err);
void gb_row_reader_destroy(gb_row_reader **readerp);

/* Of the file at hand. */
const gb_row_format *gb_row_reader_format(const gb_row_reader *reader);
const char *gb_row_reader_name(const gb_row_reader *reader);
bool gb_row_reader_has_header(const gb_row_reader *reader);
/* What was settled beyond the format, such as "commas, a header". It may be empty. */
const char *gb_row_reader_manner(const gb_row_reader *reader);

/* Tells the source's `note`. */
void gb_row_note(const gb_row_reader *reader, const char *format, ...) GB_PRINTF(2);

/* The end of an error that a header, taken for a row, would explain. It may be empty. */
const char *gb_row_reader_header_advice(const gb_row_reader *reader);

/* A sparse format has no columns. */
const gb_columns *gb_row_reader_columns(const gb_row_reader *reader);
size_t gb_row_reader_column_count(const gb_row_reader *reader);
const gb_profile *gb_row_reader_column(const gb_row_reader *reader, size_t column);

/* Whatever their letter case, punctuation and encoding of accents. */
bool gb_column_names_alike(const char *one, const char *other);

/* By name, in any letter case, or else by number from 1; -1 is the last. */
gb_status gb_row_reader_find(const gb_row_reader *reader, const char *name, size_t *column,
                             gb_error *err);

/* Before the first row: the columns that these ignore are not read, and later files may lack them.
 * Borrowed; it has the reader's columns. */
void gb_row_reader_use(gb_row_reader *reader, const gb_columns *columns);
/* Before the first row: gives rows other `columns` than those of the source. */
gb_status gb_row_reader_select(gb_row_reader *reader, const gb_columns *columns, gb_error *err);
/* Where the file at hand has a column, or GB_NO_COLUMN; and how many it has in all. */
size_t gb_row_reader_place(const gb_row_reader *reader, size_t column);
size_t gb_row_reader_file_width(const gb_row_reader *reader);

gb_status gb_row_reader_next(gb_row_reader *reader, gb_row *row, gb_error *err);

/* Each file of a list has its own columns, so its rows end with the file. This goes on to the next
 * that has any. */
gb_status gb_row_reader_next_file(gb_row_reader *reader, bool *found, gb_error *err);
/* What the format says of the file at hand. */
const gb_row_file *gb_row_reader_file(const gb_row_reader *reader);

/* Fails for a fault in the last row, as gb_row_file_fail does. `column` may be GB_NO_COLUMN. */
gb_status gb_row_fail(gb_row_reader *reader, size_t column, gb_error *err, const char *format, ...)
    GB_PRINTF(4);

/* The same for an earlier line of the file at hand. It can't be skipped. */
gb_status gb_row_fail_at(gb_row_reader *reader, uint64_t line, size_t column, gb_error *err,
                         const char *format, ...) GB_PRINTF(5);

/* Call this after any failure to read or use a row. If the fault was that row's alone, and
 * --max-bad-rows allows one more, it counts the row and returns GB_OK, and reading may go on.
 * Otherwise it returns the code of `err`. `predict` must still print a line for the row. */
gb_status gb_row_skip(gb_row_reader *reader, gb_error *err);

/* Before the first row: fills the map that a gb_row_part of the file at hand needs as its `layout`.
 * False if the file can't be read in parts. That may also turn out later, as with a line end inside
 * quotes: the reader of some part then fails with GB_UNSUPPORTED, and what the parts after it give
 * is void, errors too. Read such a file whole. */
bool gb_row_reader_layout(const gb_row_reader *reader, gb_node map);

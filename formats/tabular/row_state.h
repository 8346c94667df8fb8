/* The inside of a row reader, for the files that make it up. */
#pragma once

#include "formats/tabular/folder_columns.h"
#include "formats/tabular/row_source.h"
#include "formats/text/inputs.h"

struct gb_row_reader {
    gb_row_source source;
    gb_sources found;  /* of its paths */
    gb_source range;   /* of its part */
    gb_inputs *inputs; /* NULL after the last */
    uint64_t skipped, file_notes;
    bool told_of_extra;

    /* The columns of the rows that we give. */
    const gb_columns *columns;
    gb_columns own_columns; /* the first file's, if the caller has none */
    gb_profile *profiles;
    bool needs_label;

    /* The file at hand. */
    const gb_row_format *format;
    gb_row_file file;
    gb_folder_columns folders;
    gb_columns stored_columns; /* a view of those that are not in its folders' names */
    size_t *places; /* of each column: in its rows, after those in `folders`, or GB_NO_COLUMN */
    bool in_order, started;

    /* The last row has one of these. */
    const gb_view *cells;
    const gb_datum *data;
    gb_view *arranged_cells;
    gb_datum *arranged_data;
    char category[32 + GB_INPUT_PADDING];
};

static inline bool gb_row_reader_trains(const struct gb_row_reader *reader)
{
    return reader->source.trains || !reader->source.columns;
}

static inline bool gb_row_reader_needs(const struct gb_row_reader *reader, size_t column)
{
    const gb_column_role role = reader->columns->items[column].role;
    return role >= GB_COLUMN_LABEL ? reader->needs_label : role != GB_COLUMN_IGNORED;
}

/* Rows that only judge a model may come without its weights. */
static inline bool gb_row_reader_requires(const struct gb_row_reader *reader, size_t column)
{
    const gb_column *item = &reader->columns->items[column];
    return gb_row_reader_needs(reader, column) &&
           (item->role != GB_COLUMN_WEIGHT || item->is_demanded || gb_row_reader_trains(reader));
}

/* In row_places.c, which matches the reader's columns with those of the file at hand. */

/* Sets `places` and `in_order`. */
gb_status gb_row_places_find(struct gb_row_reader *reader, gb_error *err);

/* The file's own columns come first, and then those of its folders. */
const gb_profile *gb_row_places_profile(const struct gb_row_reader *reader, size_t place);

/* Gives the row the reader's columns in their order, without the words of --missing. */
void gb_row_places_arrange(struct gb_row_reader *reader, gb_row *row);

/* The inside of a row reader, for the files that make it up. */
#pragma once

#include "formats/tabular/row_source.h"

struct gb_row_reader {
    gb_row_source source;
    size_t next_path;
    uint64_t skipped;

    /* The columns of the rows that we give. */
    const gb_columns *columns;
    gb_columns own_columns; /* the first file's, if the caller has none */
    gb_profile *profiles;
    bool needs_label;

    /* The file at hand. */
    const gb_row_format *format;
    gb_row_file file;
    size_t *places; /* of each column in its rows, or GB_NO_COLUMN */
    bool in_order, started;

    /* The last row has one of these. */
    const gb_view *cells;
    const gb_datum *data;
    gb_view *arranged_cells;
    gb_datum *arranged_data;
    char category[32 + GB_INPUT_PADDING];
};

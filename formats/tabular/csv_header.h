/* Tells a table's header from the titles above it and the rows below it. */
#pragma once

#include "formats/tabular/csv_cursor.h"
#include "formats/tabular/row_format.h"

typedef struct {
    const char *name; /* of the file */
    gb_header_choice header;
    const gb_columns *known; /* NULL unless they have names */
    bool numbered;           /* the known columns came from a file without a header */
    size_t width;
} gb_csv_header_search;

/* Moves the cursor from the top to just before the first row. Its record is then the header, if
 * there is one. */
gb_status gb_csv_header_find(const gb_csv_header_search *s, gb_csv_cursor *at, bool *found,
                             gb_error *err);

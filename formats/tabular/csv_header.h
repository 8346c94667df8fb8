/* Tells the header of a table or a list from the titles above it and the rows below it. */
#pragma once

#include "formats/tabular/head.h"
#include "formats/tabular/row_format.h"

typedef struct {
    const gb_head_row *header; /* or NULL */
    size_t first;              /* the first row after the header and the titles */
    bool row_names;            /* the header lacks a cell for the first column, as R writes it */
    bool doubtful;             /* nothing tells a list's first row from an unusual header */
} gb_csv_top;

gb_status gb_csv_header_find(const gb_row_file *file, const gb_dialect *dialect,
                             const gb_head *head, gb_csv_top *top, gb_error *err);

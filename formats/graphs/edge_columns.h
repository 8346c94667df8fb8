/* Works out from the top of an edge list where its edges start, and which cells hold them. */
#pragma once

#include "formats/tabular/list_rows.h"
#include "formats/tabular/row_format.h"

typedef struct {
    gb_read_options reading; /* all zeros to tell by the content */
    const char *weight;      /* a column's name or number, or "none"; NULL to tell by the content */
    /* Optional. Hears what was decided about the top of a file, since a guess can be wrong. */
    void (*note)(void *context, const char *text);
    void *context;
} gb_edge_format;

typedef struct {
    size_t source, target, weight;
    size_t most_cells; /* in a row */
    gb_notation notation;
    char *source_name, *target_name; /* NULL without a header */
} gb_edge_columns;

/* Leaves `rows` before the first edge. */
gb_status gb_edge_columns_find(gb_list_rows *rows, const gb_edge_format *format,
                               gb_edge_columns *columns, gb_error *err);
void gb_edge_columns_release(gb_edge_columns *columns);

/* Which columns of a table hold its edges. */
#pragma once

#include "formats/graphs/edge_choices.h"
#include "formats/graphs/edge_names.h"
#include "formats/tabular/row_reader.h"

typedef struct {
    size_t ends[2];      /* the source and the target */
    size_t weight;       /* or GB_NO_COLUMN; a list without a header may be too narrow for it */
    size_t most_cells;   /* in a row */
    bool whole[2];       /* an end holds whole numbers, so 12.0 is the node 12 */
    gb_node_kinds kinds; /* GB_ONE_KIND once the user has chosen */
} gb_edge_columns;

/* For the reader's file at hand, before its first row. */
gb_status gb_edge_columns_choose(gb_row_reader *rows, const gb_edge_choices *choices,
                                 gb_edge_columns *columns, gb_error *err);

/* As the field "edge_columns" of `map`, for the parts of that file. */
void gb_edge_columns_write(const gb_edge_columns *columns, gb_node map);
gb_status gb_edge_columns_read(gb_node map, gb_edge_columns *columns, gb_error *err);

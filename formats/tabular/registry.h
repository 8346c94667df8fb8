/* The formats that rows are read from. */
#pragma once

#include "formats/tabular/row_format.h"

/* A list, as of edges, is a table whose rows may differ in length. */
typedef enum { GB_ANY_ROWS, GB_TABLE_ROWS, GB_SPARSE_ROWS, GB_LIST_ROWS } gb_row_shape;

/* The format that the options name, or else the one that the start of the input shows. `expected`
 * only settles a doubt. A format that we know and don't read is an error. */
gb_status gb_row_format_of(gb_input *input, const gb_read_options *options, gb_row_shape expected,
                           const gb_row_format **format, gb_error *err);

/* NULL if there is none. */
const gb_row_format *gb_row_format_named(const char *name);
gb_status gb_row_format_check(const char *name, gb_error *err);

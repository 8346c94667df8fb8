/* Turns one JSON object into cells. A nested key gives a field such as "user.age", and all values
 * that lie in arrays under one key make a list. */
#pragma once

#include "formats/tabular/typed_columns.h"

typedef struct gb_json_row gb_json_row;

/* New keys become fields of `columns`, which is borrowed. */
gb_json_row *gb_json_row_new(gb_typed_columns *columns);
void gb_json_row_destroy(gb_json_row **rowp);

/* Gives a cell for each field, which lasts until the next call. The error says only what is wrong
 * with the line. */
gb_status gb_json_row_parse(gb_json_row *row, gb_view line, const gb_datum **cells, gb_error *err);

/* What the cells of a reader's last row say, whether its format has text or types. */
#pragma once

#include "formats/tabular/row_reader.h"

gb_datum gb_row_datum(const gb_row_reader *reader, size_t column);

/* As pandas would write the cell in a CSV file. It lasts until the next call or row. */
gb_view gb_row_text(gb_row_reader *reader, size_t column);

/* The cell as a finite float32-sized number, or NAN if it is missing (empty, NA, NaN, null, ? and
 * the like). Anything else is an error with file, line and column; `err` may be NULL. */
gb_status gb_row_number(gb_row_reader *reader, size_t column, double *value, gb_error *err);

/* The cell as a category: empty if it is missing, and "12" for 12.0. It lasts until the next call
 * or row. */
gb_view gb_row_category(gb_row_reader *reader, size_t column);
/* The same for an item of a list. */
gb_view gb_row_category_of(gb_row_reader *reader, gb_datum cell);

/* Delimited text, such as CSV and TSV. docs/reference/tabular.md has the rules. */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_csv_format;

/* JSON Lines: a table with an object on each line. */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_json_lines_format;

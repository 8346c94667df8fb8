/* Parquet, and Arrow's own files and streams, which Feather files are too. */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_parquet_format, gb_arrow_format;

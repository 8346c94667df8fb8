/* A sparse matrix as an Arrow table, with a list of indices and a list of values in each row. */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_sparse_arrow_format;

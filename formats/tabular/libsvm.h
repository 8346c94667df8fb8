/* LIBSVM files: lines such as "+1 qid:4 2:0.5 9:1e-3 # note". Values of a repeated index are added,
 * and zeros are left out. */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_libsvm_format;

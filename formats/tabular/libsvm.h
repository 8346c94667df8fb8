/* LIBSVM's lines of a label and INDEX:VALUE pairs; the same with XGBoost's LABEL:WEIGHT for
 * certain; and libffm's, with FIELD:INDEX:VALUE. */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_libsvm_format, gb_weighted_libsvm_format, gb_libffm_format;

/* Vowpal Wabbit's text format, with its simple labels:
 * [LABEL [IMPORTANCE]] [TAG]|NAMESPACE[:SCALE] FEATURE[:VALUE]... |... */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_vw_format;

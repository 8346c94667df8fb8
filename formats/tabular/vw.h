/* Vowpal Wabbit's text format, with its simple labels:
 * [LABEL [IMPORTANCE]] [TAG]|NAMESPACE[:SCALE] FEATURE[:VALUE]... |... */
#pragma once

#include "formats/tabular/row_format.h"

extern const gb_row_format gb_vw_format;

/* `seed` is the hash of the namespace's name, or 0 if it has none. */
uint64_t gb_vw_feature_key(uint64_t seed, gb_view name);

/* Text that stands for something other than a category. */
#pragma once

#include "formats/tabular/datum.h"

typedef enum {
    GB_SHAPE_PLAIN,
    GB_SHAPE_VECTOR,   /* [0.5, 1] or Spark's (3,[0],[0.5]) */
    GB_SHAPE_LIST,     /* ['a', 'b'], [1, 2] or {"a": 1} */
    GB_SHAPE_PAIR,     /* price:0.5 */
    GB_SHAPE_QUANTITY, /* 12 kg or USD 12.50 */
    GB_SHAPE_TIME,     /* 2024-01-31, 31/01/2024 10:30 or 10:30:00 */
    GB_SHAPES,
} gb_text_shape;

/* `text` is not empty. */
gb_text_shape gb_text_shape_of(gb_view text);

/* A date as in ISO 8601, with or without a time and a zone, in seconds since 1970; or a time alone,
 * in seconds since midnight. */
bool gb_text_read_time(gb_view text, double *seconds);

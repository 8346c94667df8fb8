/* Arrow's times and decimals, as a CSV file would have them. */
#pragma once

#include "formats/tabular/datum.h"

enum { GB_SPELLING_BYTES = 96 };

/* Both take ticks, of which `scale` make a second, and return the size of the text. */
size_t gb_spell_time(int64_t ticks, int64_t scale, char text[GB_SPELLING_BYTES]);
/* In UTC. Midnight without a zone is just a date. */
size_t gb_spell_moment(int64_t ticks, int64_t scale, bool zoned, char text[GB_SPELLING_BYTES]);

/* An integer of 4 to 32 bytes, with `scale` digits after the point. A whole number stays exact,
 * since it may be an id; if it is too large for an integer, the cell points to `text`. */
gb_datum gb_arrow_decimal(const char *bytes, size_t width, int32_t scale,
                          char text[GB_SPELLING_BYTES]);

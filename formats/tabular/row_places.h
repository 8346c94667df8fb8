/* Matches the columns of a row reader with those of its file at hand. */
#pragma once

#include "formats/tabular/row_state.h"

/* Sets `places` and `in_order`. */
gb_status gb_row_places_find(struct gb_row_reader *reader, gb_error *err);

/* The file's own columns come first, and then those of its folders. */
const gb_profile *gb_row_places_profile(const struct gb_row_reader *reader, size_t place);

/* Gives the row the reader's columns in their order, without the words of --missing. */
void gb_row_places_arrange(struct gb_row_reader *reader, gb_row *row);

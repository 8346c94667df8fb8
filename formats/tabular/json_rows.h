/* Rows that come in documents of the form {"rows": [{...}, ...]}, one document after another, for
 * one reader. A row means what it would as a line of JSON Lines. */
#pragma once

#include "formats/tabular/row_source.h"

typedef struct gb_json_rows gb_json_rows;

/* `name` is for errors. A document with more than `most_rows` fails with GB_LIMIT_EXCEEDED. */
gb_json_rows *gb_json_rows_new(const char *name, uint64_t most_rows);
/* After its reader. */
void gb_json_rows_destroy(gb_json_rows **rowsp);

/* For the one reader, which must be given a model's columns unless the rows are sparse. */
gb_row_source gb_json_rows_source(gb_json_rows *rows, bool sparse);

/* The reader now gives the rows of this document, also after an error or an end. The text is
 * borrowed until then, and is padded like any view. */
gb_status gb_json_rows_start(gb_json_rows *rows, gb_view document, gb_error *err);

/* A key of the last document that is no column, in a row that lacked a feature, so it may be
 * misspelled. NULL if there was none. */
const char *gb_json_rows_stray_key(const gb_json_rows *rows);

/* Whether long rows, or keys that are no columns, have left it so large that it is best replaced.
 */
bool gb_json_rows_is_cluttered(const gb_json_rows *rows);

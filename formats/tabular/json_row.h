/* Turns one JSON object into cells. A nested key gives a field such as "user.age", and all values
 * that lie in arrays under one key make a list. */
#pragma once

#include "formats/tabular/typed_columns.h"

typedef struct gb_json_row gb_json_row;

/* New keys become fields of `columns`, which is borrowed. */
gb_json_row *gb_json_row_new(gb_typed_columns *columns);
void gb_json_row_destroy(gb_json_row **rowp);

/* Gives a cell for each field, which lasts until the next call. The error says only what is wrong
 * with the line. */
gb_status gb_json_row_parse(gb_json_row *row, gb_view line, const gb_datum **cells, gb_error *err);

/* The same, several times faster, for the usual object at the start of a padded text: its keys are
 * fields already, its values are no objects or arrays, and it is ASCII without escapes. Returns its
 * size, or 0 for anything else. The cells point into the text. */
size_t gb_json_row_parse_flat(gb_json_row *row, const char *text, const gb_datum **cells);

/* Whether the last object had the key of a field whose role is a feature's, if only with null. */
bool gb_json_row_names_feature(const gb_json_row *row);

static inline char *gb_json_skip_blanks(const char *at)
{
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    return (char *)at;
}

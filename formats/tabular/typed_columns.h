/* The columns of a format whose cells have types, such as Parquet or JSON Lines. A field of the
 * file is one column, unless it holds vectors: lists of one length, with fractions. Those become
 * the numeric columns "name[0]", "name[1]" and so on. */
#pragma once

#include "formats/tabular/row_format.h"
#include "formats/text/vocabulary.h"

enum { GB_LONGEST_VECTOR = 1 << 14 };

typedef struct {
    gb_profile profile;  /* the format sets its `type` */
    bool hidden;         /* it is no column */
    bool fractional;     /* its lists have fractions, or the schema says that they may */
    bool irregular;      /* its cells are not all lists of numbers, of one length */
    size_t length;       /* of its vectors, or 0 */
    gb_profile *entries; /* `length` of them */
    size_t column;       /* its first */
    gb_column_role role;
} gb_typed_field;

/* Start with zeros. */
typedef struct {
    gb_typed_field *fields;
    size_t count;

    size_t capacity, published;
    gb_vocabulary *keys;
    gb_datum *spread; /* a row, unless every field is one column */
} gb_typed_columns;

void gb_typed_columns_clear(gb_typed_columns *columns);

/* A key is a dot and then the field's name, which may be empty. GB_NO_COLUMN if there is none. */
size_t gb_typed_columns_find(const gb_typed_columns *columns, const char *key);
/* Adds a field at the end. A second "a" becomes "a.1". */
gb_status gb_typed_columns_add(gb_typed_columns *columns, const char *key, gb_error *err);

/* Counts a cell of the sample. */
void gb_typed_field_survey(gb_typed_field *field, gb_datum cell, const gb_read_options *options);

/* Whether a column has a name such as "name[7]", and its parts. The caller frees the key. */
char *gb_vector_entry_key(const char *name, size_t *index);

/* Gives the file its columns. A model's columns overrule the sample on what is a vector. Fields
 * that are added later have none. */
void gb_typed_columns_publish(gb_typed_columns *columns, gb_row_file *file);

/* Gives each field its role, from those of the file's columns. */
void gb_typed_columns_use(gb_typed_columns *columns, const gb_column_role *roles);

/* Makes the row from a cell for each field. */
gb_status gb_typed_columns_row(gb_typed_columns *columns, gb_row_file *file, const gb_datum *cells,
                               gb_row *row, gb_error *err);

/* The text is padded like any view. It loses the blanks around it, as in CSV.
 */
static inline void gb_datum_set_text(gb_datum *cell, const char *text, size_t size)
{
    while (size > 0 && (text[size - 1] == ' ' || text[size - 1] == '\t'))
        size--;
    for (; size > 0 && (*text == ' ' || *text == '\t'); size--)
        text++;
    cell->type = GB_DATUM_TEXT;
    cell->text.data = (char *)text;
    cell->text.size = size;
}

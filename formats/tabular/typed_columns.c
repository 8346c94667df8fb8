#include "formats/tabular/typed_columns.h"

#include "common/base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void gb_typed_columns_clear(gb_typed_columns *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        free((char *)columns->fields[i].profile.name);
        free(columns->fields[i].entries);
    }
    free(columns->fields);
    free(columns->spread);
    gb_vocabulary_destroy(&columns->keys);
    *columns = (gb_typed_columns){0};
}

size_t gb_typed_columns_find(const gb_typed_columns *columns, const char *key)
{
    const uint32_t id = columns->keys ? gb_vocabulary_find(columns->keys, key) : GB_NO_WORD;
    return id == GB_NO_WORD ? GB_NO_COLUMN : id;
}

gb_status gb_typed_columns_add(gb_typed_columns *columns, const char *key, gb_error *err)
{
    if (!gb_text_is_utf8(key, strlen(key)))
        return gb_fail(err, GB_MALFORMED, "the name '%.60s' is not UTF-8", key + 1);
    if (!columns->keys)
        columns->keys = gb_vocabulary_new();
    GB_AUTO(gb_free) char *own = gb_strdup(key);
    for (size_t copy = 1; gb_typed_columns_find(columns, own) != GB_NO_COLUMN; copy++) {
        free(own);
        own = gb_format("%s.%zu", key, copy);
    }
    uint32_t id = 0;
    GB_TRY(gb_vocabulary_add_one(columns->keys, own, &id, err));
    if (columns->count == columns->capacity) {
        columns->capacity = 2 * columns->capacity + 16;
        columns->fields = gb_resize(columns->fields, columns->capacity, sizeof *columns->fields);
    }
    columns->fields[columns->count++] = (gb_typed_field){{.name = gb_strdup(own + 1)}};
    return GB_OK;
}

static void set_length(gb_typed_field *field, size_t length)
{
    if (length == field->length)
        return;
    free(field->entries);
    field->entries = length ? gb_alloc(length, sizeof *field->entries) : NULL;
    field->length = length;
}

void gb_typed_field_survey(gb_typed_field *field, gb_datum cell, const gb_read_options *options)
{
    const gb_notation points = {'.', true};
    if (cell.type == GB_DATUM_MISSING || gb_read_is_missing(options, cell))
        return;
    gb_profile_add(&field->profile, cell, points);
    field->irregular |= cell.type != GB_DATUM_LIST;
    if (field->irregular || cell.list.count == 0)
        return;
    if (field->length == 0 && cell.list.count <= GB_LONGEST_VECTOR)
        set_length(field, cell.list.count);
    field->irregular = cell.list.count != field->length;
    for (size_t i = 0; i < cell.list.count && !field->irregular; i++) {
        const gb_datum item = cell.list.items[i];
        field->irregular = item.type == GB_DATUM_TEXT || item.type == GB_DATUM_BOOLEAN;
        field->fractional |= item.type == GB_DATUM_REAL && item.real - floor(item.real) > 0;
        gb_profile_add(&field->entries[i], item, points);
    }
    if (field->irregular)
        set_length(field, 0);
}

char *gb_vector_entry_key(const char *name, size_t *index)
{
    const char *bracket = strrchr(name, '[');
    if (!bracket || !isdigit((unsigned char)bracket[1]))
        return NULL;
    char *end = NULL;
    *index = strtoull(bracket + 1, &end, 10);
    if (strcmp(end, "]") != 0 || *index >= GB_LONGEST_VECTOR)
        return NULL;
    return gb_format(".%.*s", (int)(bracket - name), name);
}

static void follow_known_columns(gb_typed_columns *columns, const gb_columns *known)
{
    GB_AUTO(gb_free) size_t *lengths = gb_alloc(columns->count + 1, sizeof *lengths);
    for (size_t i = 0, index = 0; i < known->count; i++) {
        GB_AUTO(gb_free) char *key = gb_format(".%s", known->items[i].name);
        size_t field = gb_typed_columns_find(columns, key);
        if (field != GB_NO_COLUMN) {
            set_length(&columns->fields[field], 0);
            continue;
        }
        GB_AUTO(gb_free) char *vector = gb_vector_entry_key(known->items[i].name, &index);
        if (vector && (field = gb_typed_columns_find(columns, vector)) != GB_NO_COLUMN)
            lengths[field] = GB_MAX(lengths[field], index + 1);
    }
    for (size_t i = 0; i < columns->count; i++) {
        if (lengths[i] > 0)
            set_length(&columns->fields[i], lengths[i]);
    }
}

static size_t width_of(const gb_typed_field *field)
{
    return field->hidden ? 0 : GB_MAX(field->length, 1);
}

static void name_columns(const gb_typed_field *field, gb_profile *columns)
{
    const char *name = field->profile.name;
    for (size_t i = 0; i < width_of(field); i++) {
        gb_profile *column = &columns[field->column + i];
        *column = field->length ? field->entries[i] : field->profile;
        column->named = *name || field->length;
        column->name = field->length ? gb_format("%s[%zu]", name, i)
                       : *name       ? gb_strdup(name)
                                     : gb_format("%zu", field->column + 1);
        if (field->length) { /* entries are quantities, even if the sample's are whole */
            column->type = GB_DATUM_REAL;
            column->fractions = GB_MAX(column->fractions, 1);
        }
    }
}

void gb_typed_columns_publish(gb_typed_columns *columns, gb_row_file *file)
{
    for (size_t i = 0; i < columns->count; i++) {
        if (columns->fields[i].irregular || !columns->fields[i].fractional)
            set_length(&columns->fields[i], 0);
    }
    if (file->known)
        follow_known_columns(columns, file->known);
    bool spreads = false;
    for (size_t i = 0; i < columns->count; i++) {
        columns->fields[i].column = file->width;
        file->width += width_of(&columns->fields[i]);
        spreads |= columns->fields[i].hidden || columns->fields[i].length;
    }
    file->columns = gb_alloc(file->width + 1, sizeof *file->columns);
    for (size_t i = 0; i < columns->count; i++)
        name_columns(&columns->fields[i], file->columns);
    columns->published = columns->count;
    columns->spread = spreads ? gb_alloc(file->width + 1, sizeof *columns->spread) : NULL;
    file->has_header = true;
    file->notation = (gb_notation){'.', true};
}

void gb_typed_columns_use(gb_typed_columns *columns, const gb_column_role *roles)
{
    for (size_t i = 0; i < columns->count; i++) {
        gb_typed_field *field = &columns->fields[i];
        field->role = GB_COLUMN_IGNORED;
        for (size_t j = 0; j < width_of(field) && field->role == GB_COLUMN_IGNORED; j++)
            field->role = roles[field->column + j];
    }
}

gb_status gb_typed_columns_row(gb_typed_columns *columns, gb_row_file *file, const gb_datum *cells,
                               gb_row *row, gb_error *err)
{
    row->data = columns->spread ? columns->spread : cells;
    for (size_t i = 0; columns->spread && i < columns->count; i++) {
        const gb_typed_field *field = &columns->fields[i];
        if (field->role == GB_COLUMN_IGNORED)
            continue;
        gb_datum *out = columns->spread + field->column;
        const size_t count = cells[i].type == GB_DATUM_LIST ? cells[i].list.count
                                                            : cells[i].type != GB_DATUM_MISSING;
        if (field->length == 0)
            *out = cells[i];
        else if (count == 0)
            memset(out, 0, field->length * sizeof *out);
        else if (count == field->length)
            memcpy(out, cells[i].type == GB_DATUM_LIST ? cells[i].list.items : &cells[i],
                   count * sizeof *out);
        else
            return gb_row_file_fail(file, GB_NO_COLUMN, err,
                                    "'%.60s' holds vectors of %zu numbers, but this one has %zu",
                                    field->profile.name, field->length, count);
    }
    return GB_OK;
}

#include "formats/tabular/json_rows.h"

#include "formats/tabular/json_features.h"
#include "formats/tabular/json_row.h"
#include "formats/tabular/row_reader.h"

#include <inttypes.h>
#include <stdlib.h>

enum { CLUTTERING_KEYS = 256, MOST_OTHER_KEYS = 2048 };
/* The items of a list take 40 times their bytes. */
enum { CLUTTERING_ROW_BYTES = 64 << 10, LONGEST_ROW_BYTES = 1 << 20 };

/* The columns that a key fills, although it is not the name of any. */
typedef struct {
    size_t *columns; /* one that is spelled otherwise, or one for each entry of a vector */
    size_t count;
    bool is_vector;
    bool is_inside; /* the key lies in an object that stands where that column's value belongs */
} binding;

struct gb_json_rows {
    gb_source source;
    uint64_t most_rows;
    gb_row_file *file;

    char *at, *end; /* what is left of the document */
    bool names_feature, has_had_long_row;
    const char *stray_key;

    gb_json_features *features;
    gb_typed_columns keys; /* the columns, and then any others that have come */
    gb_json_row *parser;
    binding *bindings; /* of those others */
    size_t bound;
    gb_datum *cells;
};

gb_json_rows *gb_json_rows_new(const char *name, uint64_t most_rows)
{
    gb_json_rows *rows = gb_alloc(1, sizeof *rows);
    rows->source = gb_source_of_text(name, "\n", 1);
    rows->most_rows = most_rows;
    return rows;
}

void gb_json_rows_destroy(gb_json_rows **rowsp)
{
    gb_json_rows *rows = *rowsp;
    if (!rows)
        return;
    gb_json_features_destroy(&rows->features);
    gb_json_row_destroy(&rows->parser);
    gb_typed_columns_clear(&rows->keys);
    for (size_t i = 0; i < rows->bound; i++)
        free(rows->bindings[i].columns);
    free(rows->bindings);
    free(rows->cells);
    gb_free(rowsp);
}

/* Moves past any blanks and, if it comes next, past the word. */
static bool take(gb_json_rows *rows, const char *word)
{
    rows->at = gb_json_skip_blanks(rows->at);
    const size_t size = strlen(word);
    const bool found = strncmp(rows->at, word, size) == 0;
    rows->at += found ? size : 0;
    return found;
}

static gb_status wrong_form(const gb_json_rows *rows, gb_error *err)
{
    static const char form[] = "{\"rows\": [{\"COLUMN\": VALUE}]}";
    if (rows->at == rows->end)
        return gb_fail(err, GB_MALFORMED, "%s must be JSON of the form %s, but it ends too soon",
                       rows->source.name, form);
    return gb_fail(err, GB_MALFORMED, "%s must be JSON of the form %s, but it has '%.24s'",
                   rows->source.name, form, rows->at);
}

gb_status gb_json_rows_start(gb_json_rows *rows, gb_view document, gb_error *err)
{
    rows->at = document.data;
    rows->end = document.data + document.size;
    rows->names_feature = false;
    rows->stray_key = NULL;
    rows->file->is_empty = false;
    rows->file->line = 0;
    take(rows, "\xEF\xBB\xBF");
    return take(rows, "{") && take(rows, "\"rows\"") && take(rows, ":") && take(rows, "[")
               ? GB_OK
               : wrong_form(rows, err);
}

/* Moves to the next row, or else to the end of the document. */
static gb_status advance(gb_json_rows *rows, bool *ended, gb_error *err)
{
    gb_row_file *file = rows->file;
    if ((*ended = take(rows, "]")))
        return take(rows, "}") && take(rows, "") && rows->at == rows->end ? GB_OK
                                                                          : wrong_form(rows, err);
    if (file->line > 0 && !take(rows, ","))
        return wrong_form(rows, err);
    if (file->line++ == rows->most_rows)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "%s has more than the limit of %" PRIu64 " rows",
                       rows->source.name, rows->most_rows);
    rows->at = gb_json_skip_blanks(rows->at);
    if (rows->at == rows->end)
        return wrong_form(rows, err);
    return *rows->at == '{'
               ? GB_OK
               : gb_row_file_fail(file, GB_NO_COLUMN, err,
                                  "a row must be a JSON object, but this is '%.24s'", rows->at);
}

static gb_status check_row_size(gb_json_rows *rows, size_t size, gb_error *err)
{
    rows->has_had_long_row |= size > CLUTTERING_ROW_BYTES;
    if (size <= LONGEST_ROW_BYTES)
        return GB_OK;
    gb_row_file_fail(rows->file, GB_NO_COLUMN, err, "it is over the limit of 1 MiB for a row");
    return err->code = GB_LIMIT_EXCEEDED;
}

/* Only finds where the object ends. Its parser finds any fault in it. */
static gb_status take_object(gb_json_rows *rows, gb_view *object, gb_error *err)
{
    size_t depth = 0;
    bool quoted = false;
    for (char *at = rows->at; at < rows->end; at++) {
        quoted ^= *at == '"';
        if (quoted) {
            at += *at == '\\';
        } else if (*at == '{') {
            depth++;
        } else if (*at == '}' && --depth == 0) {
            *object = (gb_view){rows->at, (size_t)(at + 1 - rows->at)};
            rows->at = at + 1;
            return check_row_size(rows, object->size, err);
        }
    }
    return gb_row_file_fail(rows->file, GB_NO_COLUMN, err, "the JSON ends inside this row");
}

static gb_status open_table(gb_row_file *file, gb_error *err)
{
    gb_json_rows *rows = file->state;
    const gb_columns *known = file->known;
    rows->file = file;
    rows->parser = gb_json_row_new(&rows->keys);
    rows->cells = gb_alloc(known->count, sizeof *rows->cells);
    for (size_t i = 0; i < known->count; i++) {
        GB_AUTO(gb_free) char *key = gb_format(".%s", known->items[i].name);
        GB_TRY(gb_typed_columns_add(&rows->keys, key, err));
        rows->keys.fields[i].role = known->items[i].role;
    }
    gb_typed_columns_publish(&rows->keys, file);
    return GB_OK;
}

static binding bind_key(const gb_json_rows *rows, const char *name)
{
    const size_t width = rows->keys.published;
    binding found = {0};
    for (size_t i = 0, index = 0; i < width; i++) {
        GB_AUTO(gb_free) char *key = gb_vector_entry_key(rows->keys.fields[i].profile.name, &index);
        if (!key || strcmp(key + 1, name) != 0)
            continue;
        found.columns = gb_resize(found.columns, GB_MAX(found.count, index + 1), sizeof(size_t));
        while (found.count <= index)
            found.columns[found.count++] = GB_NO_COLUMN;
        found.columns[index] = i;
        found.is_vector = true;
    }
    for (size_t i = 0; i < width && found.count == 0; i++) {
        if (gb_column_names_alike(name, rows->keys.fields[i].profile.name)) {
            found = (binding){gb_alloc(1, sizeof(size_t)), 1};
            found.columns[0] = i;
        }
    }
    for (size_t i = 0; i < width && found.count == 0; i++) {
        const gb_typed_field *column = &rows->keys.fields[i];
        const size_t size = strlen(column->profile.name);
        if (column->role & GB_COLUMN_BOTH && strncmp(name, column->profile.name, size) == 0 &&
            name[size] == '.') {
            found = (binding){gb_alloc(1, sizeof(size_t)), 1, .is_inside = true};
            found.columns[0] = i;
        }
    }
    return found;
}

static gb_status bind_new_keys(gb_json_rows *rows, gb_error *err)
{
    const size_t width = rows->keys.published, others = rows->keys.count - width;
    if (others > MOST_OTHER_KEYS)
        return gb_row_file_fail(rows->file, GB_NO_COLUMN, err,
                                "the rows have too many keys that are no columns of the model");
    if (rows->bound < others)
        rows->bindings = gb_resize(rows->bindings, others, sizeof *rows->bindings);
    for (; rows->bound < others; rows->bound++)
        rows->bindings[rows->bound] =
            bind_key(rows, rows->keys.fields[width + rows->bound].profile.name);
    return GB_OK;
}

/* A key that is the column's very name comes first. */
static gb_status place_cell(gb_json_rows *rows, const char *key, binding to, gb_datum cell,
                            gb_error *err)
{
    if (to.is_inside)
        return rows->cells[*to.columns].type != GB_DATUM_MISSING
                   ? GB_OK
                   : gb_row_file_fail(rows->file, *to.columns, err,
                                      "it takes a value, and not an object with '%.60s'", key);
    const bool spreads = to.is_vector && cell.type == GB_DATUM_LIST;
    const size_t count = spreads ? cell.list.count : 1;
    if (count > 0 && count != to.count)
        return gb_row_file_fail(rows->file, GB_NO_COLUMN, err,
                                "'%.60s' holds vectors of %zu numbers, but this one has %zu", key,
                                to.count, count);
    rows->names_feature = true;
    for (size_t i = 0; i < count; i++)
        if (to.columns[i] != GB_NO_COLUMN && rows->cells[to.columns[i]].type == GB_DATUM_MISSING)
            rows->cells[to.columns[i]] = spreads ? cell.list.items[i] : cell;
    return GB_OK;
}

static bool lacks_feature(const gb_json_rows *rows)
{
    for (size_t i = 0; i < rows->keys.published; i++)
        if (rows->keys.fields[i].role & GB_COLUMN_BOTH && rows->cells[i].type == GB_DATUM_MISSING)
            return true;
    return false;
}

static gb_status place_other_keys(gb_json_rows *rows, const gb_datum *cells, gb_error *err)
{
    const size_t width = rows->keys.published;
    const char *stray = NULL;
    GB_TRY(bind_new_keys(rows, err));
    memcpy(rows->cells, cells, width * sizeof *cells);
    for (size_t i = width; i < rows->keys.count; i++) {
        const char *key = rows->keys.fields[i].profile.name;
        if (cells[i].type != GB_DATUM_MISSING && rows->bindings[i - width].count > 0)
            GB_TRY(place_cell(rows, key, rows->bindings[i - width], cells[i], err));
        else if (cells[i].type != GB_DATUM_MISSING && !stray)
            stray = key;
    }
    if (stray && !rows->stray_key && lacks_feature(rows))
        rows->stray_key = stray;
    return GB_OK;
}

static gb_status check_keys_fit(const gb_json_rows *rows, gb_error *err)
{
    if (rows->names_feature || !rows->stray_key)
        return GB_OK;
    const gb_typed_field *feature = rows->keys.fields;
    while (!(feature->role & GB_COLUMN_BOTH))
        feature++;
    return gb_fail(err, GB_MALFORMED,
                   "%s has the key '%.60s', but none of the model's columns, such as '%.60s'",
                   rows->source.name, rows->stray_key, feature->profile.name);
}

static gb_status next_of_table(gb_row_file *file, gb_row *row, gb_error *err)
{
    gb_json_rows *rows = file->state;
    GB_TRY(advance(rows, &row->ended, err));
    if (row->ended)
        return check_keys_fit(rows, err);
    const size_t size = gb_json_row_parse_flat(rows->parser, rows->at, &row->data);
    rows->at += size;
    GB_TRY(check_row_size(rows, size, err));
    if (size == 0) {
        gb_view object = {0};
        GB_TRY(take_object(rows, &object, err));
        if (gb_json_row_parse(rows->parser, object, &row->data, err) != GB_OK)
            return gb_row_file_fail(file, GB_NO_COLUMN, err, "%s", err->text);
    }
    rows->names_feature |= gb_json_row_names_feature(rows->parser);
    if (rows->keys.count == rows->keys.published)
        return GB_OK;
    GB_TRY(place_other_keys(rows, row->data, err));
    row->data = rows->cells;
    return GB_OK;
}

static gb_status open_sparse(gb_row_file *file, gb_error *err)
{
    (void)err;
    gb_json_rows *rows = file->state;
    rows->file = file;
    rows->features = gb_json_features_new();
    return GB_OK;
}

static gb_status next_sparse(gb_row_file *file, gb_row *row, gb_error *err)
{
    gb_json_rows *rows = file->state;
    gb_view object = {0};
    GB_TRY(advance(rows, &row->ended, err));
    if (row->ended)
        return GB_OK;
    GB_TRY(take_object(rows, &object, err));
    return gb_json_features_parse(rows->features, object, file, &row->example, err);
}

static void forget_file(gb_row_file *file)
{
    ((gb_json_rows *)file->state)->file = NULL;
}

gb_row_source gb_json_rows_source(gb_json_rows *rows, bool sparse)
{
    static const gb_row_format formats[] = {
        {"json", "JSON", .open = open_table, .next = next_of_table, .close = forget_file},
        {"json", "JSON", .sparse = true, .open = open_sparse, .next = next_sparse,
         .close = forget_file},
    };
    return (gb_row_source){
        .sources = {&rows->source, 1}, .counts_rows = true, &formats[sparse], rows};
}

const char *gb_json_rows_stray_key(const gb_json_rows *rows)
{
    return rows->stray_key;
}

bool gb_json_rows_is_cluttered(const gb_json_rows *rows)
{
    return rows->has_had_long_row || rows->keys.count - rows->keys.published > CLUTTERING_KEYS;
}

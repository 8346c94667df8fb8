#include "formats/tabular/json_row.h"

#include "common/base/decimal.h"
#include "common/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

enum { DEEPEST = 64, LONGEST_KEY_BYTES = 1024, MOST_KEYS = 1 << 16 };

typedef struct {
    size_t field;
    gb_datum value;
} list_item;

/* The key that came next in the last row that got this far. */
typedef struct {
    const char *name;
    size_t size, field;
    bool is_feature;
} successor;

struct gb_json_row {
    gb_typed_columns *columns;
    yajl_handle parser;
    gb_error *err;

    /* Where the parser is. */
    char key[LONGEST_KEY_BYTES + 2];
    size_t key_size, outer_sizes[DEEPEST], depth, arrays, objects;
    size_t expected; /* the field after the last, since rows mostly keep their order */
    bool array_is_empty, names_feature;

    gb_datum *cells;
    size_t cell_capacity;
    successor *successors; /* at the start of a flat row, and after each field */
    list_item *found;      /* in the line's order */
    gb_datum *items;       /* by field */
    size_t item_count, item_capacity;
    char *texts;
    size_t text_size, text_capacity;
};

gb_json_row *gb_json_row_new(gb_typed_columns *columns)
{
    gb_json_row *row = gb_alloc(1, sizeof *row);
    row->columns = columns;
    return row;
}

void gb_json_row_destroy(gb_json_row **rowp)
{
    gb_json_row *row = *rowp;
    if (!row)
        return;
    if (row->parser)
        yajl_free(row->parser);
    free(row->cells);
    free(row->successors);
    free(row->found);
    free(row->items);
    free(row->texts);
    gb_free(rowp);
}

/* The callbacks return 0 to stop the parser. */
static int stop(gb_json_row *row, const char *sentence)
{
    gb_error_set(row->err, GB_MALFORMED, "%s", sentence);
    return 0;
}

static void fit_cells(gb_json_row *row)
{
    const size_t old = row->cell_capacity;
    if (row->columns->count < old)
        return;
    row->cell_capacity = 2 * row->columns->count + 1;
    row->cells = gb_resize(row->cells, row->cell_capacity, sizeof *row->cells);
    memset(row->cells + old, 0, (row->cell_capacity - old) * sizeof *row->cells);
    free(row->successors);
    row->successors = gb_alloc(row->cell_capacity, sizeof *row->successors);
}

/* Of the key at hand, or NULL after a fault. */
static gb_datum *find_cell(gb_json_row *row)
{
    gb_typed_columns *columns = row->columns;
    size_t field = row->expected;
    if (row->depth == 0)
        return stop(row, "a row must be a JSON object"), NULL;
    row->key[row->key_size] = '\0';
    if (field >= columns->count || strcmp(columns->fields[field].profile.name, row->key + 1) != 0)
        field = gb_typed_columns_find(columns, row->key);
    if (field == GB_NO_COLUMN) {
        if ((field = columns->count) == MOST_KEYS)
            return stop(row, "the rows have more than 65536 keys; put ids in arrays instead"), NULL;
        if (gb_typed_columns_add(columns, row->key, row->err) != GB_OK)
            return NULL;
        fit_cells(row);
    }
    row->expected = field + 1;
    row->names_feature |= columns->fields[field].role & GB_COLUMN_BOTH;
    return &row->cells[field];
}

/* With `value` NULL, it only makes the cell a list. */
static int put(gb_json_row *row, const gb_datum *value)
{
    gb_datum *cell = find_cell(row);
    if (!cell)
        return 0;
    row->array_is_empty = false;
    if (cell->type != GB_DATUM_MISSING && (row->arrays == 0 || cell->type != GB_DATUM_LIST)) {
        gb_error_set(row->err, GB_MALFORMED, "the key '%.60s' occurs twice", row->key + 1);
        return 0;
    }
    if (value && row->arrays == 0) {
        *cell = *value;
        return 1;
    }
    cell->type = GB_DATUM_LIST;
    if (!value)
        return 1;
    if (row->item_count == row->item_capacity) {
        row->item_capacity = 2 * row->item_capacity + 64;
        row->found = gb_resize(row->found, row->item_capacity, sizeof *row->found);
        row->items = gb_resize(row->items, row->item_capacity, sizeof *row->items);
    }
    row->found[row->item_count++] = (list_item){(size_t)(cell - row->cells), *value};
    cell->list.count++;
    return 1;
}

static int on_null(void *row)
{
    return put(row, &(gb_datum){0});
}

static int on_boolean(void *row, int value)
{
    return put(row, &(gb_datum){GB_DATUM_BOOLEAN, .boolean = value});
}

static char *keep_text(gb_json_row *row, const void *text, size_t size)
{
    char *kept = memcpy(row->texts + row->text_size, text, size);
    kept[size] = '\0';
    row->text_size += size + 1;
    return kept;
}

static int on_string(void *row, const unsigned char *text, size_t size)
{
    gb_datum value = {0};
    gb_datum_set_text(&value, keep_text(row, text, size), size);
    return put(row, &value);
}

/* A whole number may be an id, so one that is too large for an integer stays text. No digit may
 * follow the text. */
static inline void read_number(const char *text, size_t size, gb_datum *cell)
{
    const bool negative = *text == '-';
    uint64_t whole = 0;
    bool fits = true;
    size_t i = negative;
    for (; i < size && (unsigned char)(text[i] - '0') < 10; i++)
        fits &= !__builtin_mul_overflow(whole, 10, &whole) &&
                !__builtin_add_overflow(whole, (uint64_t)(text[i] - '0'), &whole);
    char *end = NULL;
    if (i < size)
        *cell = (gb_datum){GB_DATUM_REAL, .real = gb_decimal_parse(text, &end)};
    else if (fits && whole <= INT64_MAX)
        *cell =
            (gb_datum){GB_DATUM_INTEGER, .integer = negative ? -(int64_t)whole : (int64_t)whole};
    else if (fits && !negative)
        *cell = (gb_datum){GB_DATUM_UNSIGNED, .natural = whole};
    else
        gb_datum_set_text(cell, text, size);
}

static int on_number(void *row, const char *text, size_t size)
{
    gb_datum value = {0};
    read_number(keep_text(row, text, size), size, &value);
    return put(row, &value);
}

static int on_object(void *context)
{
    gb_json_row *row = context;
    if (row->depth == 0 && row->objects++ > 0)
        return stop(row, "a line must hold one object, and this has more");
    if (row->depth == DEEPEST)
        return stop(row, "objects are nested more than 64 deep");
    row->outer_sizes[row->depth++] = row->key_size;
    row->array_is_empty = false;
    return 1;
}

static int on_key(void *context, const unsigned char *name, size_t size)
{
    gb_json_row *row = context;
    const size_t start = row->outer_sizes[row->depth - 1];
    if (start + size > LONGEST_KEY_BYTES || memchr(name, 0, size))
        return stop(row, "a key is longer than 1024 bytes, or holds a NUL");
    row->key[start] = '.';
    memcpy(row->key + start + 1, name, size);
    row->key_size = start + 1 + size;
    return 1;
}

static int on_object_end(void *context)
{
    gb_json_row *row = context;
    row->key_size = row->outer_sizes[--row->depth];
    return 1;
}

static int on_array(void *context)
{
    gb_json_row *row = context;
    row->arrays++;
    row->array_is_empty = true;
    return row->depth > 0 || stop(row, "a row must be a JSON object, not an array");
}

static int on_array_end(void *context)
{
    gb_json_row *row = context;
    const int carry_on = !row->array_is_empty || put(row, NULL);
    row->arrays--;
    return carry_on;
}

static const yajl_callbacks callbacks = {
    .yajl_null = on_null,
    .yajl_boolean = on_boolean,
    .yajl_number = on_number,
    .yajl_string = on_string,
    .yajl_start_map = on_object,
    .yajl_map_key = on_key,
    .yajl_end_map = on_object_end,
    .yajl_start_array = on_array,
    .yajl_end_array = on_array_end,
};

static void gather_lists(gb_json_row *row)
{
    size_t used = 0;
    for (size_t i = 0; i < row->item_count; i++) {
        gb_datum *cell = &row->cells[row->found[i].field];
        if (!cell->list.items) {
            cell->list.items = row->items + used;
            used += cell->list.count;
            cell->list.count = 0;
        }
        row->items[(size_t)(cell->list.items - row->items) + cell->list.count++] =
            row->found[i].value;
    }
}

static void explain_failure(gb_json_row *row, gb_view line, yajl_status status)
{
    if (status == yajl_status_ok) {
        stop(row, "the line ends inside its object; each row must be one whole line");
    } else if (status == yajl_status_error && !gb_text_is_utf8(line.data, line.size)) {
        stop(row, "the text is not UTF-8; name its encoding with --encoding");
    } else if (status == yajl_status_error) {
        unsigned char *fault = yajl_get_error(row->parser, 0, NULL, 0);
        gb_error_set(row->err, GB_MALFORMED, "this is not valid JSON: %.*s",
                     (int)strcspn((char *)fault, "\n"), fault);
        yajl_free_error(row->parser, fault);
    }
}

static bool parse(gb_json_row *row, gb_view line)
{
    if (!row->parser) {
        row->parser = gb_allocated(yajl_alloc(&callbacks, NULL, row));
        yajl_config(row->parser, yajl_allow_multiple_values, 1);
    }
    if (line.size + 1 + GB_INPUT_PADDING > row->text_capacity) {
        free(row->texts);
        row->texts = gb_alloc(row->text_capacity = 2 * line.size + 1 + GB_INPUT_PADDING, 1);
    }
    fit_cells(row);
    memset(row->cells, 0, row->columns->count * sizeof *row->cells);
    row->key_size = row->depth = row->arrays = row->objects = row->expected = 0;
    row->item_count = row->text_size = 0;
    row->names_feature = false;
    yajl_status status = yajl_parse(row->parser, (unsigned char *)line.data, line.size);
    if (status == yajl_status_ok) /* it ends a word, which the next line would continue */
        status = yajl_parse(row->parser, (const unsigned char *)"\n", 1);
    if (status == yajl_status_ok && row->objects == 1 && row->depth == 0)
        return true;
    explain_failure(row, line, status);
    yajl_free(GB_MOVE(row->parser));
    return false;
}

/* Python writes NaN and Infinity, which JSON lacks. NULL if the line has neither. */
static char *without_special_numbers(gb_view line)
{
    GB_AUTO(gb_free) char *plain = gb_alloc(2 * line.size + 1, 1);
    bool quoted = false, changed = false;
    char *out = plain;
    for (const char *at = line.data; at < line.data + line.size;) {
        const bool nan = !quoted && strncmp(at, "NaN", 3) == 0;
        if (nan || (!quoted && strncmp(at, "Infinity", 8) == 0)) {
            out = stpcpy(out, nan ? "null" : "1e999");
            at += nan ? 3 : 8;
            changed = true;
            continue;
        }
        quoted ^= *at == '"';
        if (*at == '\\')
            *out++ = *at++;
        *out++ = *at++;
    }
    return changed ? GB_MOVE(plain) : NULL;
}

/* After an opening quote: the first quote, backslash, control character or byte beyond ASCII. */
static inline const char *end_of_plain_text(const char *at)
{
    const uint64_t ones = UINT64_C(0x0101010101010101), tops = 0x80 * ones;
    for (uint64_t word;; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        const uint64_t stops = (((word ^ '"' * ones) - ones) | ((word ^ '\\' * ones) - ones) |
                                (word - ' ' * ones) | word) &
                               tops;
        if (stops)
            return at + __builtin_ctzll(stops) / 8;
    }
}

/* NULL if there are none. */
static inline const char *end_of_digits(const char *at)
{
    const char *start = at;
    while ((unsigned char)(*at - '0') < 10)
        at++;
    return at > start ? at : NULL;
}

static const char *end_of_number(const char *at)
{
    at += *at == '-';
    at = *at == '0' ? at + 1 : end_of_digits(at);
    if (at && *at == '.')
        at = end_of_digits(at + 1);
    if (at && (*at == 'e' || *at == 'E'))
        at = end_of_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
    return at;
}

/* Returns the value's end, or NULL if it is not a plain one. */
static inline const char *read_flat_value(const char *at, gb_datum *cell)
{
    if (*at == '"') {
        const char *end = end_of_plain_text(++at);
        gb_datum_set_text(cell, at, (size_t)(end - at));
        return *end == '"' ? end + 1 : NULL;
    }
    if (*at <= '9') {
        const char *end = end_of_number(at);
        if (end)
            read_number(at, (size_t)(end - at), cell);
        return end;
    }
    if (memcmp(at, "null", 4) == 0)
        return at + 4;
    *cell = (gb_datum){GB_DATUM_BOOLEAN, .boolean = *at == 't'};
    return memcmp(at, "true", 4) == 0 ? at + 4 : memcmp(at, "false", 5) == 0 ? at + 5 : NULL;
}

/* Makes `guess` right, if the key is that of a field. */
static bool find_flat_key(gb_json_row *row, const char *name, size_t size, successor *guess)
{
    if (guess->name && guess->size == size && memcmp(guess->name, name, size) == 0)
        return true;
    if (size > LONGEST_KEY_BYTES)
        return false;
    row->key[0] = '.';
    memcpy(row->key + 1, name, size);
    row->key[size + 1] = '\0';
    const size_t number = gb_typed_columns_find(row->columns, row->key);
    if (number == GB_NO_COLUMN)
        return false;
    const gb_typed_field *field = &row->columns->fields[number];
    *guess = (successor){field->profile.name, strlen(field->profile.name), number,
                         field->role & GB_COLUMN_BOTH};
    return true;
}

size_t gb_json_row_parse_flat(gb_json_row *row, const char *text, const gb_datum **cells)
{
    if (*text != '{')
        return 0;
    fit_cells(row);
    memset(row->cells, 0, row->columns->count * sizeof *row->cells);
    row->names_feature = false;
    const char *at = text;
    successor *key = row->successors;
    do {
        const char *name = gb_json_skip_blanks(at + 1);
        if (*name++ != '"' || *(at = end_of_plain_text(name)) != '"' || at[1] != ':' ||
            !find_flat_key(row, name, (size_t)(at - name), key))
            return 0;
        gb_datum *cell = &row->cells[key->field];
        if (cell->type != GB_DATUM_MISSING ||
            !(at = read_flat_value(gb_json_skip_blanks(at + 2), cell)))
            return 0;
        row->names_feature |= key->is_feature;
        key = &row->successors[key->field + 1];
        at = gb_json_skip_blanks(at);
    } while (*at == ',');
    *cells = row->cells;
    return *at == '}' ? (size_t)(at + 1 - text) : 0;
}

bool gb_json_row_names_feature(const gb_json_row *row)
{
    return row->names_feature;
}

gb_status gb_json_row_parse(gb_json_row *row, gb_view line, const gb_datum **cells, gb_error *err)
{
    const size_t size = gb_json_row_parse_flat(row, line.data, cells);
    if (size == line.size && size > 0)
        return GB_OK;
    row->err = err;
    if (!parse(row, line)) {
        GB_AUTO(gb_free) char *plain = without_special_numbers(line);
        if (!plain || !parse(row, (gb_view){plain, strlen(plain)}))
            return err->code;
    }
    gather_lists(row);
    *cells = row->cells;
    return GB_OK;
}

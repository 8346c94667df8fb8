#include "trainers/click/log.h"

#include "formats/tabular/row_values.h"
#include "protocol/reader.h"
#include "trainers/click/scaling.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct gb_click_log {
    gb_click_schema *schema;
    gb_row_values row;
    gb_row last;
    bool needs_label, has_yielded, has_types;
    uint32_t most_classes;
    double labels[2];          /* the last number seen of each class */
    uint8_t digit_classes[10]; /* one more than the class of each one-digit label seen so far */
    size_t weight_column;
    uint64_t weightless;
    gb_categories *words;
    gb_distinct *numbers;
    gb_key_set known_words; /* the keys of the columns' known spellings */

    uint64_t *column_keys;
    /* Numbers go before the middle of the keys, last first, and categories after it. */
    uint64_t *keys;
    size_t end, capacity;
    double *values;
    gb_key_set bag;
};

static const uint64_t no_keys[1]; /* of a row that is skipped */

/* The hashes of docs/reference/clicks.md, which never change. */
uint64_t gb_column_key(const char *name)
{
    return XXH3_64bits(name, strlen(name));
}

static uint64_t category_key(uint64_t seed, gb_view value)
{
    return XXH3_64bits_withSeed(value.data, value.size, seed);
}

void gb_click_schema_clear(gb_click_schema *schema)
{
    gb_columns_clear(&schema->columns);
    gb_classes_destroy(&schema->classes);
}

const char *const gb_click_task_names[] = {"classify", "regress", "undecided"};

static bool is_number(gb_view label)
{
    return gb_cell_kind_of(label) == GB_CELL_NUMBER;
}

bool gb_click_schema_yields_to(const gb_click_schema *schema, gb_view label)
{
    if (schema->task != GB_CLICK_UNDECIDED || gb_classes_count(schema->classes) < 2)
        return false;
    for (uint32_t id = 0; id < 2; id++) {
        const char *name = gb_classes_name(schema->classes, id);
        if (!is_number((gb_view){(char *)name, strlen(name)}))
            return false;
    }
    return is_number(label);
}

void gb_click_schema_write(const gb_click_schema *schema, gb_node map)
{
    gb_put_str(map, "task", gb_click_task_names[schema->task]);
    if (schema->columns.count)
        gb_columns_write(&schema->columns, map);
    gb_classes_write(schema->classes, map);
}

gb_status gb_click_schema_read(gb_node map, gb_click_schema *schema, gb_error *err)
{
    schema->task = GB_CLICK_CLASSIFY;
    while (gb_has(map, "task") && !gb_field_is_str(map, "task", gb_click_task_names[schema->task]))
        if (schema->task++ == GB_CLICK_UNDECIDED)
            return gb_fail(err, GB_MALFORMED, "the task must be to classify or to regress");
    if (gb_has(map, "columns"))
        GB_TRY(gb_columns_read(map, &schema->columns, err));
    GB_TRY(gb_classes_read(map, &schema->classes, err));
    if (gb_classes_count(schema->classes) > 2 ||
        (schema->columns.count > 0 && schema->columns.label == schema->columns.count))
        return gb_fail(err, GB_MALFORMED, "there must be a label, with two classes");
    return GB_OK;
}

gb_status gb_click_schema_copy(const gb_click_schema *schema, gb_click_schema *copy, gb_error *err)
{
    GB_AUTO_MSG *written = gb_msg_new();
    gb_click_schema_write(schema, gb_root(written));
    return gb_click_schema_read(gb_root(written), copy, err);
}

static const char *usual_target(const gb_row_reader *reader)
{
    static const char *const usual[] = {"label", "target", "rating"};
    for (size_t i = 0; i < GB_COUNT(usual); i++)
        if (gb_row_reader_find(reader, usual[i], &(size_t){0}, &(gb_error){0}) == GB_OK)
            return usual[i];
    return NULL;
}

/* A column that looks like two classes comes first. Among others, only a name tells the label. */
static gb_status choose_first_columns(gb_click_log *log, gb_column_choices choices, gb_error *err)
{
    gb_click_schema *schema = log->schema;
    gb_row_reader *reader = log->row.reader;
    const char *named = choices.label ? NULL : usual_target(reader);
    choices.two_classes = schema->task != GB_CLICK_REGRESS;
    if (named && schema->task == GB_CLICK_REGRESS)
        choices.label = named;
    gb_status status = gb_columns_choose(reader, &choices, &schema->columns, err);
    if (status == GB_INVALID_ARGUMENT && named && schema->task == GB_CLICK_UNDECIDED) {
        choices.label = named;
        status = gb_columns_choose(reader, &choices, &schema->columns, err);
    }
    GB_TRY(status);
    /* As for features, a stray text among numbers is a fault to report. */
    const gb_profile *label = gb_row_reader_column(reader, schema->columns.label);
    if (schema->task == GB_CLICK_UNDECIDED && label->distinct > 2 && label->fractions > 0 &&
        5 * label->numbers >= 4 * label->filled)
        schema->task = GB_CLICK_REGRESS;
    return GB_OK;
}

static gb_status code_columns(gb_click_log *log, gb_error *err)
{
    const gb_columns *columns = &log->schema->columns;
    gb_key_set_clear(&log->known_words);
    for (size_t i = 0; i < columns->count; i++) {
        const gb_categories *known = &columns->items[i].spelling.known;
        log->column_keys[i] = gb_column_key(columns->items[i].name);
        GB_TRY(gb_key_set_reserve(&log->known_words, known->in_order.count, err));
        for (size_t place = 0; place < known->in_order.count; place++)
            gb_key_set_add(&log->known_words,
                           category_key(log->column_keys[i],
                                        gb_category_name(gb_categories_at(known, place))));
    }
    return GB_OK;
}

static gb_status choose_columns(gb_click_log *log, gb_column_choices choices, gb_error *err)
{
    gb_columns *columns = &log->schema->columns;
    choices.whole_numbers = GB_COLUMN_BOTH;
    if (!columns->count)
        GB_TRY(choose_first_columns(log, choices, err));
    else if (choices.adds_new)
        GB_TRY(gb_columns_add_new(log->row.reader, choices, columns, err));
    log->column_keys = gb_alloc(columns->count, sizeof *log->column_keys);
    log->capacity = 2 * columns->count;
    log->keys = gb_alloc(log->capacity, sizeof *log->keys);
    log->values = gb_alloc(columns->count, sizeof *log->values);
    return code_columns(log, err);
}

gb_status gb_click_log_open(gb_row_source source, const gb_column_choices *choices,
                            gb_click_schema *schema, gb_click_log **log, gb_error *err)
{
    GB_AUTO(gb_click_log_destroy) gb_click_log *fresh = gb_alloc(1, sizeof *fresh);
    gb_columns *columns = &schema->columns;
    const bool settled = schema->classes;
    *fresh =
        (gb_click_log){schema, .needs_label = source.needs_label, .labels = {NAN, NAN},
                       .most_classes = settled && gb_classes_count(schema->classes) == 2 ? 0 : 2};
    source.shape = settled && !columns->count ? GB_SPARSE_ROWS : GB_ANY_ROWS;
    const size_t earlier_weight = gb_columns_weight(columns), known = columns->count;
    if (known && choices && choices->label)
        GB_TRY(gb_columns_rename_label(columns, choices->label, err));
    if (known && choices)
        GB_TRY(gb_columns_set_weight(columns, choices->weight, err));
    GB_TRY(gb_row_values_open(&fresh->row, source, columns, err));
    const gb_row_reader *reader = fresh->row.reader;
    if (choices && choices->adds_new && !choices->weight && earlier_weight < known &&
        gb_row_reader_place(reader, earlier_weight) != GB_NO_COLUMN)
        columns->items[earlier_weight].role = GB_COLUMN_WEIGHT;
    const gb_row_format *format = gb_row_reader_format(reader);
    if (format->sparse && choices && gb_choices_name_columns(choices))
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is a %s file, so it has no columns to name",
                       gb_row_reader_name(reader), format->title);
    if (!settled)
        schema->classes = gb_classes_new();
    if (!format->sparse)
        GB_TRY(choose_columns(fresh, choices ? *choices : (gb_column_choices){0}, err));
    fresh->weight_column = gb_columns_weight(columns);
    *log = GB_MOVE(fresh);
    return GB_OK;
}

void gb_click_log_destroy(gb_click_log **logp)
{
    gb_click_log *log = *logp;
    if (!log)
        return;
    gb_row_values_clear(&log->row);
    gb_key_set_clear(&log->bag);
    gb_key_set_clear(&log->known_words);
    free(log->column_keys);
    free(log->keys);
    free(log->values);
    gb_free(logp);
}

gb_row_reader *gb_click_log_reader(const gb_click_log *log)
{
    return log->row.reader;
}

bool gb_click_log_has_yielded(const gb_click_log *log)
{
    return log->has_yielded;
}

uint64_t gb_click_log_weightless(const gb_click_log *log)
{
    return log->weightless;
}

void gb_click_log_count_words(gb_click_log *log, gb_categories *words)
{
    log->words = words;
}

void gb_click_log_count_numbers(gb_click_log *log, gb_distinct *numbers)
{
    log->numbers = numbers;
}

static void count_numbers(const gb_click_log *log)
{
    for (size_t i = 0; log->numbers && i < log->schema->columns.count; i++) {
        double number = NAN;
        if (log->schema->columns.items[i].role == GB_COLUMN_BOTH)
            gb_row_number(log->row.reader, i, &number, NULL);
        if (!isnan(number))
            gb_distinct_add(&log->numbers[i], number);
    }
}

static gb_status code_label(gb_click_log *log, double label, uint32_t *id, gb_error *err)
{
    label = label == -1 || label == 0 ? 0 : label;
    *id = label == log->labels[1];
    if (label == log->labels[*id])
        return GB_OK;
    gb_classes *classes = log->schema->classes;
    char text[32 + GB_INPUT_PADDING] = "";
    const gb_view name = {text, (size_t)snprintf(text, sizeof text, "%.12g", label)};
    *id = gb_classes_count(classes) < log->most_classes
              ? gb_classes_add(classes, name, GB_MATCH_BYTES)
              : gb_classes_find(classes, name, GB_MATCH_BYTES);
    if (*id == GB_NO_CLASS) {
        log->has_yielded = gb_click_schema_yields_to(log->schema, name);
        GB_AUTO(gb_free)
        char *sentence =
            gb_format("the label %s would be a third class, after %s and %s; there must be two",
                      text, gb_classes_name(classes, 0), gb_classes_name(classes, 1));
        return gb_row_fail(log->row.reader, GB_NO_COLUMN, err, "%s", sentence);
    }
    log->labels[*id] = label;
    return GB_OK;
}

static gb_status take_sparse_label(gb_click_log *log, double label, gb_example *example,
                                   gb_error *err)
{
    if (isnan(label))
        return gb_row_fail(log->row.reader, GB_NO_COLUMN, err, "the line must start with a label");
    if (log->schema->task != GB_CLICK_REGRESS)
        return code_label(log, label, &example->label, err);
    example->target = label;
    return fabs(label) <= FLT_MAX
               ? GB_OK
               : gb_row_fail(log->row.reader, GB_NO_COLUMN, err,
                             "the label %g is too large for a 32-bit float", label);
}

/* Above 9 if the cell is anything else. */
static uint64_t digit_in(const gb_row *row, size_t column)
{
    if (row->cells)
        return row->cells[column].size == 1 ? (uint64_t)(row->cells[column].data[0] - '0') : 10;
    return row->data[column].type == GB_DATUM_INTEGER ? row->data[column].natural : 10;
}

static gb_status take_label(gb_click_log *log, const gb_row *row, gb_example *example,
                            gb_error *err)
{
    const gb_click_schema *schema = log->schema;
    if (schema->task == GB_CLICK_REGRESS) {
        count_numbers(log);
        GB_TRY(gb_row_number(log->row.reader, schema->columns.label, &example->target, err));
        return isnan(example->target) ? gb_row_fail(log->row.reader, schema->columns.label, err,
                                                    "the label is missing")
                                      : GB_OK;
    }
    const uint64_t digit = digit_in(row, schema->columns.label);
    if (digit < 10 && log->digit_classes[digit]) {
        example->label = log->digit_classes[digit] - 1U;
        return GB_OK;
    }
    if (gb_row_class(&log->row, schema->classes, log->most_classes, &example->label, err) ==
        GB_OK) {
        if (digit < 10)
            log->digit_classes[digit] = (uint8_t)(example->label + 1);
        return GB_OK;
    }
    log->has_yielded = gb_click_schema_yields_to(schema, gb_row_label(&log->row));
    return err->code;
}

/* Whether the key is that of a word which needs no spelling. It is then counted. */
static inline bool recognise_word(gb_click_log *log, size_t column, uint64_t key)
{
    if (!log->words)
        return gb_key_set_find(&log->known_words, key) != GB_NO_KEY;
    gb_category *word = gb_categories_get(&log->words[column], key);
    if (word)
        word->count++;
    return word;
}

/* For a name that has been spelled. */
static uint64_t code_category(gb_click_log *log, size_t column, gb_view name)
{
    const uint64_t key = category_key(log->column_keys[column], name);
    if (log->words && log->schema->columns.items[column].spelling.match == GB_MATCH_KNOWN &&
        !recognise_word(log, column, key) &&
        log->words[column].in_order.count <= GB_CLICK_MOST_WORDS && gb_is_word(name))
        gb_categories_count_new(&log->words[column], key, name, 1);
    return key;
}

/* Most words are familiar, and take neither spelling nor a second hash. */
static inline uint64_t code_text(gb_click_log *log, size_t column, gb_view cell)
{
    const gb_spelling *spelling = &log->schema->columns.items[column].spelling;
    const uint64_t key = category_key(log->column_keys[column], cell);
    if (recognise_word(log, column, key))
        return key;
    const gb_view name = gb_spell(&log->row.speller, spelling, cell);
    return name.data == cell.data && !log->words ? key : code_category(log, column, name);
}

static inline uint64_t code_cell(gb_click_log *log, size_t column, const gb_datum *cell)
{
    uint64_t *memo = cell && cell->type != GB_DATUM_MISSING ? cell->memo : NULL;
    if (memo && *memo) {
        if (log->words)
            recognise_word(log, column, *memo);
        return *memo;
    }
    const uint64_t key = code_text(log, column, gb_row_category(log->row.reader, column));
    if (memo)
        *memo = key;
    return key;
}

gb_click_cell gb_click_log_cell(gb_click_log *log, size_t column)
{
    const gb_datum cell = gb_row_datum(log->row.reader, column);
    if (cell.type == GB_DATUM_LIST)
        return (gb_click_cell){.type = GB_DATUM_LIST};
    const gb_view name = gb_row_category(log->row.reader, column);
    const uint64_t key = code_text(log, column, name);
    if (key == gb_missing_key(log->column_keys[column]))
        return (gb_click_cell){key};
    return log->has_types
               ? (gb_click_cell){key, cell.type == GB_DATUM_TEXT ? cell.text : name, cell.type}
               : (gb_click_cell){key, name};
}

/* An item that a list has twice counts once. */
static gb_status code_bag(gb_click_log *log, size_t column, size_t count, gb_error *err)
{
    const size_t needed = log->end + count + log->schema->columns.count;
    if (needed > log->capacity) {
        GB_TRY(gb_features_resize((void *)&log->keys, 2 * needed, sizeof *log->keys, err));
        log->capacity = 2 * needed;
    }
    gb_key_set_empty(&log->bag);
    GB_TRY(gb_key_set_reserve(&log->bag, count, err));
    for (size_t i = 0; i < count; i++)
        gb_key_set_add(&log->bag, code_category(log, column, gb_row_item(&log->row, column, i)));
    memcpy(log->keys + log->end, log->bag.keys, log->bag.count * sizeof *log->keys);
    log->end += log->bag.count;
    return GB_OK;
}

static gb_status code_categories(gb_click_log *log, const gb_row *row, size_t column, gb_error *err)
{
    const gb_datum *cell = row->data ? &row->data[column] : NULL;
    if (cell && cell->type == GB_DATUM_LIST)
        return code_bag(log, column, cell->list.count, err);
    log->keys[log->end++] = code_cell(log, column, cell);
    return GB_OK;
}

/* A numeric column's cell that gave no number is a placeholder, a fault, or else missing. */
static gb_status code_gap(gb_click_log *log, size_t column, gb_error *err)
{
    bool is_word = false;
    GB_TRY(gb_row_quantity(&log->row, column, &(double){0}, &is_word, err));
    log->keys[log->end++] =
        is_word ? code_cell(log, column, NULL) : gb_missing_key(log->column_keys[column]);
    return GB_OK;
}

/* Takes most ids: those that a dictionary repeats, in a column with no words to count, and codes.
 */
static inline bool code_typed_quickly(gb_click_log *log, size_t column, const gb_datum *cell,
                                      bool as_written)
{
    uint64_t key = cell->type != GB_DATUM_MISSING && cell->memo ? *cell->memo : 0;
    if (key && log->words && log->words[column].in_order.count > 0)
        return false;
    if (!key) {
        if (cell->type != GB_DATUM_TEXT || !as_written || !gb_is_plain_code(cell->text))
            return false;
        key = category_key(log->column_keys[column], cell->text);
        if (cell->memo)
            *cell->memo = key;
    }
    log->keys[log->end++] = key;
    return true;
}

/* Flattened, or the hash would cost a call for each cell. */
__attribute__((flatten)) static gb_status code_cells(gb_click_log *log, const gb_row *row,
                                                     gb_example *example, gb_error *err)
{
    const gb_column *column = log->schema->columns.items;
    const uint64_t *column_keys = log->column_keys;
    const gb_view *cells = row->cells;
    const gb_datum *data = row->data;
    const size_t count = row->count;
    size_t first = log->end = count;
    for (size_t i = 0; i < count; i++, column++) {
        if (column->role & GB_COLUMN_NUMERIC) {
            /* Among whole numbers, any text is only a category. */
            gb_row_number(log->row.reader, i, &log->values[first - 1], NULL);
            if (!isnan(log->values[first - 1]))
                log->keys[--first] = column_keys[i];
            else if (column->role == GB_COLUMN_NUMERIC)
                GB_TRY(code_gap(log, i, err));
        }
        if (!(column->role & GB_COLUMN_CATEGORICAL))
            continue;
        const bool as_written = column->spelling.match != GB_MATCH_ANY_CASE;
        if (cells && as_written && gb_is_plain_code(cells[i]))
            log->keys[log->end++] = category_key(column_keys[i], cells[i]);
        else if (cells || !code_typed_quickly(log, i, &data[i], as_written))
            GB_TRY(code_categories(log, row, i, err));
    }
    *example = (gb_example){log->keys + first, log->end - first, log->values + first,
                            row->count - first, .weight = 1};
    if (!log->needs_label)
        return log->schema->task == GB_CLICK_REGRESS
                   ? GB_OK
                   : gb_row_check_places(&log->row, log->schema->classes, err);
    GB_TRY(gb_row_weight(&log->row, log->weight_column, &example->weight, err));
    return take_label(log, row, example, err);
}

static gb_status read_example(gb_click_log *log, gb_example *example, gb_error *err)
{
    gb_row *row = &log->last;
    GB_TRY(gb_row_reader_next(log->row.reader, row, err));
    *example = row->example;
    log->has_types = row->data;
    if (row->ended)
        return GB_OK;
    if (row->count > 0)
        return code_cells(log, row, example, err);
    example->weight = log->needs_label ? row->weight : 1;
    return log->needs_label ? take_sparse_label(log, row->label, example, err) : GB_OK;
}

gb_status gb_click_log_next(gb_click_log *log, gb_example *example, gb_error *err)
{
    for (;;) {
        if (read_example(log, example, err) == GB_OK) {
            if (!example->keys || example->weight > 0)
                return GB_OK;
            log->weightless++;
            continue;
        }
        if (log->has_yielded) {
            *example = (gb_example){0};
            return GB_OK;
        }
        GB_TRY(gb_row_skip(log->row.reader, err));
        if (!log->needs_label) {
            *example = (gb_example){no_keys};
            return GB_OK;
        }
    }
}

gb_status gb_click_log_revise(gb_click_log *log, const gb_click_schema *revised,
                              gb_example *example, gb_error *err)
{
    GB_AUTO(gb_click_schema_clear) gb_click_schema copy = {0};
    GB_TRY(gb_click_schema_copy(revised, &copy, err));
    for (size_t i = 0; i < copy.columns.count; i++) {
        gb_column *own = &log->schema->columns.items[i], *other = &copy.columns.items[i];
        if (own->role != other->role && gb_row_reader_format(log->row.reader)->binary)
            return gb_fail(err, GB_FAILED,
                           "the model now reads '%.60s' in another way; start again", own->name);
        const gb_spelling former = own->spelling;
        own->spelling = other->spelling;
        other->spelling = former;
        own->role = other->role;
        own->has_placeholders = other->has_placeholders;
        own->has_times = other->has_times;
    }
    GB_TRY(code_columns(log, err));
    const bool is_skipped = example->keys == no_keys;
    return copy.columns.count && !is_skipped ? code_cells(log, &log->last, example, err) : GB_OK;
}

#include "trainers/click/log.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct gb_click_log {
    gb_row_source source;
    gb_click_schema *schema;
    uint32_t most_classes;

    double labels[2]; /* the last number seen of each class */

    gb_row_reader *reader;
    uint64_t *column_keys, *keys;
    double *values;
};

/* The hashes of docs/reference/clicks.md, which never change. A column's own key is that of its
 * number, and the seed of its categories' keys. */
static uint64_t column_key(const char *name)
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

static gb_status choose_columns(gb_click_log *log, const gb_column_choices *choices, gb_error *err)
{
    gb_columns *columns = &log->schema->columns;
    gb_column_choices own = choices ? *choices : (gb_column_choices){0};
    own.two_classes = true;
    own.whole_numbers = GB_COLUMN_BOTH;
    if (!columns->count)
        GB_TRY(gb_columns_choose(log->reader, &own, columns, err));
    else if (own.adds_new)
        GB_TRY(gb_columns_add_new(log->reader, own, columns, err));
    log->column_keys = gb_alloc(columns->count, sizeof *log->column_keys);
    log->keys = gb_alloc(2 * columns->count, sizeof *log->keys);
    log->values = gb_alloc(columns->count, sizeof *log->values);
    for (size_t i = 0; i < columns->count; i++)
        log->column_keys[i] = column_key(columns->items[i].name);
    return GB_OK;
}

static bool names_columns(const gb_column_choices *choices)
{
    return choices && (choices->label || choices->numeric.count || choices->categorical.count ||
                       choices->ignored.count);
}

gb_status gb_click_log_open(gb_row_source source, const gb_column_choices *choices,
                            gb_click_schema *schema, gb_click_log **log, gb_error *err)
{
    GB_AUTO(gb_click_log_destroy) gb_click_log *fresh = gb_alloc(1, sizeof *fresh);
    const bool settled = schema->classes;
    *fresh = (gb_click_log){source, schema, settled ? 0 : 2, .labels = {NAN, NAN}};
    gb_columns *columns = &schema->columns;
    source.columns = columns->count ? columns : NULL;
    source.shape = settled && !columns->count ? GB_SPARSE_ROWS : GB_ANY_ROWS;
    if (columns->count && choices && choices->label)
        GB_TRY(gb_columns_rename_label(columns, choices->label, err));
    GB_TRY(gb_row_reader_open(&source, &fresh->reader, err));
    const gb_row_format *format = gb_row_reader_format(fresh->reader);
    if (format->sparse && names_columns(choices))
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is a %s file, so it has no columns to name",
                       gb_row_reader_name(fresh->reader), format->title);
    if (!settled)
        schema->classes = gb_classes_new();
    if (!format->sparse)
        GB_TRY(choose_columns(fresh, choices, err));
    *log = GB_MOVE(fresh);
    return GB_OK;
}

void gb_click_log_destroy(gb_click_log **logp)
{
    gb_click_log *log = *logp;
    if (!log)
        return;
    gb_row_reader_destroy(&log->reader);
    free(log->column_keys);
    free(log->keys);
    free(log->values);
    gb_free(logp);
}

static gb_status code_label(gb_click_log *log, double label, uint32_t *id, gb_error *err)
{
    label = label == -1 || label == 0 ? 0 : label;
    *id = label == log->labels[1];
    if (label == log->labels[*id])
        return GB_OK;
    if (isnan(label))
        return gb_row_fail(log->reader, GB_NO_COLUMN, err, "the line must start with a label");
    gb_classes *classes = log->schema->classes;
    char text[32 + GB_INPUT_PADDING] = "";
    const gb_view name = {text, (size_t)snprintf(text, sizeof text, "%.12g", label)};
    *id = gb_classes_count(classes) < log->most_classes ? gb_classes_add(classes, name)
                                                        : gb_classes_find(classes, name);
    if (*id == GB_NO_CLASS) {
        GB_AUTO(gb_free)
        char *sentence =
            gb_format("the label %s would be a third class, after %s and %s; there must be two",
                      text, gb_classes_name(classes, 0), gb_classes_name(classes, 1));
        return gb_row_fail(log->reader, GB_NO_COLUMN, err, "%s", sentence);
    }
    log->labels[*id] = label;
    return GB_OK;
}

static gb_status code_cells(gb_click_log *log, gb_row row, gb_example *example, gb_error *err)
{
    const gb_columns *columns = &log->schema->columns;
    /* Numbers go before the middle of the keys, last first, and categories after it. */
    size_t first = row.count, end = row.count;
    for (size_t i = 0; i < row.count; i++) {
        const gb_column_role role = columns->items[i].role;
        double value = NAN;
        if (role == GB_COLUMN_NUMERIC)
            GB_TRY(gb_row_number(log->reader, i, &value, err));
        else if (role == GB_COLUMN_BOTH)
            gb_row_number(log->reader, i, &value, NULL); /* text is only a category */
        if (!isnan(value)) {
            log->keys[--first] = log->column_keys[i];
            log->values[first] = value;
        }
        if (role & GB_COLUMN_CATEGORICAL)
            log->keys[end++] = category_key(log->column_keys[i], gb_row_category(log->reader, i));
        else if (role == GB_COLUMN_NUMERIC && isnan(value))
            log->keys[end++] = category_key(log->column_keys[i], (gb_view){"", 0});
    }
    *example = (gb_example){log->keys + first, end - first, log->values + first, row.count - first,
                            .weight = 1};
    if (!log->source.needs_label)
        return GB_OK;
    return gb_classes_code(log->schema->classes, log->reader, columns->label, log->most_classes,
                           &example->label, err);
}

gb_status gb_click_log_next(gb_click_log *log, gb_example *example, gb_error *err)
{
    gb_row row;
    GB_TRY(gb_row_reader_next(log->reader, &row, err));
    *example = row.example;
    if (row.ended)
        return GB_OK;
    if (row.count > 0)
        return code_cells(log, row, example, err);
    return log->source.needs_label ? code_label(log, row.label, &example->label, err) : GB_OK;
}

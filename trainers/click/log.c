#include "trainers/click/log.h"

#include "formats/tabular/libsvm.h"

#include <math.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct gb_click_log {
    gb_csv_source source;
    gb_click_schema *schema;
    uint32_t most_classes;

    gb_libsvm *libsvm;
    size_t next_path;
    double labels[2]; /* the last number seen of each class */

    gb_csv *csv;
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

static gb_status open_csv(gb_click_log *log, gb_input *input, const gb_column_choices *choices,
                          gb_error *err)
{
    gb_columns *columns = &log->schema->columns;
    log->source.opened = input;
    log->source.columns = columns->count ? columns : NULL;
    if (columns->count && choices && choices->label)
        GB_TRY(gb_columns_rename_label(columns, choices->label, err));
    GB_TRY(gb_csv_open(&log->source, &log->csv, err));
    gb_column_choices own = choices ? *choices : (gb_column_choices){0};
    own.two_classes = true;
    own.whole_numbers = GB_COLUMN_BOTH;
    if (!columns->count)
        GB_TRY(gb_columns_choose(log->csv, &own, columns, err));
    else if (own.adds_new)
        GB_TRY(gb_columns_add_new(log->csv, own, columns, err));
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

gb_status gb_click_log_open(gb_csv_source source, const gb_column_choices *choices,
                            gb_click_schema *schema, gb_click_log **log, gb_error *err)
{
    GB_AUTO(gb_click_log_destroy) gb_click_log *fresh = gb_alloc(1, sizeof *fresh);
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    const bool settled = schema->classes;
    *fresh = (gb_click_log){source, schema, settled ? 0 : 2, .next_path = 1, .labels = {NAN, NAN}};
    GB_TRY(gb_input_check(source.paths, source.path_count, err));
    GB_TRY(gb_input_open(source.paths[0], source.watcher, &input, err));
    bool libsvm = false;
    GB_TRY(gb_libsvm_recognise(input, &libsvm, err));
    libsvm &= !source.format.separator;

    const char *name = gb_input_name(input);
    if (settled && !libsvm && schema->columns.count == 0)
        return gb_fail(err, GB_MALFORMED, "%s is not a LIBSVM file, as the model's input was",
                       name);
    if (settled && libsvm && schema->columns.count > 2)
        return gb_fail(err, GB_MALFORMED, "%s is not a table, as the model's input was", name);
    if (libsvm && !schema->columns.count && names_columns(choices))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "%s is a LIBSVM file, so it has no columns to name", name);
    if (!settled)
        schema->classes = gb_classes_new();
    if (libsvm && !schema->columns.count)
        fresh->libsvm = gb_libsvm_new(GB_MOVE(input));
    else
        GB_TRY(open_csv(fresh, GB_MOVE(input), choices, err));
    *log = GB_MOVE(fresh);
    return GB_OK;
}

void gb_click_log_destroy(gb_click_log **logp)
{
    gb_click_log *log = *logp;
    if (!log)
        return;
    gb_libsvm_destroy(&log->libsvm);
    gb_csv_destroy(&log->csv);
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
        return gb_libsvm_fail(log->libsvm, err, "the line must start with a label");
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
        return gb_libsvm_fail(log->libsvm, err, sentence);
    }
    log->labels[*id] = label;
    return GB_OK;
}

static gb_status next_line(gb_click_log *log, gb_example *example, gb_error *err)
{
    double label = NAN;
    GB_TRY(gb_libsvm_next(log->libsvm, example, &label, err));
    while (!example->keys && log->next_path < log->source.path_count) {
        gb_input *input = NULL;
        GB_TRY(
            gb_input_open(log->source.paths[log->next_path++], log->source.watcher, &input, err));
        gb_libsvm_destroy(&log->libsvm);
        log->libsvm = gb_libsvm_new(input);
        GB_TRY(gb_libsvm_next(log->libsvm, example, &label, err));
    }
    return example->keys && log->source.needs_label ? code_label(log, label, &example->label, err)
                                                    : GB_OK;
}

static gb_status next_row(gb_click_log *log, gb_example *example, gb_error *err)
{
    gb_csv_row row;
    *example = (gb_example){0};
    GB_TRY(gb_csv_next(log->csv, &row, err));
    if (row.count == 0)
        return GB_OK;
    const gb_columns *columns = &log->schema->columns;
    /* Numbers go before the middle of the keys, last first, and categories after it. */
    size_t first = row.count, end = row.count;
    for (size_t i = 0; i < row.count; i++) {
        const gb_column_role role = columns->items[i].role;
        double value = NAN;
        if (role == GB_COLUMN_NUMERIC)
            GB_TRY(gb_csv_number(log->csv, i, &value, err));
        else if (role == GB_COLUMN_BOTH)
            gb_csv_number(log->csv, i, &value, NULL); /* text is only a category */
        if (!isnan(value)) {
            log->keys[--first] = log->column_keys[i];
            log->values[first] = value;
        }
        if (role & GB_COLUMN_CATEGORICAL)
            log->keys[end++] = category_key(log->column_keys[i], gb_csv_category(log->csv, i));
        else if (role == GB_COLUMN_NUMERIC && isnan(value))
            log->keys[end++] = category_key(log->column_keys[i], (gb_view){"", 0});
    }
    *example = (gb_example){log->keys + first, end - first, log->values + first, row.count - first,
                            .weight = 1};
    if (!log->source.needs_label)
        return GB_OK;
    return gb_classes_code(log->schema->classes, log->csv, columns->label, log->most_classes,
                           &example->label, err);
}

gb_status gb_click_log_next(gb_click_log *log, gb_example *example, gb_error *err)
{
    return log->csv ? next_row(log, example, err) : next_line(log, example, err);
}

/* Prints CSV files as a trainer sees them: the columns and their roles, then each row, as JSON. */

#include "common/system/json.h"
#include "formats/tabular/flags.h"
#include "formats/tabular/row_values.h"

#include <math.h>

static gb_status put_cell(gb_row_values *values, size_t column, gb_column_role role,
                          gb_classes *classes, gb_node row, gb_error *err)
{
    double value = NAN;
    uint32_t id = 0;
    if (role == GB_COLUMN_LABEL) {
        GB_TRY(gb_row_class(values, classes, UINT32_MAX, &id, err));
        gb_put_str(row, NULL, gb_classes_name(classes, id));
    } else if (role == GB_COLUMN_CATEGORICAL) {
        const gb_view text = gb_row_item(values, column, 0);
        gb_put_text(row, NULL, text.data, text.size);
    } else {
        if (role != GB_COLUMN_IGNORED)
            GB_TRY(gb_row_quantity(values, column, &value, &(bool){false}, err));
        if (isnan(value))
            gb_put_nil(row, NULL);
        else
            gb_put_f64(row, NULL, value);
    }
    return GB_OK;
}

static gb_status print_row(gb_row_values *values, const gb_columns *columns, gb_classes *classes,
                           bool *ended, gb_error *err)
{
    gb_row row;
    GB_TRY(gb_row_reader_next(values->reader, &row, err));
    if ((*ended = row.ended))
        return GB_OK;
    GB_AUTO_MSG *line = gb_msg_new();
    const gb_node cells = gb_put_list(gb_root(line), "cells");
    for (size_t i = 0; i < row.count; i++)
        GB_TRY(put_cell(values, i, columns->items[i].role, classes, cells, err));
    gb_json_print(cells, stdout);
    return GB_OK;
}

static gb_status print_rows(gb_row_values *values, const gb_columns *columns, gb_classes *classes,
                            gb_error *err)
{
    for (bool ended = false; !ended;) {
        if (print_row(values, columns, classes, &ended, err) != GB_OK)
            GB_TRY(gb_row_skip(values->reader, err));
    }
    return GB_OK;
}

static gb_status print_parts(gb_row_source source, uint64_t size, gb_classes *classes,
                             gb_error *err)
{
    GB_AUTO(gb_sources_release) gb_sources files = {0};
    GB_TRY(gb_sources_find(source.paths, source.path_count, source.watcher, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        GB_AUTO(gb_row_reader_destroy) gb_row_reader *whole = NULL;
        GB_AUTO_MSG *layout = gb_msg_new();
        source.sources = (gb_sources){&files.items[i], 1};
        source.part = (gb_row_part){0};
        GB_TRY(gb_row_reader_open(&source, &whole, err));
        if (!gb_row_reader_layout(whole, gb_root(layout)))
            return gb_fail(err, GB_UNSUPPORTED, "it can't be read in parts");
        for (uint64_t offset = 0; offset < files.items[i].size; offset += size) {
            GB_AUTO(gb_row_values_clear) gb_row_values values = {0};
            source.part = (gb_row_part){offset, size, gb_root(layout)};
            GB_TRY(gb_row_reader_open(&source, &values.reader, err));
            GB_TRY(print_rows(&values, source.columns, classes, err));
        }
    }
    return GB_OK;
}

static gb_status print_table(gb_row_source source, const gb_column_choices *choices,
                             uint64_t part_size, gb_error *err)
{
    GB_AUTO(gb_columns_clear) gb_columns columns = {0};
    GB_AUTO(gb_row_values_clear) gb_row_values values = {0};
    GB_AUTO(gb_classes_destroy) gb_classes *classes = gb_classes_new();
    GB_TRY(gb_row_reader_open(&source, &values.reader, err));
    GB_TRY(gb_columns_choose(values.reader, choices, &columns, err));
    GB_AUTO_MSG *head = gb_msg_new();
    gb_columns_write(&columns, gb_root(head));
    gb_json_print(gb_root(head), stdout);
    source.columns = &columns;
    source.needs_label = source.may_be_empty = true;
    return part_size ? print_parts(source, part_size, classes, err)
                     : print_rows(&values, &columns, classes, err);
}

int main(int argc, char **argv)
{
    gb_read_options reading = {0};
    gb_column_choices choices = {0};
    uint64_t part_size = 0;
    gb_option options[] = {GB_READ_FLAGS(reading),
                           GB_COLUMN_FLAGS(choices),
                           {"parts", "BYTES", "read parts of this size", .integer = &part_size},
                           {0}};
    const gb_command command = {"read_table",         "FILE...",
                                "Prints a table.",    .options = {options},
                                .least_arguments = 1, .most_arguments = SIZE_MAX};
    const gb_strings paths = gb_options_parse(&command, argc, argv);
    const gb_row_source source = {paths.items, paths.count, .options = reading,
                                  .shape = GB_TABLE_ROWS};
    gb_error err;
    if (print_table(source, &choices, part_size, &err) == GB_OK)
        return GB_EXIT_DONE;
    fprintf(stderr, "%s\n", err.text);
    return GB_EXIT_FAILED;
}

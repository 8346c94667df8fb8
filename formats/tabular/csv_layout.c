#include "formats/tabular/csv_layout.h"

#include "protocol/reader.h"

#include <stdio.h>

void gb_csv_layout_write(const gb_row_file *file, const gb_csv_survey *survey, gb_node map)
{
    gb_put_text(map, "decimal", &file->notation.decimal, file->notation.decimal != 0);
    gb_put_bool(map, "plain_points", file->notation.plain_points);
    gb_put_str(map, "separator", survey->dialect.separator);
    gb_put_bool(map, "marked_names", survey->dialect.marked_names);
    gb_put_bool(map, "header", file->has_header);
    gb_put_bool(map, "row_names", survey->names.unnamed);
    gb_put_u64(map, "top_bytes", survey->top.bytes);
    gb_put_u64(map, "top_lines", survey->top.lines);
    const gb_node columns = gb_put_list(map, "columns");
    for (size_t i = 0; i < file->width; i++) {
        const gb_node column = gb_put_map(columns, NULL);
        gb_put_str(column, "name", file->columns[i].named ? file->columns[i].name : "");
        gb_put_bool(column, "numeric", survey->numeric[i]);
    }
}

gb_status gb_csv_layout_read(gb_node map, gb_row_file *file, gb_csv_survey *survey, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const char *separator = gb_need_str(&in, "separator"), *decimal = gb_need_str(&in, "decimal");
    file->notation.plain_points = gb_need_bool(&in, "plain_points");
    file->has_header = gb_need_bool(&in, "header");
    survey->dialect = (gb_dialect){"", file->is_list, gb_need_bool(&in, "marked_names")};
    survey->names.unnamed = gb_need_bool(&in, "row_names");
    survey->top.bytes = gb_need_u64(&in, "top_bytes", 0, UINT32_MAX);
    survey->top.lines = gb_need_u64(&in, "top_lines", 0, UINT32_MAX);
    const gb_node columns = gb_need_list(&in, "columns");
    GB_TRY(in.status);
    GB_TRY(gb_read_check_separator(separator, err));
    snprintf(survey->dialect.separator, sizeof survey->dialect.separator, "%s", separator);
    file->notation.decimal = *decimal;
    const size_t width = gb_length(columns), unnamed = survey->names.unnamed;
    if (width <= unnamed)
        return gb_fail(err, GB_MALFORMED, "the layout of a table has no columns");
    GB_AUTO(gb_free) gb_view *names = gb_alloc(width, sizeof *names);
    survey->numeric = gb_alloc(width, sizeof *survey->numeric);
    for (size_t i = 0; i < width; i++) {
        gb_reader column = gb_read(gb_item(columns, i), err);
        const char *name = gb_need_str(&column, "name");
        survey->numeric[i] = gb_need_bool(&column, "numeric");
        GB_TRY(column.status);
        names[i] = (gb_view){(char *)name, strlen(name)};
    }
    file->columns = gb_alloc(width, sizeof *file->columns);
    file->width = width;
    gb_csv_names_take(&survey->names, file, file->has_header ? names + unnamed : NULL,
                      width - unnamed);
    return GB_OK;
}

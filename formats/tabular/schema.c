#include "formats/tabular/schema.h"

#include "protocol/reader.h"

#include <stdlib.h>

static const char *const role_names[] = {
    [GB_COLUMN_IGNORED] = "ignored",
    [GB_COLUMN_NUMERIC] = "numeric",
    [GB_COLUMN_CATEGORICAL] = "categorical",
    [GB_COLUMN_BOTH] = "both",
    [GB_COLUMN_LABEL] = "label",
    [GB_COLUMN_WEIGHT] = "weight",
};

void gb_columns_clear(gb_columns *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        free(columns->items[i].name);
        gb_categories_clear(&columns->items[i].spelling.known);
    }
    free(columns->items);
    for (size_t i = 0; i < columns->missing.count; i++)
        free((char *)columns->missing.items[i]);
    free((void *)columns->missing.items);
    *columns = (gb_columns){0};
}

bool gb_columns_are_numbered(const gb_columns *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        char *end = NULL;
        if (strtoull(columns->items[i].name, &end, 10) != i + 1 || *end)
            return false;
    }
    return true;
}

size_t gb_columns_weight(const gb_columns *columns)
{
    size_t column = 0;
    while (column < columns->count && columns->items[column].role != GB_COLUMN_WEIGHT)
        column++;
    return column;
}

gb_strings gb_columns_add_missing(gb_columns *columns, gb_strings words)
{
    gb_strings *own = &columns->missing;
    for (size_t i = 0; i < words.count; i++) {
        size_t place = 0;
        while (place < own->count && strcmp(own->items[place], words.items[i]) != 0)
            place++;
        if (place < own->count)
            continue;
        own->items = (const char **)gb_resize((void *)own->items, ++own->count, sizeof(char *));
        own->items[place] = gb_strdup(words.items[i]);
    }
    return *own;
}

const char *gb_column_describe(const gb_column *column)
{
    if (column->remark)
        return column->remark;
    if (column->has_times)
        return "numeric, as times in seconds";
    if (column->has_placeholders)
        return "numeric, with words for some cells";
    return column->role == GB_COLUMN_BOTH ? "numeric and categorical" : role_names[column->role];
}

void gb_columns_write(const gb_columns *columns, gb_node map)
{
    const gb_node list = gb_put_list(map, "columns");
    for (const gb_column *own = columns->items; own < columns->items + columns->count; own++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "name", own->name);
        gb_put_str(item, "role", role_names[own->role]);
        if (own->has_placeholders)
            gb_put_bool(item, "placeholders", true);
        if (own->has_times)
            gb_put_bool(item, "times", true);
        gb_spelling_write(&own->spelling, item);
    }
    if (columns->missing.count == 0)
        return;
    const gb_node missing = gb_put_list(map, "missing");
    for (size_t i = 0; i < columns->missing.count; i++)
        gb_put_str(missing, NULL, columns->missing.items[i]);
}

static gb_status read_column(gb_node map, gb_column *column, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    column->name = gb_strdup(gb_need_str(&in, "name"));
    const char *name = gb_need_str(&in, "role");
    column->has_placeholders = gb_opt_bool(&in, "placeholders");
    column->has_times = gb_opt_bool(&in, "times");
    GB_TRY(in.status);
    for (size_t role = 0; role < GB_COUNT(role_names); role++) {
        if (role_names[role] && strcmp(name, role_names[role]) == 0) {
            column->role = (gb_column_role)role;
            return gb_spelling_read(map, &column->spelling, err);
        }
    }
    return gb_fail(err, GB_MALFORMED, "it can't have the role '%s'", name);
}

gb_status gb_columns_read(gb_node map, gb_columns *columns, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_node list = gb_need_list(&in, "columns"), missing = gb_field(map, "missing");
    GB_TRY(in.status);
    const size_t count = gb_length(list);
    GB_AUTO(gb_columns_clear) gb_columns read = {gb_alloc(count, sizeof(gb_column)), count, count};
    for (size_t i = 0; i < count; i++) {
        if (read_column(gb_item(list, i), &read.items[i], err) != GB_OK)
            return gb_explain(err, "column %zu", i + 1);
        if (read.items[i].role == GB_COLUMN_LABEL && read.label < count)
            return gb_fail(err, GB_MALFORMED, "column %zu can't have the role 'label'", i + 1);
        read.label = read.items[i].role == GB_COLUMN_LABEL ? i : read.label;
    }
    for (size_t i = 0; i < gb_length(missing); i++) {
        const char *word = NULL;
        GB_TRY(gb_node_str(gb_item(missing, i), &word, err));
        gb_columns_add_missing(&read, (gb_strings){&word, 1});
    }
    *columns = read;
    memset(&read, 0, sizeof read);
    return GB_OK;
}

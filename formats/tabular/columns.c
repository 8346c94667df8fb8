#include "formats/tabular/columns.h"

#include "formats/tabular/cell.h"
#include "protocol/reader.h"

#include <stdlib.h>
#include <string.h>

static const char *const role_names[] = {
    [GB_COLUMN_IGNORED] = "ignored",
    [GB_COLUMN_NUMERIC] = "numeric",
    [GB_COLUMN_CATEGORICAL] = "categorical",
    [GB_COLUMN_BOTH] = "both",
    [GB_COLUMN_LABEL] = "label",
};

typedef struct {
    const gb_row_reader *csv;
    gb_columns *columns;
    const char **flags; /* that gave each column its role */
} chooser;

static gb_status assign(chooser *c, size_t column, gb_column_role role, const char *flag,
                        gb_error *err)
{
    gb_column *item = &c->columns->items[column];
    if (c->flags[column] && item->role != role)
        return gb_fail(err, GB_INVALID_ARGUMENT, "column '%s' is named in both --%s and --%s",
                       item->name, c->flags[column], flag);
    c->flags[column] = flag;
    item->role = role;
    return GB_OK;
}

/* A column, or the first and last of a range. A name with a dash in it comes first. */
static gb_status find_range(const gb_row_reader *csv, char *text, size_t *first, size_t *last,
                            gb_error *err)
{
    const gb_status status = gb_row_reader_find(csv, text, first, err);
    *last = *first;
    if (status == GB_OK &&
        (!strchr(text, '-') || strspn(text, "0123456789-") < strlen(text) || text[0] == '-' ||
         !strcmp(text, gb_row_reader_column(csv, *first)->name)))
        return GB_OK;
    char *dash = *text ? strchr(text + 1, '-') : NULL;
    if (!dash)
        return status;
    *dash = '\0';
    GB_TRY(gb_row_reader_find(csv, text, first, err));
    GB_TRY(gb_row_reader_find(csv, dash + 1, last, err));
    if (*first > *last)
        return gb_fail(err, GB_INVALID_ARGUMENT, "the range %s-%s runs backwards", text, dash + 1);
    return GB_OK;
}

static gb_status assign_all(chooser *c, gb_strings lists, gb_column_role role, const char *flag,
                            gb_error *err)
{
    for (size_t i = 0, first = 0, last = 0; i < lists.count; i++) {
        const char *list = lists.items[i];
        if (gb_row_reader_find(c->csv, list, &first, err) == GB_OK &&
            strcmp(list, c->columns->items[first].name) == 0) { /* a name may hold commas */
            GB_TRY(assign(c, first, role, flag, err));
            continue;
        }
        GB_AUTO(gb_free) char *copy = gb_strdup(list);
        for (char *rest = copy, *text; (text = strsep(&rest, ","));) {
            if (find_range(c->csv, text, &first, &last, err) != GB_OK)
                return gb_explain(err, "--%s", flag);
            for (size_t column = first; column <= last; column++)
                GB_TRY(assign(c, column, role, flag, err));
        }
    }
    return GB_OK;
}

static gb_status guess_label(const chooser *c, bool two_classes, size_t *label, gb_error *err)
{
    static const char *const usual[] = {"label",    "target", "click",   "clicked",
                                        "is_click", "class",  "outcome", "y"};
    size_t first = 0, last = c->columns->count - 1;
    while (first < last && c->flags[first])
        first++;
    while (last > first && c->flags[last])
        last--;
    if (c->flags[last])
        return gb_fail(err, GB_INVALID_ARGUMENT, "no column is left to be the label");

    for (size_t i = 0; i < GB_COUNT(usual); i++) {
        for (*label = first; *label <= last; ++*label) {
            const gb_profile *column = gb_row_reader_column(c->csv, *label);
            const bool coordinate = strcmp(usual[i], "y") == 0 && *label != first;
            if (!c->flags[*label] && !coordinate && !(two_classes && column->distinct > 2) &&
                gb_names_alike((gb_view){(char *)usual[i], strlen(usual[i])}, column->name))
                return GB_OK;
        }
    }
    const bool last_fits = !two_classes || gb_row_reader_column(c->csv, last)->distinct <= 2;
    *label = last_fits ? last : first;
    if (last_fits || gb_row_reader_column(c->csv, first)->distinct <= 2)
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "can't tell which column of %s is the label, since the first and the last both "
                   "have more than two values; pass --label COLUMN%s",
                   gb_row_reader_name(c->csv), gb_row_reader_header_advice(c->csv));
}

static gb_column_role guess_role(const gb_row_reader *csv, size_t index,
                                 gb_column_role whole_numbers)
{
    const gb_profile *column = gb_row_reader_column(csv, index);
    if (index == 0 && !column->named && gb_row_reader_column_count(csv) > 1 &&
        gb_row_reader_column(csv, 1)->named)
        return GB_COLUMN_IGNORED;
    if (5 * column->numbers < 4 * column->filled)
        return GB_COLUMN_CATEGORICAL;
    return column->fractions == 0 && whole_numbers ? whole_numbers : GB_COLUMN_NUMERIC;
}

gb_status gb_columns_choose(gb_row_reader *csv, const gb_column_choices *choices,
                            gb_columns *columns, gb_error *err)
{
    const size_t count = gb_row_reader_column_count(csv);
    GB_AUTO(gb_columns_clear)
    gb_columns chosen = {gb_alloc(count, sizeof(gb_column)), count, count};
    GB_AUTO(gb_free) const char **flags = gb_alloc(count, sizeof *flags);
    for (size_t i = 0; i < count; i++) {
        chosen.items[i] = (gb_column){gb_strdup(gb_row_reader_column(csv, i)->name),
                                      guess_role(csv, i, choices->whole_numbers)};
    }
    chooser c = {csv, &chosen, flags};
    GB_TRY(assign_all(&c, choices->numeric, GB_COLUMN_NUMERIC, "numeric", err));
    GB_TRY(assign_all(&c, choices->categorical, GB_COLUMN_CATEGORICAL, "categorical", err));
    GB_TRY(assign_all(&c, choices->ignored, GB_COLUMN_IGNORED, "ignore", err));
    if (!choices->unlabelled) {
        if (!choices->label)
            GB_TRY(guess_label(&c, choices->two_classes, &chosen.label, err));
        else if (gb_row_reader_find(csv, choices->label, &chosen.label, err) != GB_OK)
            return gb_explain(err, "--label");
        /* --numeric or --categorical may say what kind of label it is. */
        if (chosen.items[chosen.label].role != GB_COLUMN_IGNORED)
            flags[chosen.label] = NULL;
        GB_TRY(assign(&c, chosen.label, GB_COLUMN_LABEL, "label", err));
    }

    size_t features = 0;
    for (size_t i = 0; i < count; i++)
        features += (chosen.items[i].role & GB_COLUMN_BOTH) != 0;
    gb_row first;
    if (features == 0) /* a fault in the first row hides the columns */
        GB_TRY(gb_row_reader_next(csv, &first, err));
    if (features == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s has no column to learn from%s",
                       gb_row_reader_name(csv),
                       count == 1 ? "; if its cells are separated, pass --separator" : "");
    *columns = chosen;
    chosen = (gb_columns){0};
    gb_row_reader_use(csv, columns);
    return GB_OK;
}

gb_status gb_columns_add_new(gb_row_reader *csv, gb_column_choices choices, gb_columns *columns,
                             gb_error *err)
{
    const size_t width = gb_row_reader_file_width(csv);
    GB_AUTO(gb_free) bool *known = gb_alloc(width, sizeof *known);
    size_t others = width;
    for (size_t i = 0; i < columns->count; i++) {
        if (gb_row_reader_place(csv, i) < width) {
            known[gb_row_reader_place(csv, i)] = true;
            others--;
        }
    }
    if (others == 0)
        return GB_OK;
    /* The flags' numbers are those of the file's columns, not of the model's. */
    GB_AUTO(gb_columns_clear) gb_columns own = {0};
    choices.unlabelled = true;
    GB_TRY(gb_row_reader_select(csv, NULL, err));
    GB_TRY(gb_columns_choose(csv, &choices, &own, err));
    columns->items = gb_resize(columns->items, columns->count + others, sizeof *columns->items);
    for (size_t i = 0; i < width; i++) {
        if (!known[i])
            columns->items[columns->count++] =
                (gb_column){GB_MOVE(own.items[i].name), own.items[i].role};
    }
    return gb_row_reader_select(csv, columns, err);
}

gb_status gb_columns_rename_label(gb_columns *columns, const char *name, gb_error *err)
{
    char *end = NULL;
    const long long number = strtoll(name, &end, 10);
    const size_t numbered = number > 0 ? (size_t)number - 1 : columns->count + (size_t)number;
    for (size_t i = 0; i < columns->count; i++) {
        if (strcmp(columns->items[i].name, name) != 0 && (*end || i != numbered))
            continue;
        if (i == columns->label)
            return GB_OK;
        return gb_fail(err, GB_INVALID_ARGUMENT, "--label: the model's label is '%s', not '%s'",
                       columns->items[columns->label].name, columns->items[i].name);
    }
    if (gb_columns_are_numbered(columns))
        return gb_fail(err, GB_INVALID_ARGUMENT, "--label: the model's columns have no names");
    free(columns->items[columns->label].name);
    columns->items[columns->label].name = gb_strdup(name);
    return GB_OK;
}

void gb_columns_write(const gb_columns *columns, gb_node map)
{
    const gb_node list = gb_put_list(map, "columns");
    for (size_t i = 0; i < columns->count; i++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "name", columns->items[i].name);
        gb_put_str(item, "role", role_names[columns->items[i].role]);
    }
}

gb_status gb_columns_read(gb_node map, gb_columns *columns, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_node list = gb_need_list(&in, "columns");
    GB_TRY(in.status);
    const size_t count = gb_length(list);
    GB_AUTO(gb_columns_clear) gb_columns read = {gb_alloc(count, sizeof(gb_column)), count, count};
    for (size_t i = 0; i < count; i++) {
        gb_reader item = gb_read(gb_item(list, i), err);
        read.items[i].name = gb_strdup(gb_need_str(&item, "name"));
        const char *name = gb_need_str(&item, "role");
        GB_TRY(item.status);
        size_t role = 0;
        while (role < GB_COUNT(role_names) && strcmp(name, role_names[role]) != 0)
            role++;
        if (role == GB_COUNT(role_names) || (role == GB_COLUMN_LABEL && read.label < count))
            return gb_fail(err, GB_MALFORMED, "column %zu can't have the role '%s'", i + 1, name);
        read.items[i].role = (gb_column_role)role;
        read.label = role == GB_COLUMN_LABEL ? i : read.label;
    }
    *columns = read;
    memset(&read, 0, sizeof read);
    return GB_OK;
}

#include "formats/tabular/separator.h"

#include <stdio.h>

/* In the order in which they win a tie. */
static const struct {
    const char *text, *name;
} usual[] = {{"\t", "tabs"},  {";", "semicolons"},     {",", "commas"},           {"|", "bars"},
             {" ", "blanks"}, {"::", "double colons"}, {"\1", "Hive's control-A"}};

const char *gb_separator_name(const char *separator)
{
    for (size_t i = 0; i < GB_COUNT(usual); i++) {
        if (strcmp(separator, usual[i].text) == 0)
            return usual[i].name;
    }
    return NULL;
}

/* How well a separator splits the first rows. */
typedef struct {
    gb_dialect dialect;
    size_t rows;  /* of the usual width; in a list, of any width but 1 */
    size_t texts; /* cells, which a wrong separator makes of numbers */

    /* Rows of a list. */
    size_t whole;  /* of one cell, below the first that was split */
    size_t spaced; /* with a space inside a name */
    size_t plain;  /* of two names, and at most a number */
    size_t valued; /* with a comma, but only in the value after the two names */
} fit;

static bool holds(const gb_head_row *row, size_t column, char c)
{
    return memchr(gb_head_cell(row, column).data, c, gb_head_cell(row, column).size);
}

static fit fit_of(const gb_window *window, const char *separator, bool is_list)
{
    fit found = {{.is_list = is_list, .marked_names = true}};
    snprintf(found.dialect.separator, sizeof found.dialect.separator, "%s", separator);
    GB_AUTO(gb_head_release) gb_head head = gb_head_take(window, &found.dialect);
    size_t marked = 0, tagged = 0;
    for (size_t i = 0; i < head.count; i++) {
        const gb_head_row *row = &head.rows[i];
        const gb_view *cells = row->record.cells;
        found.texts += is_list || gb_view_starts(row->text, "# ") ? 0 : row->texts;
        found.whole += row->record.count == 1 && found.rows > 0;
        if (!is_list || row->record.count == 1)
            continue;
        const bool weighted = gb_head_kind(row, 2) == GB_CELL_NUMBER;
        found.rows++;
        found.spaced += holds(row, 0, ' ') || holds(row, 1, ' ');
        found.plain += row->record.count == 2 + (size_t)weighted;
        found.valued +=
            !holds(row, 0, ',') && !holds(row, 1, ',') && holds(row, 2, weighted ? ',' : '{');
        marked += gb_is_comment_mark(cells[0].data[0]);
        tagged += gb_is_comment_mark(cells[1].data[0]) && cells[1].size > 1;
    }
    found.dialect.marked_names = tagged > 0 || (marked > 0 && marked == found.rows);
    found.rows = is_list ? found.rows : head.rows_of_width;
    return found;
}

/* Blanks are in much text, so they need more than a tie. */
static bool blanks_win(const fit *blanks, const fit *best)
{
    const char other = best->dialect.separator[0];
    const bool mixed_with_tabs = best->spaced
                                     ? blanks->plain == blanks->rows && blanks->rows > best->rows
                                     : blanks->whole < best->whole;
    return blanks->rows > 2 * best->rows || (other == ',' && 2 * blanks->valued > best->rows) ||
           (other == '\t' && mixed_with_tabs);
}

gb_dialect gb_dialect_choose(const gb_window *window, const char *given, bool is_list)
{
    const char announced[] = {gb_announced_separator(window->text), 0};
    if (given || *announced)
        return fit_of(window, given ? given : announced, is_list).dialect;
    fit best = {{" ", is_list}};
    best.dialect.separator[0] = is_list ? ' ' : ',';
    for (size_t i = 0; i < GB_COUNT(usual); i++) {
        const char *text = usual[i].text;
        if (*text != ' ' && !memchr(window->text.data, *text, window->limit))
            continue;
        const fit own = fit_of(window, text, is_list);
        if (*text == ' ' ? blanks_win(&own, &best)
                         : own.rows > best.rows ||
                               (own.rows == best.rows && own.texts < best.texts && !text[1]))
            best = own;
    }
    return best.dialect;
}

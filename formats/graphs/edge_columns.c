#include "formats/graphs/edge_columns.h"

#include "common/base/memory.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MOST_TOP_ROWS = 16, HEAD_ROWS = 1000 };

static const char *const source_names[] = {
    "source",       "src",       "from",        "head",   "start",   "origin",
    "sender",       "follower",  "parent",      "user",   "user_id", "node",
    "person",       "source_id", "source_node", "src_id", "from_id", "from_node",
    "from_node_id", "start_id",  "start_node",  "u",      NULL};
static const char *const target_names[] = {
    "target",     "dst",       "dest",      "to",          "tail",   "end",     "destination",
    "receiver",   "recipient", "followee",  "child",       "item",   "item_id", "neighbor",
    "neighbour",  "friend",    "target_id", "target_node", "dst_id", "to_id",   "to_node",
    "to_node_id", "end_id",    "end_node",  "v",           NULL};
static const char *const weight_names[] = {"weight", "weights",  "edge_weight", "w",      "count",
                                           "value",  "strength", "score",       "rating", NULL};
static const char *const other_names[] = {"time",  "timestamp", "ts", "date",    "year", "type",
                                          "label", "relation",  "id", "edge_id", "key",  NULL};

static bool is_among(gb_view cell, const char *const *names)
{
    while (*names && !gb_names_alike(cell, *names))
        names++;
    return *names != NULL;
}

/* Earlier names win. */
static size_t column_among(const gb_record *row, const char *const *names)
{
    for (; *names; names++)
        for (size_t column = 0; column < row->count; column++)
            if (gb_names_alike(row->cells[column], *names))
                return column;
    return GB_NO_COLUMN;
}

static bool same_cell(gb_view a, gb_view b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* The rows below one that may be a title or a header. */
typedef struct {
    size_t rows, widest;
    size_t numbers[3], texts[3]; /* by column */
    bool recurs;                 /* one of its names is a node there */
    bool same_stem;              /* some node there starts like its first name */
} below;

static below look_below(const gb_list_rows *top)
{
    GB_AUTO(gb_list_rows_close) gb_list_rows rest = gb_list_rows_preview(top);
    const gb_view first = top->row.cells[0];
    const gb_view second = top->row.cells[top->row.count > 1];
    below seen = {0};
    while (seen.rows < HEAD_ROWS && gb_list_rows_glance(&rest)) {
        const gb_view *cells = rest.row.cells;
        if (rest.row.count < 2 || (rest.row.count == top->row.count && same_cell(cells[0], first) &&
                                   same_cell(cells[1], second)))
            continue; /* a title, or the header again */
        seen.rows++;
        seen.widest = GB_MAX(seen.widest, rest.row.count);
        for (size_t i = 0; i < GB_COUNT(seen.numbers); i++) {
            seen.numbers[i] += gb_list_rows_kind(&rest, i) == GB_CELL_NUMBER;
            seen.texts[i] += gb_list_rows_kind(&rest, i) == GB_CELL_TEXT;
        }
        for (size_t i = 0; i < 2; i++) {
            seen.recurs |= same_cell(cells[i], first) || same_cell(cells[i], second);
            seen.same_stem |= first.size > 1 && cells[i].size >= first.size &&
                              memcmp(cells[i].data, first.data, first.size - 1) == 0;
        }
    }
    return seen;
}

/* Such as node1 and node2, or user_a and user_b. */
static bool are_numbered_twins(gb_view a, gb_view b)
{
    if (a.size != b.size || a.size < 3 || memcmp(a.data, b.data, a.size - 1) != 0)
        return false;
    const char last = a.data[a.size - 1];
    const char before = a.data[a.size - 2];
    return b.data[a.size - 1] == last + 1 &&
           (last == '1' ? !isdigit((unsigned char)before) : last == 'A' || before == '_');
}

static bool names_both_ends(const gb_record *row)
{
    return column_among(row, source_names) != GB_NO_COLUMN &&
           column_among(row, target_names) != GB_NO_COLUMN;
}

/* pandas writes 0,1,2 over columns without names. Only with an index is that no edge. */
static bool has_index_column(const gb_record *row)
{
    return row->count > 2 && row->cells[0].size == 0;
}

typedef enum { EDGE, TITLE, HEADER } row_kind;

static bool is_above_header(const gb_list_rows *top)
{
    GB_AUTO(gb_list_rows_close) gb_list_rows next = gb_list_rows_preview(top);
    return gb_list_rows_glance(&next) && names_both_ends(&next.row) &&
           gb_list_rows_kind(&next, 2) != GB_CELL_NUMBER && !look_below(&next).recurs;
}

static row_kind kind_of_top_row(const gb_list_rows *top)
{
    const gb_record *row = &top->row;
    const below seen = look_below(top);
    if (has_index_column(row))
        return HEADER;
    if (row->count == 1)
        return seen.recurs || seen.rows == 0 ? EDGE : TITLE;
    bool words = true;
    for (size_t i = 0; i < GB_MIN(row->count, 3); i++)
        words &= gb_list_rows_kind(top, i) != GB_CELL_NUMBER && row->cells[i].data[0] != '{';
    const bool sentence = top->separator == ' ' && row->count > GB_MAX(seen.widest, 3);
    if (words && names_both_ends(row) && !sentence && (!seen.recurs || row->count > 2))
        return HEADER;
    if (seen.recurs || seen.rows == 0)
        return EDGE;
    if (sentence || is_above_header(top))
        return TITLE;
    bool stands_out = are_numbered_twins(row->cells[0], row->cells[1]) && !seen.same_stem;
    for (size_t i = 0; i < 2; i++)
        stands_out |= seen.numbers[i] > 4 * seen.texts[i];
    stands_out |= gb_list_rows_kind(top, 2) == GB_CELL_TEXT && 2 * seen.texts[2] <= seen.rows;
    if (!words && gb_list_rows_kind(top, 0) == GB_CELL_TEXT && seen.numbers[0] == seen.rows &&
        seen.numbers[1] == seen.rows)
        return TITLE; /* such as "Network 2020" */
    if (!words || !stands_out)
        return EDGE;
    return row->count == seen.widest ? HEADER : TITLE;
}

/* Counts the rows above the first edge. The last of them may be a header. */
static size_t count_top_rows(const gb_list_rows *rows, gb_header_choice option, bool *has_header)
{
    GB_AUTO(gb_list_rows_close) gb_list_rows top = gb_list_rows_preview(rows);
    size_t count = 0;
    *has_header = false;
    while (option != GB_HEADER_ABSENT && count < MOST_TOP_ROWS && gb_list_rows_glance(&top)) {
        const row_kind kind = kind_of_top_row(&top);
        /* Under a header that says what it is, a row of words is a fault and no second header. */
        const bool sure = kind == HEADER && names_both_ends(&top.row);
        if (kind == EDGE && (*has_header || option != GB_HEADER_PRESENT))
            break;
        *has_header = kind != TITLE;
        count++;
        if (sure || kind == EDGE)
            break;
    }
    return count;
}

static char *text_of(gb_view cell)
{
    return gb_format("%.*s", (int)cell.size, cell.data);
}

static void read_header(const gb_record *row, gb_edge_columns *columns)
{
    const size_t first = has_index_column(row) ||
                         (row->count > 2 && are_numbered_twins(row->cells[1], row->cells[2]));
    const bool named = names_both_ends(row);
    columns->source = named ? column_among(row, source_names) : first;
    columns->target = named ? column_among(row, target_names) : first + 1;
    columns->source_name = text_of(row->cells[columns->source]);
    columns->target_name = text_of(row->cells[columns->target]);
    columns->most_cells = row->count;
    columns->weight = column_among(row, weight_names);
    if (columns->weight == columns->source || columns->weight == columns->target)
        columns->weight = GB_NO_COLUMN;
    if (columns->weight != GB_NO_COLUMN || row->count != first + 3)
        return;
    const size_t third = 3 * (first + 1) - columns->source - columns->target;
    if (third < row->count && !is_among(row->cells[third], other_names))
        columns->weight = third;
}

/* `header` may be NULL. */
static gb_status choose_weight(const gb_list_rows *rows, const gb_record *header,
                               const char *column, gb_edge_columns *columns, gb_error *err)
{
    char *end = NULL;
    const unsigned long long number = strtoull(column, &end, 10);
    columns->most_cells = header ? header->count : SIZE_MAX;
    columns->weight =
        header ? column_among(header, (const char *const[]){column, NULL}) : GB_NO_COLUMN;
    if (columns->weight == GB_NO_COLUMN && strcmp(column, "none") == 0)
        return GB_OK;
    if (isdigit((unsigned char)column[0]) && !*end)
        columns->weight = number - 1;
    if (columns->weight >= columns->most_cells || columns->weight == columns->source ||
        columns->weight == columns->target)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--weight: %s has no column '%.60s' besides those of the nodes",
                       gb_input_name(rows->input), column);
    return GB_OK;
}

static void tell(const gb_edge_format *format, const gb_list_rows *rows, char *owned_text)
{
    GB_AUTO(gb_free) char *what = owned_text;
    GB_AUTO(gb_free)
    char *text =
        gb_format("%s, line %" PRIu64 ": %s", gb_input_name(rows->input), rows->line, what);
    if (format->note)
        format->note(format->context, text);
}

static char *describe_header(const gb_record *row, const gb_edge_columns *columns)
{
    const bool weighted = columns->weight != GB_NO_COLUMN;
    GB_AUTO(gb_free) char *weight = weighted ? text_of(row->cells[columns->weight]) : NULL;
    return gb_format("a header; edges go from '%.40s' to '%.40s', %s%.40s%s", columns->source_name,
                     columns->target_name, weighted ? "weighted by '" : "without weights",
                     weighted ? weight : "", weighted ? "'" : "");
}

/* Nothing tells an unusual header from an edge between two nodes that have no other. */
static void tell_of_doubt(const gb_edge_format *format, const gb_list_rows *rows)
{
    GB_AUTO(gb_list_rows_close) gb_list_rows top = gb_list_rows_preview(rows);
    if (!gb_list_rows_glance(&top) || top.row.count != 2 ||
        gb_list_rows_kind(&top, 0) != GB_CELL_TEXT || gb_list_rows_kind(&top, 1) != GB_CELL_TEXT)
        return;
    const below seen = look_below(&top);
    if (seen.rows > 0 && !seen.recurs)
        tell(format, &top, gb_strdup("taken for an edge; if it is a header, pass --header yes"));
}

gb_status gb_edge_columns_find(gb_list_rows *rows, const gb_edge_format *format,
                               gb_edge_columns *columns, gb_error *err)
{
    *columns = (gb_edge_columns){0, 1, 2, 3};
    bool has_header = false;
    /* Its first row gives the size of the matrix, and looks like an edge. */
    const bool matrix_market = gb_view_starts(rows->text, "%%MatrixMarket");
    const size_t top =
        matrix_market ? 1 : count_top_rows(rows, gb_read_header(&format->reading), &has_header);
    for (size_t i = 0; i < top; i++) {
        GB_TRY(gb_list_rows_next(rows, err));
        if (!matrix_market && (i + 1 < top || !has_header))
            tell(format, rows, gb_strdup("skipped as a title"));
    }
    if (has_header && rows->row.count < 2)
        return gb_list_rows_fail(rows, 1, err, "the header must name two columns or more");
    if (has_header)
        read_header(&rows->row, columns);
    else if (gb_read_header(&format->reading) == GB_HEADER_GUESS)
        tell_of_doubt(format, rows);
    if (has_header && gb_names_alike(rows->row.cells[columns->target], "weight"))
        return gb_list_rows_fail(rows, columns->target, err,
                                 "the header has weights where the second node should be");
    if (format->weight)
        GB_TRY(choose_weight(rows, has_header ? &rows->row : NULL, format->weight, columns, err));
    if (has_header)
        tell(format, rows, describe_header(&rows->row, columns));
    columns->notation =
        gb_list_rows_notation(rows, columns->weight, gb_read_decimal(&format->reading));
    return GB_OK;
}

void gb_edge_columns_release(gb_edge_columns *columns)
{
    gb_free(&columns->source_name);
    gb_free(&columns->target_name);
}

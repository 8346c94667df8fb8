#include "formats/tabular/csv_survey.h"

#include "common/base/text.h"
#include "formats/tabular/csv_header.h"
#include "formats/tabular/separator.h"

#include <stdio.h>
#include <stdlib.h>

bool gb_csv_is_comment(const gb_csv_survey *survey, size_t width, const gb_record *record,
                       gb_view text)
{
    text = gb_view_without_mark(text);
    if (text.data[0] != '#' || survey->dialect.is_list)
        return false;
    if (record->count < width || gb_record_filled(record) > width ||
        (record->count > width && record->cells[width].size > 0))
        return true;
    if (text.data[1] != ' ')
        return false;
    size_t kinds[GB_CELL_AMBIGUOUS] = {0};
    for (size_t i = 1; i < width; i++)
        kinds[gb_cell_kind_of(record->cells[i])] += survey->numeric[i];
    return survey->numeric[0] || survey->dialect.separator[0] == ' ' ||
           kinds[GB_CELL_TEXT] > kinds[GB_CELL_NUMBER] ||
           (width > 1 && gb_record_filled(record) == 1);
}

/* Walks over the rows in the window. */
typedef struct {
    const gb_window *window;
    gb_row_file *file;
    gb_csv_survey *survey;
    gb_text_place at;
    gb_record record;
} walk;

static void end_walk(walk *w)
{
    gb_record_clear(&w->record);
}

static bool next_row(walk *w)
{
    for (gb_view text; gb_window_next(w->window, &w->survey->dialect, &w->at, &w->record, &text);) {
        w->survey->has_long_rows |= w->record.lines > 1 || text.data[text.size - 1] == '\r';
        if (!gb_csv_is_comment(w->survey, w->file->width, &w->record, text))
            return true;
    }
    return false;
}

static gb_notation choose_notation(walk start)
{
    GB_AUTO(end_walk) walk w = start;
    const char decimal = gb_read_decimal(w.file->options),
               separator = w.survey->dialect.separator[0];
    const size_t names = w.file->is_list && !w.file->has_header ? 2 : 0;
    bool points = decimal == '.', commas = decimal == ',';
    while (!decimal && next_row(&w)) {
        for (size_t i = names; i < w.record.count; i++) {
            const gb_view cell = w.record.cells[i];
            if (points && !memchr(cell.data, ',', cell.size))
                continue;
            const char mark = gb_cell_decimal_mark(cell);
            points |= mark == '.';
            commas |= mark == ',';
        }
    }
    if (commas && !points && !decimal && separator == ',') /* "1,2" may as well be a list */
        return (gb_notation){0};
    return gb_notation_of(points, commas, separator);
}

static void profile(walk start)
{
    GB_AUTO(end_walk) walk w = start;
    gb_row_file *file = w.file;
    const gb_csv_names *names = &w.survey->names;
    size_t rows = 0;
    /* A list's roles take little evidence. A later file without names must show its width. */
    const bool brief = file->is_list || (file->is_later && file->has_header);
    while (next_row(&w) && !(brief && rows++ == w.survey->head.count)) {
        const gb_view *cells = w.record.cells;
        if (gb_csv_names_repeat(names, file, &w.record)) {
            for (size_t i = 0; i + names->unnamed < file->width; i++) {
                if (cells[i].size > 0 &&
                    !gb_names_alike(cells[i], file->columns[i + names->unnamed].name))
                    return; /* another order from here on */
            }
            continue;
        }
        for (size_t i = 0; i < GB_MIN(file->width, w.record.count); i++) {
            const gb_datum cell = {GB_DATUM_TEXT, .text = cells[i]};
            if (!gb_read_is_missing(file->options, cell))
                gb_profile_add(&file->columns[i], cell, file->notation);
        }
    }
}

static bool has_rows(walk start)
{
    GB_AUTO(end_walk) walk w = start;
    const gb_view text = w.window->text;
    const bool empty_row = text.data[w.at.bytes] == w.survey->dialect.separator[0] ||
                           (w.file->width == 1 && w.at.bytes < text.size);
    return (empty_row && w.file->keeps_empty_rows) || next_row(&w) || w.at.bytes < text.size;
}

static gb_status name_columns(gb_row_file *file, gb_csv_survey *survey, gb_csv_top top,
                              gb_error *err)
{
    const gb_head *head = &survey->head;
    const gb_head_row *header = top.header;
    if (header && !gb_text_is_utf8(header->text.data, header->text.size))
        return gb_fail(
            err, GB_MALFORMED,
            "%s, line %zu is not UTF-8; name the file's encoding, as in --encoding cp1252",
            gb_input_name(file->input), header->start.lines + 1);
    size_t width = header ? header->record.count + top.row_names : head->width;
    for (size_t i = top.first; file->is_list && !header && i < head->count; i++)
        width = GB_MAX(width, GB_MIN(head->rows[i].record.count, 3)); /* weights are optional */
    file->has_header = header;
    file->columns = gb_alloc(width, sizeof *file->columns);
    file->width = width;
    survey->names.unnamed = top.row_names;
    gb_csv_names_take(&survey->names, file, header ? header->record.cells : NULL,
                      header ? header->record.count : 0);
    return GB_OK;
}

static void describe(gb_row_file *file, const gb_csv_survey *survey, gb_csv_top top)
{
    const char *separator = survey->dialect.separator, *name = gb_separator_name(separator);
    const gb_head_row *rows = survey->head.rows;
    char header[48] = "no header";
    if (file->has_header)
        snprintf(header, sizeof header, "a header in line %zu", top.header->start.lines + 1);
    else if (top.first > 0)
        snprintf(header, sizeof header, "no header, rows from line %zu", survey->top.lines + 1);
    snprintf(file->manner, sizeof file->manner, "separated by %s, %s%s%s", name ? name : separator,
             header, file->notation.decimal == ',' ? ", decimal commas" : "",
             top.row_names ? ", row names first" : "");
    if (!file->has_header && !file->options->header)
        file->header_advice = "; if the first row names the columns, pass --header yes";
    if (top.doubtful)
        gb_row_file_note(file, rows[top.first].start.lines + 1,
                         "taken for an edge; if it is a header, pass --header yes");
}

/* A model's one feature may come alone, and blanks are then part of its cells. */
static bool is_one_column(const gb_columns *known, const gb_head *head)
{
    size_t features = 0;
    if (head->count > 1 && head->rows[1].text.data[0] == '"' && head->rows[1].record.count > 1)
        return false; /* R's row names */
    for (size_t i = 0; head->count > 0 && i < known->count; i++) {
        const gb_view top = head->rows[0].text;
        const gb_view line = {top.data, strcspn(top.data, "\r\n")};
        if (gb_names_alike(line, known->items[i].name) && head->rows[0].numbers == 0)
            return true;
        features += (known->items[i].role & GB_COLUMN_BOTH) != 0;
    }
    return features == 1 && head->rows_of_width < head->count && head->rows[0].text.data[0] != '#';
}

gb_status gb_csv_survey_take(gb_row_file *file, gb_csv_survey *survey, gb_error *err)
{
    gb_window window;
    GB_TRY(gb_window_peek(file->input, &window, err));
    survey->dialect = gb_dialect_choose(&window, gb_read_separator(file->options), file->is_list);
    gb_head *head = &survey->head;
    *head = gb_head_take(&window, &survey->dialect);
    if (file->known && file->keeps_empty_rows && !file->options->separator &&
        survey->dialect.separator[0] == ' ' && is_one_column(file->known, head)) {
        survey->dialect.separator[0] = ',';
        gb_head_release(head);
        *head = gb_head_take(&window, &survey->dialect);
    }
    /* Matrix Market's first row gives the size of the matrix, and looks like an edge. */
    const bool sized = file->is_list && gb_view_starts(window.text, "%%MatrixMarket");
    file->is_bipartite =
        file->is_list && ((sized && head->count > 0 &&
                           gb_head_number(head->rows, 0) != gb_head_number(head->rows, 1)) ||
                          gb_view_starts(window.text, "% bip ")); /* as KONECT writes */
    gb_csv_top top = {NULL, GB_MIN(head->count, 1)};
    if (!sized)
        GB_TRY(gb_csv_header_find(file, &survey->dialect, head, &top, err));
    GB_TRY(name_columns(file, survey, top, err));
    if (top.first > 0)
        survey->top = head->rows[top.first - 1].end;
    for (size_t i = 0; file->is_list && !sized && i + file->has_header < top.first; i++)
        gb_row_file_note(file, head->rows[i].start.lines + 1, "skipped as a title");
    survey->numeric = gb_alloc(file->width, sizeof *survey->numeric);
    for (size_t i = 0; i < file->width; i++) {
        size_t kinds[GB_CELL_AMBIGUOUS] = {0};
        for (size_t row = top.first; row < head->count; row++)
            kinds[gb_head_kind(&head->rows[row], i)] += head->rows[row].text.data[0] != '#';
        survey->numeric[i] = kinds[GB_CELL_NUMBER] > kinds[GB_CELL_TEXT];
    }

    const walk start = {&window, file, survey, survey->top};
    file->notation = choose_notation(start);
    profile(start);
    file->is_empty = !has_rows(start);
    describe(file, survey, top);
    if (file->is_list && top.first < head->count) {
        file->head = head->rows + top.first;
        file->head_count = head->count - top.first;
    }

    /* Separators at the ends of lines make no columns. */
    const size_t least = file->known && !file->has_header ? file->known->count : 1;
    while (!file->is_list && file->width > least && !file->columns[file->width - 1].named &&
           file->columns[file->width - 1].filled == 0)
        free((char *)file->columns[--file->width].name);
    return GB_OK;
}

void gb_csv_survey_release(gb_csv_survey *survey)
{
    gb_free(&survey->numeric);
    gb_head_release(&survey->head);
}

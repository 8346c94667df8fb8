#include "formats/tabular/csv_header.h"

#include <math.h>

enum {
    MOST_TITLES = 16,
    SURE_COUNT = 4, /* a row of data may well begin 0,1,2 */
    MOST_CLASSES = 32,
};

typedef struct {
    const gb_row_file *file;
    const gb_head_row *end; /* of the sample */
    size_t width;
    const gb_columns *known; /* NULL unless they have names */
    bool numbered;           /* the known columns came from a file without a header */
    bool is_list, blanks;
} search;

/* What a column holds below some row. */
typedef struct {
    size_t numbers, wholes, years, texts;
    bool recurs; /* that row's own cell */
} tally;

static bool is_year(double value)
{
    return value >= 1800 && value <= 2100 && value == floor(value);
}

static double value_of(const gb_head_row *row, size_t column)
{
    double value = NAN;
    gb_cell_read(gb_head_cell(row, column), (gb_notation){.plain_points = true}, &value);
    return gb_head_kind(row, column) == GB_CELL_NUMBER ? value : NAN;
}

static bool same_cells(const gb_head_row *a, const gb_head_row *b)
{
    size_t i = 0;
    while (i < a->record.count && gb_views_equal(a->record.cells[i], gb_head_cell(b, i)))
        i++;
    return i == a->record.count;
}

/* `top` may be NULL. Copies of its words are left out, since joined files repeat their header. */
static tally tally_of(const gb_head_row *top, const gb_head_row *row, const gb_head_row *end,
                      size_t column)
{
    tally seen = {0};
    for (; row < end; row++) {
        if (gb_view_starts(row->text, "# ") || (top && top->words && top->words == row->words))
            continue;
        const gb_view cell = gb_head_cell(row, column);
        const double value = value_of(row, column);
        seen.numbers += !isnan(value);
        seen.wholes += value == floor(value);
        seen.years += is_year(value);
        seen.texts += gb_head_kind(row, column) == GB_CELL_TEXT;
        seen.recurs |= top && cell.size > 0 && gb_views_equal(cell, gb_head_cell(top, column));
    }
    return seen;
}

static tally below(const search *s, const gb_head_row *row, size_t column)
{
    return tally_of(row, row + 1, s->end, column);
}

static bool is_numeric(tally seen)
{
    return seen.numbers > seen.texts && seen.texts <= 2 + seen.numbers / 20;
}

bool *gb_csv_find_numeric(const gb_head *head, size_t first, size_t width)
{
    bool *numeric = gb_alloc(width + 1, sizeof *numeric);
    for (size_t i = 0; i < width && first < head->count; i++)
        numeric[i] = is_numeric(tally_of(NULL, head->rows + first, head->rows + head->count, i));
    return numeric;
}

/* Whether one of a list's first two cells is a name below or, of node1 and node2, like one. */
static bool is_linked(const search *s, const gb_head_row *top)
{
    const gb_view a = gb_head_cell(top, 0), b = gb_head_cell(top, top->record.count > 1);
    const bool twins = gb_names_are_twins(a, b);
    for (const gb_head_row *row = top + 1; s->is_list && a.size > 0 && row < s->end; row++) {
        for (size_t i = 0; i < 2 && row->record.count > 1 && !same_cells(row, top); i++) {
            const gb_view cell = row->record.cells[i];
            if (gb_views_equal(cell, a) || gb_views_equal(cell, b) ||
                (twins && cell.size >= a.size && memcmp(cell.data, a.data, a.size - 1) == 0))
                return true;
        }
    }
    return false;
}

/* Whether most of its first cells name known columns, or it has a list's usual names. Numbers such
 * as years must all be names. */
static bool has_known_names(const search *s, const gb_head_row *row)
{
    if (s->file->usual_names)
        return row->numbers == 0 && (row->record.count > 2 || !is_linked(s, row)) &&
               s->file->usual_names(row->record.cells, row->record.count);
    const size_t count = s->known ? GB_MIN(row->record.count, 32) : 0;
    size_t words = 0, numbers = 0, strangers = 0;
    for (size_t i = 0; i < count; i++) {
        const gb_view cell = row->record.cells[i];
        const bool is_word = row->kinds[i] == GB_CELL_TEXT,
                   is_number = row->kinds[i] == GB_CELL_NUMBER;
        bool found = false;
        for (size_t column = 0; column < s->known->count && !found; column++)
            found = (is_word ? gb_names_alike : gb_view_equals)(cell, s->known->items[column].name);
        for (size_t earlier = 0; is_number && earlier < i; earlier++)
            found &= !gb_views_equal(cell, row->record.cells[earlier]);
        words += found && is_word;
        numbers += found && is_number && cell.size > 1; /* single digits match by chance */
        strangers += !found && is_number;
    }
    return count > 0 && (2 * words > GB_MIN(count, s->known->count) || (numbers > 1 && !strangers));
}

/* As pandas writes columns without names: 0,1,2, perhaps after an index and before a named one. */
static bool counts_from_zero(const search *s, const gb_head_row *row)
{
    const size_t count = row->record.count, first = row->record.cells[0].size == 0;
    size_t end = first;
    while (end < count && value_of(row, end) == (double)(end - first) &&
           !memchr(row->record.cells[end].data, '.', row->record.cells[end].size))
        end++;
    if (end == first || end + (gb_head_kind(row, end) == GB_CELL_TEXT) < count)
        return false;
    if (end < count && is_numeric(below(s, row, end)))
        return true;
    for (size_t i = first; i < end && end == count && s->end - row > 2; i++) {
        const tally seen = below(s, row, i);
        if (seen.wholes == 0 && (seen.texts > 0 || (!s->is_list && count > 2 && seen.numbers > 0)))
            return true;
    }
    return !s->is_list && end - first >= SURE_COUNT;
}

/* Whether the row has a word in this column, and the rows below a few others. */
static bool heads_classes(const search *s, const gb_head_row *top, size_t column)
{
    if (gb_head_kind(top, column) != GB_CELL_TEXT || below(s, top, column).recurs)
        return false;
    size_t classes = 1;
    for (const gb_head_row *row = top + 1, *same = row; row < s->end; same = top + 1, row++) {
        while (!gb_views_equal(gb_head_cell(same, column), gb_head_cell(row, column)))
            same++;
        classes += same == row;
    }
    return classes <= MOST_CLASSES && (size_t)(s->end - top - 1) >= 5 * classes;
}

/* As in 400,410,420,species and 0,1,species, or country,2000,2001 above other numbers. */
static bool names_by_number(const search *s, const gb_head_row *row)
{
    size_t rises = 0, falls = 0, years = 0, numbers_below = 0, years_below = 0;
    double last = NAN;
    for (size_t i = 0; i < row->record.count && row->texts > 0; i++) {
        const double value = value_of(row, i);
        rises += value > last;
        falls += value < last;
        years += is_year(value) && value != last && !(fabs(value - last) > 10);
        last = isnan(value) ? last : value;
    }
    for (size_t i = 0; years > 1 && years == row->numbers && i < s->width; i++) {
        const tally seen = below(s, row, i);
        numbers_below += seen.numbers;
        years_below += seen.years;
    }
    const bool in_order =
        GB_MAX(rises, falls) + 1 == row->numbers &&
        (row->numbers > 2 || (value_of(row, 0) == 0 && last + 1 == (double)row->numbers));
    return numbers_below > 4 * years_below ||
           (in_order && (heads_classes(s, row, 0) || heads_classes(s, row, s->width - 1)));
}

static bool has_words_over_numbers(const search *s, const gb_head_row *row)
{
    size_t words = 0, numbers = 0;
    for (size_t i = 0; i < GB_MIN(s->width, row->record.count) && row->texts > 0; i++) {
        const tally seen = below(s, row, i);
        words += is_numeric(seen) && row->kinds[i] == GB_CELL_TEXT && !seen.recurs;
        numbers += is_numeric(seen) && row->kinds[i] == GB_CELL_NUMBER;
    }
    return words > numbers;
}

/* Where all is text but for an index: whether the row is words that don't come up again below. */
static bool stands_apart(const search *s, const gb_head_row *row)
{
    for (size_t i = row->record.cells[0].size == 0; i < GB_MIN(s->width, row->record.count); i++) {
        const tally seen = below(s, row, i);
        if (seen.recurs || is_numeric(seen))
            return false;
    }
    return row->numbers == 0 && (!s->known || s->end - row > 3);
}

static bool looks_like_header(const search *s, const gb_head_row *row)
{
    if (!s->is_list)
        return counts_from_zero(s, row) || has_words_over_numbers(s, row) ||
               (!s->numbered && (names_by_number(s, row) || stands_apart(s, row)));
    const gb_view first = gb_head_cell(row, 0);
    return (first.size == 0 && row->record.count > 2) || /* above an index */
           (!is_linked(s, row) &&
            (counts_from_zero(s, row) ||
             (row->numbers == 0 && row + 1 < s->end && gb_head_cell(row, 2).data[0] != '{' &&
              (gb_names_are_twins(first, gb_head_cell(row, 1)) ||
               has_words_over_numbers(s, row)))));
}

/* R gives row names no place in the header. They all differ, and by default are 1, 2, 3. */
static bool lacks_row_names(const search *s, const gb_head_row *top)
{
    if (top->record.count + 1 != s->width || top->record.count < 2 || top + 1 == s->end ||
        top->numbers > 0 ||
        below(s, top, s->width - 1).texts + below(s, top, s->width - 1).numbers == 0)
        return false;
    const bool quoted = top->text.data[0] == '"' && top[1].text.data[0] == '"';
    bool counted = top + 2 < s->end, different = true;
    for (const gb_head_row *row = top + 1; row < s->end; row++) {
        counted &= value_of(row, 0) == (double)(row - top);
        for (const gb_head_row *other = top + 1; other < row; other++)
            different &= !gb_views_equal(row->record.cells[0], other->record.cells[0]);
    }
    return different && top[1].record.count == s->width &&
           (quoted || (!s->is_list && (counted || top[1].kinds[0] == GB_CELL_TEXT) &&
                       top[1].numbers > 0 && top[1].start.bytes == top->end.bytes));
}

/* Whether a row at the top is no row of data, whatever comes below it. */
static bool is_title(const search *s, const gb_head_row *row)
{
    const size_t count = row->record.count;
    if (row->kinds[0] != GB_CELL_TEXT || (s->is_list && (row + 1 == s->end || is_linked(s, row))))
        return false;
    if (!s->is_list)
        return 2 * count <= s->width || (row->text.data[0] == '#' && count != s->width) ||
               (gb_view_starts(row->text, "# ") && row->numbers == 0);
    const tally sources = below(s, row, 0), targets = below(s, row, 1);
    const bool over_numbers = sources.texts + targets.texts == 0; /* as "Network 2020" */
    return count == 1 || (s->blanks && row->numbers == 0 && count > GB_MAX(s->width, 3)) ||
           (over_numbers && (row->numbers > 0 || (count < s->width && !has_known_names(s, row) &&
                                                  !lacks_row_names(s, row)))) ||
           (!has_known_names(s, row) && has_known_names(s, row + 1) && !is_linked(s, row + 1));
}

static bool is_too_bare(const search *s, const gb_head_row *row)
{
    return is_title(s, row) || gb_view_starts(row->text, "# ") ||
           (!s->is_list && row->kinds[0] != GB_CELL_NUMBER &&
            2 * gb_record_filled(&row->record) <= s->width);
}

static gb_status guess(const search *s, const gb_head_row *row, const gb_head_row **header,
                       gb_error *err)
{
    const gb_head_row *const end = row + GB_MIN(s->end - row, MOST_TITLES), *rival = NULL;
    for (*header = row; s->known && *header < end; ++*header) {
        if (has_known_names(s, *header))
            return GB_OK;
    }
    for (*header = NULL; row < s->end; row++) {
        if (is_too_bare(s, row))
            continue;
        if (!*header && (has_known_names(s, row) || lacks_row_names(s, row))) {
            *header = row;
            break;
        }
        /* A title may hold separators too, so a header of full width below it comes first. */
        const bool incomplete = *header && ((*header)->record.count != s->width ||
                                            gb_record_filled(&(*header)->record) + 1 < s->width);
        if (*header && (row->numbers > 0 || same_cells(*header, row) ||
                        !(incomplete ? looks_like_header : has_words_over_numbers)(s, row)))
            break;
        if (*header && !incomplete && !s->is_list && row->start.bytes == (*header)->end.bytes)
            rival = row;
        if (rival)
            return gb_fail(err, GB_MALFORMED,
                           "%s: lines %zu and %zu both look like the header; remove the one that "
                           "is not, such as a row of units",
                           gb_input_name(s->file->input), (*header)->start.lines + 1,
                           rival->start.lines + 1);
        if (*header || looks_like_header(s, row))
            *header = row;
        else if (s->is_list || row->record.count >= s->width || row->kinds[0] != GB_CELL_TEXT)
            break;
    }
    return GB_OK;
}

gb_status gb_csv_header_find(const gb_row_file *file, const gb_dialect *dialect,
                             const gb_head *head, gb_csv_top *top, gb_error *err)
{
    *top = (gb_csv_top){GB_NO_HEADER};
    if (head->count == 0)
        return GB_OK;
    const bool numbered = file->known && gb_columns_are_numbered(file->known);
    const search s = {file,
                      head->rows + head->count,
                      head->width,
                      numbered ? NULL : file->known,
                      numbered,
                      dialect->is_list,
                      dialect->separator[0] == ' '};
    const gb_header_choice choice = gb_read_header(file->options);
    const gb_head_row *first = head->rows, *header = NULL;
    if (choice != GB_HEADER_ABSENT)
        GB_TRY(guess(&s, first, &header, err));
    while (first < s.end && !(s.is_list && choice == GB_HEADER_ABSENT) && is_title(&s, first))
        first++;
    /* NumPy writes its header as a comment. */
    if (!header && choice != GB_HEADER_ABSENT && first > head->rows && !s.blanks && !s.is_list &&
        first[-1].record.count == s.width && first[-1].text.data[0] == '#')
        header = first - 1;
    for (const gb_head_row *row = first; choice == GB_HEADER_PRESENT && !header && row < s.end;
         row++)
        header = is_too_bare(&s, row) ? NULL : row;
    if (header)
        *top =
            (gb_csv_top){(size_t)(header - head->rows), .row_names = lacks_row_names(&s, header)};
    top->first = (size_t)((header ? header + 1 : first) - head->rows);
    top->doubtful = s.is_list && !header && choice == GB_HEADER_GUESS && first + 1 < s.end &&
                    first->texts == first->record.count && !is_linked(&s, first);
    return GB_OK;
}

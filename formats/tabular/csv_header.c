#include "formats/tabular/csv_header.h"

#include <math.h>
#include <xxhash.h>

enum {
    MOST_TITLES = 16,
    SURE_COUNT = 4, /* a row of data may well begin 0,1,2 */
};

typedef struct {
    const gb_row_file *file;
    const gb_head_row *end;
    size_t width;
    bool numbered; /* the known columns came from a file without a header */
    bool is_list, blanks;
} search;

/* What a column holds below some row. */
typedef struct {
    size_t numbers, wholes, years, texts;
    uint64_t words;       /* a bit for each, by its hash */
    bool numeric, recurs; /* the second is about that row's own cell */
} tally;

static bool is_year(double value)
{
    return value >= 1800 && value <= 2100 && value == floor(value);
}

static tally below(const search *s, const gb_head_row *top, size_t column)
{
    tally seen = {0};
    for (const gb_head_row *row = top + 1; row < s->end; row++) {
        /* Joined files repeat their header. */
        if (gb_view_starts(row->text, "# ") || (top->words && top->words == row->words))
            continue;
        const gb_view cell = gb_head_cell(row, column);
        const double value = gb_head_number(row, column);
        seen.numbers += !isnan(value);
        seen.wholes += value == floor(value);
        seen.years += is_year(value);
        seen.texts += gb_head_kind(row, column) == GB_CELL_TEXT;
        seen.words |= UINT64_C(1) << XXH3_64bits(cell.data, cell.size) % 64;
        seen.recurs |= cell.size > 0 && gb_views_equal(cell, gb_head_cell(top, column));
    }
    seen.numeric = seen.numbers > seen.texts && seen.texts <= 2 + seen.numbers / 20;
    return seen;
}

/* Whether one of a list's first two cells is a name below or, of node1 and node2, like one. */
static bool is_linked(const search *s, const gb_head_row *top)
{
    const gb_view a = gb_head_cell(top, 0), b = gb_head_cell(top, top->record.count > 1);
    const bool twins = gb_names_are_twins(a, b);
    for (const gb_head_row *row = top + 1; s->is_list && a.size > 0 && row < s->end; row++) {
        for (size_t i = 0; i < 2 && row->record.count > 1 && !gb_head_rows_equal(row, top); i++) {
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
    const gb_columns *known = s->numbered ? NULL : s->file->known;
    if (s->file->usual_names)
        return row->numbers == 0 && (row->record.count > 2 || !is_linked(s, row)) &&
               s->file->usual_names(row->record.cells, row->record.count);
    const size_t count = known ? GB_MIN(row->record.count, 32) : 0;
    size_t words = 0, numbers = 0, strangers = 0;
    for (size_t i = 0; i < count; i++) {
        const gb_view cell = row->record.cells[i];
        const bool is_word = row->kinds[i] == GB_CELL_TEXT;
        bool found = false;
        for (size_t column = 0; column < known->count && !found; column++)
            found = (is_word ? gb_names_alike : gb_view_equals)(cell, known->items[column].name);
        for (size_t earlier = 0; !is_word && earlier < i; earlier++)
            found &= !gb_views_equal(cell, row->record.cells[earlier]);
        words += found && is_word;
        numbers += found && !is_word && cell.size > 1; /* single digits match by chance */
        strangers += !found && row->kinds[i] == GB_CELL_NUMBER;
    }
    return count > 0 && (2 * words > GB_MIN(count, known->count) || (numbers > 1 && !strangers));
}

/* The ways in which numbers name columns. */
typedef struct {
    bool from_zero; /* as pandas counts, perhaps after an index and before a named column */
    bool in_order;  /* 400,410,420 */
    bool years;     /* that follow each other closely */
} scale;

static scale scale_of(const gb_head_row *row)
{
    const size_t count = row->record.count, first = row->record.cells[0].size == 0;
    size_t counted = 0, rises = 0, falls = 0, years = 0;
    double last = NAN;
    for (size_t i = first; i < count; i++) {
        const double value = gb_head_number(row, i);
        counted +=
            value == (double)counted && i == first + counted && row->record.cells[i].size < 3;
        rises += value > last;
        falls += value < last;
        years += is_year(value) && value != last && !(fabs(value - last) > 10);
        last = isnan(value) ? last : value;
    }
    const bool from_zero = counted >= GB_MIN(row->numbers, 100) && counted > 0 &&
                           first + row->numbers + (row->kinds[count - 1] == GB_CELL_TEXT) == count;
    return (scale){from_zero,
                   from_zero || (row->numbers > 2 && GB_MAX(rises, falls) + 1 == row->numbers),
                   years > 1 && years == row->numbers && row->texts > 0};
}

/* Each cell votes on whether it is like the cells below it. */
static bool looks_like_header(const search *s, const gb_head_row *row)
{
    const scale names = scale_of(row);
    const size_t count = GB_MIN(s->width, row->record.count), rows = (size_t)(s->end - row - 1);
    const bool indexed = row->record.cells[0].size == 0, guessing = !s->is_list && !s->numbered;
    bool apart = guessing && row->numbers == 0 && (!s->file->known || rows > 2);
    size_t ayes = 0, noes = 0, numbers = 0, years = 0;
    for (size_t i = indexed; i < count; i++) {
        const tally seen = below(s, row, i);
        const size_t classes = (size_t)__builtin_popcountll(seen.words) + 1;
        const bool heads_classes =
            guessing && names.in_order && classes <= 26 && rows >= 5 * classes;
        if (row->kinds[i] == GB_CELL_TEXT && !seen.recurs)
            ayes += seen.numeric || heads_classes;
        if (row->kinds[i] == GB_CELL_NUMBER && names.from_zero && row->texts == 0 && rows > 1)
            ayes +=
                seen.wholes == 0 && (seen.texts > 0 || (!s->is_list && count > 2 && seen.numeric));
        noes += row->kinds[i] == GB_CELL_NUMBER && seen.numeric && !names.in_order;
        apart &= !seen.recurs && !seen.numeric;
        numbers += seen.numbers;
        years += seen.years;
    }
    if (!s->is_list)
        return ayes > noes || apart || (names.from_zero && row->numbers >= SURE_COUNT) ||
               (guessing && names.years && numbers > 4 * years);
    const bool twins = rows > 0 && gb_names_are_twins(row->record.cells[0], gb_head_cell(row, 1));
    return (indexed && row->record.count > 2) ||
           ((ayes > 0 || twins) && (row->numbers == 0 || names.from_zero) &&
            gb_head_cell(row, 2).data[0] != '{' && !is_linked(s, row));
}

/* R gives row names no place in the header. They all differ, and are text or count up. */
static bool lacks_row_names(const search *s, const gb_head_row *top)
{
    if (top->record.count + 1 != s->width || (s->width < 3 && top->text.data[0] != '"') ||
        top->numbers > 0 || top + 2 >= s->end || top[1].record.count != s->width ||
        below(s, top + 1, 0).recurs)
        return false;
    const tally last = below(s, top, s->width - 1);
    const bool counted = gb_head_number(top + 1, 0) <= 1 &&
                         gb_head_number(top + 2, 0) == gb_head_number(top + 1, 0) + 1;
    return last.texts + last.numbers > 0 &&
           ((top->text.data[0] == '"' && top[1].text.data[0] == '"' && (counted || s->blanks)) ||
            (!s->is_list && top[1].numbers > 0 && top[1].start.bytes == top->end.bytes &&
             (counted || top[1].kinds[0] == GB_CELL_TEXT)));
}

/* Whether a row at the top is neither data nor a header. */
static bool is_title(const search *s, const gb_head_row *row)
{
    const size_t count = row->record.count;
    if (!s->is_list && row->text.data[0] == '#' &&
        (count != s->width || (row->text.data[1] == ' ' && row->numbers == 0)))
        return true;
    if (row->kinds[0] != GB_CELL_TEXT || row + 1 == s->end || is_linked(s, row))
        return false;
    const bool sentence = s->blanks && count > GB_MAX(s->width, 3) && row->texts > 2 * row->numbers;
    const bool set_off =
        count != s->width && row->numbers == 0 && row[1].start.bytes > row->end.bytes;
    if (s->is_list) /* "Network 2020" */
        return count == 1 || sentence || set_off ||
               ((row->numbers > 0 || (count < s->width && row->text.data[0] != '"')) &&
                below(s, row, 0).texts + below(s, row, 1).texts == 0);
    return (2 * count <= s->width && !lacks_row_names(s, row)) ||
           (sentence && row[1].record.count == s->width && !s->file->known) ||

           (count > 2 && gb_record_filled(&row->record) == 1 && below(s, row, 0).numeric);
}

static bool is_too_bare(const search *s, const gb_head_row *row)
{
    return is_title(s, row) || gb_view_starts(row->text, "# ") ||
           (!s->is_list && row->kinds[0] != GB_CELL_NUMBER &&
            2 * gb_record_filled(&row->record) <= s->width);
}

static gb_status guess(const search *s, const gb_head_row *top, const gb_head_row **header,
                       gb_error *err)
{
    for (const gb_head_row *row = top; row < s->end && row - top < (s->is_list ? 4 : MOST_TITLES);
         row++) {
        if (has_known_names(s, *header = row))
            return GB_OK;
        if (s->is_list && (is_linked(s, row) || (row->numbers > 0 && !is_title(s, row))))
            break;
    }
    const gb_head_row *found = NULL;
    for (const gb_head_row *row = top; row < s->end; row++) {
        if (is_too_bare(s, row))
            continue;
        if (!found && lacks_row_names(s, *header = row))
            return GB_OK;
        /* A title may hold separators too, so a header of full width below it comes first. */
        const bool whole = found && found->record.count == s->width &&
                           gb_record_filled(&found->record) + 1 >= s->width;
        const bool fits = !(found && (row->numbers > 0 || gb_head_rows_equal(found, row))) &&
                          !(whole && row[row + 1 < s->end].numbers == 0) &&
                          looks_like_header(s, row);
        const bool is_second = fits && whole && !s->is_list && row->start.bytes == found->end.bytes;
        if (is_second && s->file->options->max_bad_rows == UINT64_MAX)
            break; /* a reader that skips all bad rows takes it for one */
        if (is_second)
            return gb_fail(err, GB_MALFORMED,
                           "%s: lines %zu and %zu both look like the header; remove the one that "
                           "is not, such as a row of units",
                           gb_input_name(s->file->input), found->start.lines + 1,
                           row->start.lines + 1);
        if (!fits &&
            (found || s->is_list || row->record.count >= s->width || row->kinds[0] != GB_CELL_TEXT))
            break;
        found = fits ? row : NULL;
    }
    *header = found;
    return GB_OK;
}

gb_status gb_csv_header_find(const gb_row_file *file, const gb_dialect *dialect,
                             const gb_head *head, gb_csv_top *top, gb_error *err)
{
    const search s = {file,
                      head->rows + head->count,
                      head->width,
                      file->known && gb_columns_are_numbered(file->known),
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
    *top = (gb_csv_top){header, (size_t)((header ? header + 1 : first) - head->rows),
                        header && lacks_row_names(&s, header),
                        s.is_list && !header && choice == GB_HEADER_GUESS && first + 1 < s.end &&
                            first->texts == first->record.count && !is_linked(&s, first)};
    return GB_OK;
}

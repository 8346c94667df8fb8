#include "formats/tabular/csv_survey.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "formats/tabular/csv_header.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

/* How well a separator splits the head into a table. */
typedef struct {
    size_t width, rows, texts;
} fit;

static fit fit_of(gb_csv_cursor at)
{
    size_t widths[GB_CSV_HEAD_RECORDS], count = 0;
    fit best = {.width = 1};
    while (count < GB_CSV_HEAD_RECORDS && gb_csv_advance(&at)) {
        if (gb_csv_at_remark(&at, at.record->count))
            continue;
        widths[count++] = at.record->count;
        for (size_t i = 0; i < at.record->count; i++)
            best.texts += gb_cell_kind_of(at.record->cells[i]) == GB_CELL_TEXT;
    }
    for (size_t i = 0; i < count; i++) {
        size_t rows = 0;
        for (size_t j = 0; j < count; j++)
            rows += widths[j] == widths[i];
        /* Titles and notes are narrow, and a row with a fault is alone. */
        const size_t weight = rows * (rows > 1 ? widths[i] : 1);
        if (widths[i] > 1 && weight > best.rows * (best.rows > 1 ? best.width : 1))
            best = (fit){widths[i], rows, best.texts};
    }
    return best;
}

static char choose_separator(gb_csv_cursor at)
{
    char chosen = ',';
    fit best = {0};
    for (const char *candidate = "\t;,| "; *candidate; candidate++) {
        at.separator = *candidate;
        const fit own = fit_of(at);
        if (*candidate == ' '
                ? own.rows > 2 * best.rows
                : own.rows > best.rows || (own.rows == best.rows && own.texts < best.texts)) {
            best = own;
            chosen = *candidate;
        }
    }
    return chosen;
}

static gb_notation choose_notation(gb_csv_cursor at, char decimal, size_t width)
{
    bool points = decimal == '.', commas = decimal == ',';
    while (!decimal && gb_csv_advance_to_row(&at, width)) {
        for (size_t i = 0; i < at.record->count; i++) {
            const gb_view cell = at.record->cells[i];
            if (points && !memchr(cell.data, ',', cell.size))
                continue;
            const char mark = gb_cell_decimal_mark(cell);
            points |= mark == '.';
            commas |= mark == ',';
        }
    }
    if (commas && !points && !decimal && at.separator == ',') /* "1,2" may as well be a list */
        return (gb_notation){0};
    return gb_notation_of(points, commas, at.separator);
}

static void profile(gb_csv_cursor at, gb_csv_survey *survey)
{
    const size_t width = survey->width;
    while (gb_csv_advance_to_row(&at, width)) {
        const gb_view *cells = at.record->cells;
        const size_t count = GB_MIN(width, at.record->count);
        if (gb_csv_survey_is_header(survey, at.record)) {
            for (size_t i = 0; i < width; i++) {
                if (cells[i].size > 0 && !gb_names_alike(cells[i], survey->columns[i].name))
                    return; /* another order from here on */
            }
            continue;
        }
        for (size_t i = 0; i < count; i++)
            gb_profile_add(&survey->columns[i], (gb_datum){GB_DATUM_TEXT, .text = cells[i]},
                           survey->notation);
    }
}

static int compare_names(const void *a, const void *b)
{
    const gb_profile *x = *(gb_profile *const *)a, *y = *(gb_profile *const *)b;
    const int order = strcmp(x->name, y->name);
    return order ? order : (x > y) - (x < y);
}

/* The second "a" becomes "a.1", as in pandas. */
static void tell_names_apart(gb_csv_survey *survey)
{
    GB_AUTO(gb_free) gb_profile **sorted = gb_alloc(survey->width, sizeof *sorted);
    for (size_t i = 0; i < survey->width; i++)
        sorted[i] = &survey->columns[i];
    qsort((void *)sorted, survey->width, sizeof *sorted, compare_names);
    for (size_t i = 1, first = 0; i < survey->width; i++) {
        if (strcmp(sorted[i]->name, sorted[first]->name) != 0) {
            first = i;
            continue;
        }
        free((char *)sorted[i]->name);
        sorted[i]->name = gb_format("%s.%zu", sorted[first]->name, i - first);
    }
}

void gb_csv_survey_name(gb_csv_survey *survey, const gb_record *header)
{
    for (size_t i = 0; i < survey->width; i++) {
        gb_view cell = header && i < header->count ? header->cells[i] : (gb_view){0};
        if (i == 0 && cell.size > 2 && gb_view_starts(cell, "# "))
            cell = (gb_view){cell.data + 2, cell.size - 2};
        gb_profile *column = &survey->columns[i];
        free((char *)column->name);
        column->named = cell.size > 0;
        column->name = column->named ? gb_format("%.*s", (int)cell.size, cell.data)
                       : header      ? gb_format("column %zu", i + 1)
                                     : gb_format("%zu", i + 1);
    }
    memset(survey->name_sizes, 0, sizeof survey->name_sizes);
    for (size_t i = 0; header && i < survey->width; i++) {
        const gb_view name = header->cells[i];
        survey->name_sizes[(unsigned char)name.data[0] | 0x20] |= UINT64_C(1) << name.size % 64;
    }
    tell_names_apart(survey);
}

bool gb_csv_survey_is_header(const gb_csv_survey *survey, const gb_record *record)
{
    const size_t width = survey->width;
    const gb_profile *columns = survey->columns;
    const gb_view probe = record->cells[GB_MIN(width, record->count) / 2];
    if (!(survey->name_sizes[(unsigned char)probe.data[0] | 0x20] >> probe.size % 64 & 1) ||
        record->count < width)
        return false;
    for (size_t i = 0; i < width; i++) {
        const gb_view cell = record->cells[i];
        if (columns[i].named ? gb_view_equals(cell, columns[i].name) : cell.size == 0)
            continue;
        size_t place = 0;
        while (place < width && !gb_names_alike(cell, columns[place].name))
            place++;
        if (place == width || isdigit((unsigned char)cell.data[0]))
            return false;
        for (size_t earlier = 0; place != i && earlier < i; earlier++) {
            if (gb_names_alike(record->cells[earlier], columns[place].name))
                return false; /* a row of categories that are spelled like names */
        }
    }
    return true;
}

/* Leaves the cursor before the first row. */
static gb_status read_header(const gb_csv_header_search *s, gb_csv_cursor *at,
                             gb_csv_survey *survey, gb_error *err)
{
    GB_TRY(gb_csv_header_find(s, at, &survey->has_header, err));
    const bool found = survey->has_header;
    if (found && !gb_text_is_utf8(gb_csv_cursor_text(at).data, at->record->bytes))
        return gb_fail(err, GB_MALFORMED,
                       "%s, line %zu is not UTF-8; save it as UTF-8, or convert it with iconv",
                       s->name, at->line + 1);
    survey->width = found ? at->record->count : s->width;
    survey->columns = gb_alloc(survey->width, sizeof *survey->columns);
    gb_csv_survey_name(survey, found ? at->record : NULL);
    return GB_OK;
}

gb_status gb_csv_survey_take(gb_input *input, const gb_read_options *options,
                             const gb_columns *known, gb_csv_survey *survey, gb_error *err)
{
    GB_AUTO(gb_record_clear) gb_record record = {0};
    gb_csv_cursor at = {.record = &record,
                        .separator = options->separator ? *gb_read_separator(options) : 0};
    gb_csv_survey_clear(survey);
    GB_TRY(gb_csv_cursor_start(input, &at, err));
    if (!at.separator)
        at.separator = gb_csv_announced_separator(gb_view_without_mark(at.sample));
    if (!at.separator)
        at.separator = choose_separator(at);
    survey->separator = at.separator;

    const bool numbered = known && gb_columns_are_numbered(known);
    const gb_csv_header_search s = {gb_input_name(input), gb_read_header(options),
                                    numbered ? NULL : known, numbered, fit_of(at).width};
    GB_TRY(read_header(&s, &at, survey, err));
    survey->skipped_bytes = at.next;
    survey->skipped_lines = at.next_line;
    survey->notation = choose_notation(at, gb_read_decimal(options), survey->width);
    profile(at, survey);
    survey->has_empty_rows =
        at.sample.data[at.next] == at.separator || (survey->width == 1 && at.next < at.sample.size);
    survey->has_rows = gb_csv_advance_to_row(&at, survey->width) || at.next < at.sample.size;

    /* Separators at the ends of lines make no columns. */
    const size_t least = known && !survey->has_header ? known->count : 1;
    while (survey->width > least && !survey->columns[survey->width - 1].named &&
           survey->columns[survey->width - 1].filled == 0)
        free((char *)survey->columns[--survey->width].name);
    return GB_OK;
}

void gb_csv_survey_clear(gb_csv_survey *survey)
{
    for (size_t i = 0; i < survey->width; i++)
        free((char *)survey->columns[i].name);
    free(survey->columns);
    *survey = (gb_csv_survey){0};
}

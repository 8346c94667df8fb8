#include "learn/csv_survey.h"

#include "protocol/memory.h"
#include "protocol/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <xxhash.h>

enum {
    SAMPLE_BYTES = 1 << 20,
    LARGEST_SAMPLE_BYTES = 16 << 20,
    LEAST_SAMPLE_LINES = 16,
    HEAD_RECORDS = 200, /* enough to tell the separator and the header */
};

/* A place in the sample. Copies share the record. */
typedef struct {
    gb_view sample;
    size_t limit; /* no record that starts here or later is read */
    bool whole_file;
    char separator;
    gb_record *record;
    size_t start, line; /* of the record */
    size_t next, next_line;
    bool after_blank;
} cursor;

static gb_view text_at(const cursor *at, size_t offset)
{
    return (gb_view){at->sample.data + offset, at->sample.size - offset};
}

/* To the next record that holds anything. A fault ends the sample, and is the reader's to report.
 */
static bool advance(cursor *at)
{
    for (at->after_blank = false; at->next < at->limit; at->after_blank = true) {
        if (gb_record_split(at->record, text_at(at, at->next), at->whole_file, at->separator) !=
            GB_RECORD_WHOLE)
            return false;
        at->start = at->next;
        at->line = at->next_line;
        at->next += at->record->bytes;
        at->next_line += at->record->lines;
        if (gb_record_filled(at->record) > 0)
            return true;
    }
    return false;
}

/* The cursor from which the next advance reads this one's record again. */
static cursor before(cursor at)
{
    at.next = at.start;
    at.next_line = at.line;
    return at;
}

static gb_view without_mark(gb_view text)
{
    const size_t size = gb_view_starts(text, GB_BYTE_ORDER_MARK) ? GB_BYTE_ORDER_MARK_BYTES : 0;
    return (gb_view){text.data + size, text.size - size};
}

/* The separator that a line such as sep=; announces, or 0. */
static char announced_separator(gb_view text)
{
    const size_t quotes = text.data[0] == '"';
    const char *at = text.data + quotes;
    if (strncasecmp(at, "sep=", 4) != 0 || !at[4] || !strchr(",;\t|: ", at[4]))
        return 0;
    return at[5 + quotes] == '\n' || at[5 + quotes] == '\r' ? at[4] : 0;
}

bool gb_record_is_remark(const gb_record *record, gb_view text, size_t width)
{
    text = without_mark(text);
    if (text.data[0] == '#')
        return text.data[1] == ' ' || record->count != width;
    return announced_separator(text) || (record->count == 1 && gb_view_starts(text, "```"));
}

static bool at_remark(const cursor *at, size_t width)
{
    return gb_record_is_remark(at->record, text_at(at, at->start), width);
}

static bool advance_to_row(cursor *at, size_t width)
{
    while (advance(at)) {
        if (!at_remark(at, width))
            return true;
    }
    return false;
}

static gb_cell_kind kind_of(gb_view cell)
{
    double value;
    const gb_cell_kind kind = gb_cell_read(cell, (gb_notation){.plain_points = true}, &value);
    return kind == GB_CELL_AMBIGUOUS ? GB_CELL_NUMBER : kind;
}

/* How well a separator splits the head into a table. */
typedef struct {
    size_t width, rows, texts;
} fit;

static fit fit_of(cursor at)
{
    size_t widths[HEAD_RECORDS], count = 0;
    fit best = {.width = 1};
    while (count < HEAD_RECORDS && advance(&at)) {
        if (at_remark(&at, at.record->count))
            continue;
        widths[count++] = at.record->count;
        for (size_t i = 0; i < at.record->count; i++)
            best.texts += kind_of(at.record->cells[i]) == GB_CELL_TEXT;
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

static char choose_separator(cursor at)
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

static bool is_filler(char c)
{
    return !(c & 0x80) && !isalnum(c);
}

bool gb_names_alike(gb_view name, const char *other)
{
    const char *at = name.data, *const end = at + name.size;
    for (bool any = false;; at++, other++, any = true) {
        while (at < end && is_filler(*at))
            at++;
        while (*other && is_filler(*other))
            other++;
        if (at == end || !*other)
            return at == end && !*other && any;
        if (tolower((unsigned char)*at) != tolower((unsigned char)*other))
            return false;
    }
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

/* Whether most of its first cells are words that name known columns. */
static bool names_known_columns(const gb_record *record, const gb_columns *known)
{
    const size_t count = GB_MIN(record->count, 32);
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const gb_view cell = record->cells[i];
        size_t column = kind_of(cell) == GB_CELL_TEXT ? 0 : known->count;
        while (column < known->count && !gb_names_alike(cell, known->items[column].name))
            column++;
        found += column < known->count;
    }
    return 2 * found > GB_MIN(count, known->count);
}

/* 0,1,2,... is what pandas writes for columns without names; a last one may have a name. */
static bool counts_from_zero(const gb_record *record)
{
    const size_t first = record->cells[0].size == 0;
    size_t i = first;
    for (double value; i < record->count; i++) {
        if (!gb_cell_read_plain(record->cells[i], false, &value) || value != (double)(i - first))
            break;
    }
    if (i + 1 == record->count && kind_of(record->cells[i]) == GB_CELL_TEXT)
        return i > first;
    return i == record->count && i - first >= 4;
}

/* Whether its numbers, such as years or wavelengths, each name another known column. */
static bool numbers_name_known_columns(const gb_record *record, const gb_columns *known)
{
    GB_AUTO(gb_free) bool *taken = gb_alloc(known->count + 1, sizeof *taken);
    size_t found = 0;
    for (size_t i = 0; i < record->count; i++) {
        const gb_view cell = record->cells[i];
        if (kind_of(cell) != GB_CELL_NUMBER)
            continue;
        size_t step = 0;
        while (step < known->count &&
               !gb_view_equals(cell, known->items[(i + step) % known->count].name))
            step++;
        if (step == known->count || taken[(i + step) % known->count])
            return false;
        taken[(i + step) % known->count] = true;
        found += cell.size > 1; /* single digits match by chance */
    }
    return found > 1;
}

static bool has_numbers_in_order(const gb_record *record)
{
    size_t count = 0, rises = 0, falls = 0;
    double last = NAN;
    for (size_t i = 0; i < record->count; i++) {
        double value;
        if (gb_cell_read(record->cells[i], (gb_notation){.plain_points = true}, &value) !=
            GB_CELL_NUMBER)
            continue;
        count++;
        rises += value > last;
        falls += value < last;
        last = value;
    }
    return count > 2 && GB_MAX(rises, falls) == count - 1;
}

/* Whether the cursor's record has a word in this column, and the rows below a few others. */
static bool heads_classes(cursor at, size_t width, size_t column)
{
    enum { MOST_CLASSES = 32 };
    if (column >= at.record->count || kind_of(at.record->cells[column]) != GB_CELL_TEXT)
        return false;
    uint64_t seen[MOST_CLASSES + 1] = {
        XXH3_64bits(at.record->cells[column].data, at.record->cells[column].size)};
    size_t count = 1, rows = 0;
    for (; advance_to_row(&at, width) && column < at.record->count; rows++) {
        const gb_view cell = at.record->cells[column];
        const uint64_t hash = XXH3_64bits(cell.data, cell.size);
        size_t place = 0;
        while (place < count && seen[place] != hash)
            place++;
        if (place == 0 || place > MOST_CLASSES)
            return false;
        seen[place] = hash;
        count += place == count;
    }
    return rows >= 5 * count;
}

/* As in 400,410,420,species. Leaves the cursor on its record. */
static bool names_columns_by_number(cursor *at, size_t width)
{
    if (!has_numbers_in_order(at->record))
        return false;
    bool found = false;
    for (size_t end = 0; end < 2 && !found; end++) {
        found = heads_classes(*at, width, end ? width - 1 : 0);
        *at = before(*at);
        advance(at);
    }
    return found;
}

/* For each column, whether the head below the cursor holds numbers there. NULL if none does. */
static bool *find_numeric(cursor at, size_t width)
{
    GB_AUTO(gb_free) unsigned(*kinds)[GB_CELL_AMBIGUOUS] = gb_alloc(width, sizeof *kinds);
    for (size_t rows = 0; rows < HEAD_RECORDS && advance_to_row(&at, width); rows++) {
        for (size_t i = 0; i < GB_MIN(width, at.record->count); i++)
            kinds[i][kind_of(at.record->cells[i])]++;
    }
    GB_AUTO(gb_free) bool *numeric = gb_alloc(width, sizeof *numeric);
    bool any = false;
    for (size_t i = 0; i < width; i++) {
        const unsigned numbers = kinds[i][GB_CELL_NUMBER], texts = kinds[i][GB_CELL_TEXT];
        any |= numeric[i] = numbers > texts && texts <= 2 + numbers / 20;
    }
    return any ? GB_MOVE(numeric) : NULL;
}

static bool has_words_over_numbers(const gb_record *record, const bool *numeric, size_t width)
{
    size_t kinds[GB_CELL_AMBIGUOUS] = {0};
    for (size_t i = 0; i < GB_MIN(width, record->count); i++)
        kinds[kind_of(record->cells[i])] += numeric[i];
    return kinds[GB_CELL_TEXT] > kinds[GB_CELL_NUMBER];
}

/* Where all is text: whether the cursor's record is words that don't come up again below. */
static bool stands_apart(cursor at, size_t width)
{
    GB_AUTO(gb_free) uint64_t *hashes = gb_alloc(width, sizeof *hashes);
    const size_t count = GB_MIN(width, at.record->count);
    for (size_t i = 0; i < count; i++) {
        const gb_view cell = at.record->cells[i];
        if (kind_of(cell) == GB_CELL_NUMBER)
            return false;
        hashes[i] = XXH3_64bits(cell.data, cell.size);
    }
    while (advance_to_row(&at, width)) {
        size_t same = 0, filled_same = 0;
        for (size_t i = 0; i < GB_MIN(count, at.record->count); i++) {
            const gb_view cell = at.record->cells[i];
            const bool equal = hashes[i] == XXH3_64bits(cell.data, cell.size);
            same += equal;
            filled_same += equal && cell.size > 0;
        }
        if (filled_same > 0 && same < count) /* all the same is the header again */
            return false;
    }
    return true;
}

static bool advance_to_full(cursor *at, size_t width)
{
    bool after_blank = false;
    while (advance_to_row(at, width)) {
        at->after_blank = after_blank |= at->after_blank;
        if (2 * gb_record_filled(at->record) > width ||
            kind_of(at->record->cells[0]) == GB_CELL_NUMBER)
            return true;
    }
    return false;
}

typedef struct {
    const char *name;
    gb_csv_format format;
    const gb_columns *known; /* NULL unless they have names */
    bool numbered;           /* the known columns came from a file without a header */
    size_t width;
} search;

/* Each of these leaves the cursor on the header, if it finds one. */
static bool find_known_header(const search *s, cursor *at)
{
    for (size_t i = 0; s->known && i < LEAST_SAMPLE_LINES && advance(at); i++) {
        if (names_known_columns(at->record, s->known))
            return true;
    }
    return false;
}

/* NumPy writes its header as a comment. */
static bool find_commented_header(const search *s, cursor *at)
{
    cursor last = *at;
    bool found = false;
    while (advance(at) && at_remark(at, s->width)) {
        found = at->record->count == s->width && at->separator != ' ' &&
                gb_view_starts(at->record->cells[0], "#");
        last = before(*at);
    }
    *at = last;
    return found && advance(at);
}

static gb_status find_header(const search *s, cursor *at, bool *found, gb_error *err)
{
    *found = advance_to_full(at, s->width);
    if (!*found || s->format.header == GB_HEADER_PRESENT || counts_from_zero(at->record) ||
        (s->known && numbers_name_known_columns(at->record, s->known)) ||
        names_columns_by_number(at, s->width))
        return GB_OK;
    GB_AUTO(gb_free) bool *numeric = find_numeric(*at, s->width);
    *at = before(*at);
    advance(at);
    if (!numeric) {
        cursor below = *at;
        *found = !s->numbered && stands_apart(*at, s->width);
        for (int rows_below = s->known ? 3 : 0; *found && rows_below > 0; rows_below--)
            *found = advance(&below);
        return GB_OK;
    }
    *found = has_words_over_numbers(at->record, numeric, s->width);
    for (cursor below = *at; *found; *at = below) {
        const bool incomplete =
            gb_record_filled(at->record) + 1 < s->width || at->record->count < s->width;
        const gb_view line = {text_at(at, at->start).data, at->record->bytes};
        if (!advance_to_full(&below, s->width) ||
            !has_words_over_numbers(below.record, numeric, s->width))
            break;
        size_t numbers = 0;
        for (size_t i = 0; i < below.record->count; i++)
            numbers += kind_of(below.record->cells[i]) == GB_CELL_NUMBER;
        const gb_view own = without_mark(line), next = without_mark(text_at(&below, below.start));
        if (numbers > 0 || (next.size >= own.size && memcmp(own.data, next.data, own.size) == 0))
            break; /* a row with a fault, or the header again */
        if (!incomplete && !below.after_blank)
            return gb_fail(err, GB_MALFORMED,
                           "%s: lines %zu and %zu both look like the header; remove the one that "
                           "is not, such as a row of units",
                           s->name, at->line + 1, below.line + 1);
    }
    return GB_OK;
}

/* A title may hold separators too, so a header of full width below it comes first. */
static gb_status find_header_below_titles(const search *s, cursor *at, bool *found, gb_error *err)
{
    const cursor top = *at;
    for (cursor next = top; advance_to_row(&next, s->width); *at = next) {
        if (next.record->count >= s->width || kind_of(next.record->cells[0]) != GB_CELL_TEXT)
            break;
    }
    if (at->next != top.next && s->format.header == GB_HEADER_GUESS) {
        GB_TRY(find_header(s, at, found, err));
        if (*found)
            return GB_OK;
    }
    *at = top;
    return find_header(s, at, found, err);
}

/* Without a header, a title is a narrow line of words above the first row. */
static cursor skip_titles(cursor at, size_t width)
{
    for (cursor next = at; advance_to_row(&next, width); at = next) {
        if (width == 1 || 2 * next.record->count > width ||
            kind_of(next.record->cells[0]) != GB_CELL_TEXT)
            break;
    }
    return at;
}

static gb_notation choose_notation(cursor at, char decimal, size_t width)
{
    bool points = decimal == '.', commas = decimal == ',';
    while (!decimal && advance_to_row(&at, width)) {
        for (size_t i = 0; i < at.record->count; i++) {
            const gb_view cell = at.record->cells[i];
            if (points && !memchr(cell.data, ',', cell.size))
                continue;
            const char mark = gb_cell_decimal_mark(cell);
            points |= mark == '.';
            commas |= mark == ',';
        }
    }
    if (points == commas)
        return (gb_notation){.plain_points = at.separator != ';'};
    if (commas && !decimal && at.separator == ',') /* "1,2" may as well be a list */
        return (gb_notation){0};
    return (gb_notation){points ? '.' : ',', points};
}

static void profile(cursor at, gb_csv_survey *survey)
{
    GB_AUTO(gb_free) uint64_t(*seen)[2] = gb_alloc(survey->width, sizeof *seen);
    const size_t width = survey->width;
    while (advance_to_row(&at, width)) {
        const gb_view *cells = at.record->cells;
        const size_t count = GB_MIN(width, at.record->count);
        if (gb_csv_survey_is_header(survey, at.record)) {
            for (size_t i = 0; i < width; i++) {
                if (cells[i].size > 0 && !gb_names_alike(cells[i], survey->columns[i].name))
                    return; /* another order from here on */
            }
            continue;
        }
        for (size_t i = 0; i < count; i++) {
            gb_csv_profile *column = &survey->columns[i];
            double value = 0;
            const gb_cell_kind kind = gb_cell_read(cells[i], survey->notation, &value);
            if (kind == GB_CELL_MISSING)
                continue;
            column->filled++;
            column->numbers += kind != GB_CELL_TEXT;
            column->fractions += kind != GB_CELL_TEXT && value != floor(value);
            if (column->distinct > 2)
                continue;
            const uint64_t hash = kind == GB_CELL_TEXT ? XXH3_64bits(cells[i].data, cells[i].size)
                                                       : XXH3_64bits(&value, sizeof value);
            if (hash != seen[i][0] && hash != seen[i][1] && column->distinct++ < 2)
                seen[i][column->distinct - 1] = hash;
        }
    }
}

static int compare_names(const void *a, const void *b)
{
    const gb_csv_profile *x = *(gb_csv_profile *const *)a, *y = *(gb_csv_profile *const *)b;
    const int order = strcmp(x->name, y->name);
    return order ? order : (x > y) - (x < y);
}

/* The second "a" becomes "a.1", as in pandas. */
static void tell_names_apart(gb_csv_survey *survey)
{
    GB_AUTO(gb_free) gb_csv_profile **sorted = gb_alloc(survey->width, sizeof *sorted);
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
        gb_csv_profile *column = &survey->columns[i];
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
    const gb_csv_profile *columns = survey->columns;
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

static gb_status peek_sample(gb_input *input, cursor *at, gb_error *err)
{
    for (size_t size = SAMPLE_BYTES;; size *= 2) {
        GB_TRY(gb_input_peek(input, 2 * size, &at->sample, err));
        at->whole_file = at->sample.size < 2 * size;
        at->limit = GB_MIN(size, at->sample.size); /* the same, however a pipe hands it over */
        size_t lines = 0;
        for (size_t i = 0; i < at->limit && lines < LEAST_SAMPLE_LINES; i++)
            lines += at->sample.data[i] == '\n' || at->sample.data[i] == '\r';
        if (lines == LEAST_SAMPLE_LINES || at->limit == at->sample.size ||
            size == LARGEST_SAMPLE_BYTES)
            return GB_OK;
    }
}

/* Leaves the cursor before the first row. */
static gb_status read_header(const search *s, cursor *at, gb_csv_survey *survey, gb_error *err)
{
    const cursor top = *at;
    bool found = false;
    if (s->format.header != GB_HEADER_ABSENT && !(found = find_known_header(s, at))) {
        *at = top;
        GB_TRY(find_header_below_titles(s, at, &found, err));
        if (!found) {
            *at = top;
            found = find_commented_header(s, at);
        }
    }
    *at = found ? before(*at) : skip_titles(top, s->width);
    survey->has_header = found && advance(at);
    if (found && !gb_text_is_utf8(text_at(at, at->start).data, at->record->bytes))
        return gb_fail(err, GB_MALFORMED,
                       "%s, line %zu is not UTF-8; save it as UTF-8, or convert it with iconv",
                       s->name, at->line + 1);
    survey->width = found ? at->record->count : s->width;
    survey->columns = gb_alloc(survey->width, sizeof *survey->columns);
    gb_csv_survey_name(survey, found ? at->record : NULL);
    return GB_OK;
}

gb_status gb_csv_survey_take(gb_input *input, gb_csv_format format, const gb_columns *known,
                             gb_csv_survey *survey, gb_error *err)
{
    GB_AUTO(gb_record_clear) gb_record record = {0};
    cursor at = {.record = &record, .separator = format.separator};
    gb_csv_survey_clear(survey);
    GB_TRY(peek_sample(input, &at, err));
    if (!at.separator)
        at.separator = announced_separator(without_mark(at.sample));
    if (!at.separator)
        at.separator = choose_separator(at);
    survey->separator = at.separator;

    const bool numbered = known && gb_columns_are_numbered(known);
    const search s = {gb_input_name(input), format, numbered ? NULL : known, numbered,
                      fit_of(at).width};
    GB_TRY(read_header(&s, &at, survey, err));
    survey->skipped_bytes = at.next;
    survey->skipped_lines = at.next_line;
    survey->notation = choose_notation(at, format.decimal, survey->width);
    profile(at, survey);
    survey->has_rows = advance_to_row(&at, survey->width) || at.next < at.sample.size;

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

#include "formats/tabular/cell.h"

#include "common/base/decimal.h"
#include "common/base/memory.h"
#include "formats/tabular/record.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>

enum { LONGEST_NUMBER = 400 }; /* printf("%f") of the largest double fits */

static bool is_one_of(gb_view cell, const char *const *words)
{
    for (; *words; words++) {
        if (cell.size == strlen(*words) && strncasecmp(cell.data, *words, cell.size) == 0)
            return true;
    }
    return false;
}

bool gb_cell_is_missing(gb_view cell)
{
    static const char *const words[] = {"na",   "n/a",  "nan", "-nan", "null",
                                        "#n/a", "<na>", "\\n", "?",    NULL};
    return cell.size == 0 ||
           (cell.size <= 4 && strchr("nN-#<\\?", cell.data[0]) && is_one_of(cell, words));
}

static bool take_first(gb_view *text, const char *const *choices)
{
    for (; *choices; choices++) {
        if (gb_view_starts(*text, *choices)) {
            *text = (gb_view){text->data + strlen(*choices), text->size - strlen(*choices)};
            return true;
        }
    }
    return false;
}

#define TAKE(text, ...) take_first(text, (const char *const[]){__VA_ARGS__, NULL})
#define MINUS "-", "\u2212"
#define SPACE " ", "\u00A0", "\u202F"
#define CURRENCY "$", "\u20AC", "\u00A3", "\u00A5"

static size_t copy_digits(gb_view *text, char **out)
{
    size_t count = 0;
    for (; count < text->size && isdigit((unsigned char)text->data[count]); count++)
        *(*out)++ = text->data[count];
    *text = (gb_view){text->data + count, text->size - count};
    return count;
}

/* The digits before the decimal mark, perhaps in groups of three. */
static size_t copy_whole(gb_view *text, char decimal, char **out)
{
    const bool leading_zero = gb_view_starts(*text, "0");
    size_t count = copy_digits(text, out);
    if (count == 0 || count > 3 || leading_zero)
        return count;
    for (gb_view rest = *text; TAKE(&rest, decimal == '.' ? "," : ".", "'", SPACE); *text = rest) {
        char *end = *out;
        if (copy_digits(&rest, &end) != 3)
            break;
        *out = end;
        count += 3;
    }
    return count;
}

/* As spreadsheets show numbers: 1,234.5, $12, 12 %, 1.2E+03, and (12) or 12- for -12. */
static bool read_with(gb_view text, char decimal, double *value)
{
    char plain[LONGEST_NUMBER + 1];
    char *out = plain;
    if (text.size > LONGEST_NUMBER)
        return false;
    const bool bracketed = TAKE(&text, "(");
    bool negative = bracketed || TAKE(&text, MINUS);
    if (!negative && !TAKE(&text, "+") && TAKE(&text, CURRENCY))
        negative = TAKE(&text, MINUS);
    else
        TAKE(&text, CURRENCY);

    size_t digits = copy_whole(&text, decimal, &out);
    if (TAKE(&text, decimal == '.' ? "." : ",")) {
        *out++ = '.';
        digits += copy_digits(&text, &out);
    }
    if (digits == 0)
        return false;
    if (TAKE(&text, "e", "E")) {
        *out++ = 'e';
        if (!TAKE(&text, "+") && TAKE(&text, MINUS))
            *out++ = '-';
        if (copy_digits(&text, &out) == 0)
            return false;
    }
    *out = '\0';

    TAKE(&text, SPACE);
    const bool percent = TAKE(&text, "%");
    TAKE(&text, CURRENCY);
    if (bracketed && !TAKE(&text, ")"))
        return false;
    negative = negative || TAKE(&text, MINUS);
    if (text.size > 0)
        return false;
    *value = gb_decimal_parse(plain, &out) / (percent ? 100 : 1) * (negative ? -1 : 1);
    return true;
}

/* Spares most text the long way. */
static bool may_be_number(gb_view cell)
{
    for (size_t i = 0; i < cell.size; i++) {
        const unsigned char lower = (unsigned char)cell.data[i] | 0x20;
        if (lower >= 'a' && lower <= 'z' && lower != 'e')
            return false;
    }
    return true;
}

gb_cell_kind gb_cell_read(gb_view cell, gb_notation notation, double *value)
{
    static const char *const infinite[] = {"inf", "+inf", "-inf", "infinity", "-infinity", NULL};
    static const char *const gaps[] = {"-",      "--",      "\u2013",  "\u2014", ".",
                                       "..",     "#div/0!", "#value!", "#ref!",  "#num!",
                                       "#name?", "#null!",  NULL};
    if (gb_cell_read_plain(cell, notation.plain_points, value))
        return GB_CELL_NUMBER;
    *value = NAN;
    if (gb_cell_is_missing(cell) || gb_view_equals(cell, "None") || gb_view_equals(cell, "NaT") ||
        (!isalnum((unsigned char)cell.data[0]) && is_one_of(cell, gaps)))
        return GB_CELL_MISSING;
    if (!may_be_number(cell)) {
        if (!strchr("fFyY", cell.data[cell.size - 1]) || !is_one_of(cell, infinite))
            return GB_CELL_TEXT;
        *value = INFINITY;
        return GB_CELL_NUMBER;
    }
    if (notation.decimal)
        return read_with(cell, notation.decimal, value) ? GB_CELL_NUMBER : GB_CELL_TEXT;

    double other = NAN;
    const bool by_point = read_with(cell, '.', value);
    const bool has_comma = memchr(cell.data, ',', cell.size);
    if (!has_comma && (notation.plain_points || !by_point)) /* 10.100.200.250 is an address */
        return by_point ? GB_CELL_NUMBER : GB_CELL_TEXT;
    if (!read_with(cell, ',', &other))
        return by_point ? GB_CELL_NUMBER : GB_CELL_TEXT;
    const bool differ = by_point && *value != other;
    if (!by_point || has_comma)
        *value = other;
    return differ ? GB_CELL_AMBIGUOUS : GB_CELL_NUMBER;
}

gb_cell_kind gb_datum_read(gb_datum cell, gb_notation notation, double *value)
{
    switch (cell.type) {
    case GB_DATUM_TEXT:
        return gb_cell_read(cell.text, notation, value);
    case GB_DATUM_INTEGER:
        *value = (double)cell.integer;
        return GB_CELL_NUMBER;
    case GB_DATUM_UNSIGNED:
        *value = (double)cell.natural;
        return GB_CELL_NUMBER;
    case GB_DATUM_REAL:
        *value = cell.real;
        return isnan(cell.real) ? GB_CELL_MISSING : GB_CELL_NUMBER;
    case GB_DATUM_BOOLEAN:
        *value = cell.boolean;
        return GB_CELL_TEXT;
    default:
        *value = NAN;
        return cell.type == GB_DATUM_LIST ? GB_CELL_TEXT : GB_CELL_MISSING;
    }
}

gb_cell_kind gb_cell_kind_of(gb_view cell)
{
    double value;
    const gb_cell_kind kind = gb_cell_read(cell, (gb_notation){.plain_points = true}, &value);
    return kind == GB_CELL_AMBIGUOUS ? GB_CELL_NUMBER : kind;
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

bool gb_names_are_twins(gb_view a, gb_view b)
{
    if (a.size != b.size || a.size < 3 || memcmp(a.data, b.data, a.size - 1) != 0)
        return false;
    const char last = a.data[a.size - 1], before = a.data[a.size - 2];
    return b.data[a.size - 1] == last + 1 &&
           (last == '1' ? !isdigit((unsigned char)before) : last == 'A' || before == '_');
}

char gb_cell_decimal_mark(gb_view cell)
{
    const bool has_comma = memchr(cell.data, ',', cell.size);
    double value;
    if ((!has_comma && !memchr(cell.data, '.', cell.size)) || !may_be_number(cell))
        return 0;
    const bool by_point = read_with(cell, '.', &value), by_comma = read_with(cell, ',', &value);
    const bool has_dollars =
        memchr(cell.data, '$', cell.size) || memmem(cell.data, cell.size, "\u00A3", 2);
    if (by_point == by_comma) /* nobody pays $1,200 and means a fifth over one */
        return by_point && has_comma && has_dollars ? '.' : 0;
    return by_point ? '.' : has_comma ? ',' : 0;
}

gb_notation gb_notation_of(bool points, bool commas, char separator)
{
    if (points == commas)
        return (gb_notation){.plain_points = separator != ';'};
    return (gb_notation){points ? '.' : ',', points};
}

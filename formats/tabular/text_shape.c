#include "formats/tabular/text_shape.h"

#include "common/base/decimal.h"
#include "common/base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { SEEN_BYTES = 64, LONGEST_UNIT = 8 };

#define DIGITS "0123456789"

/* The end of a number such as -1,234.5, or `at`. */
static const char *skip_number(const char *at)
{
    const char *digits = at + (*at == '-');
    return isdigit((unsigned char)*digits) ? digits + strspn(digits, DIGITS ".,") : at;
}

static bool is_time(const char *text)
{
    char marks[2][2] = {""};
    int size = 0;
    if (isdigit((unsigned char)*text))
        sscanf(text, "%*4[0-9]%1[-/.:]%*2[0-9]%1[-/.:]%*4[0-9]%n", marks[0], marks[1], &size);
    if (*marks[0] == '.') /* and no version or address */
        return *marks[1] == '.' && size == 10 && text[size] != '.';
    return size >= 6 && *marks[0] == *marks[1];
}

/* Codes such as 3f and 12B have neither a space nor a fraction. */
static bool is_quantity(const char *text)
{
    const bool has_currency = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 3 && text[3] == ' ';
    const char *number = has_currency ? text + 4 : text, *unit = skip_number(number);
    if (unit == number || has_currency)
        return unit > number && !*unit;
    const bool is_spaced = *unit == ' ';
    unit += is_spaced;
    return *unit && strlen(unit) <= LONGEST_UNIT && !strpbrk(unit, " 01456789") &&
           (is_spaced || strpbrk(text, ".,") || strpbrk(unit, "ghijklmnopqrstuvwxyz"));
}

gb_text_shape gb_text_shape_of(gb_view text)
{
    char start[SEEN_BYTES] = "";
    memcpy(start, text.data, GB_MIN(text.size, sizeof start - 1));
    const char last = text.data[text.size - 1];
    if ((*start == '[' && last == ']') || (*start == '(' && last == ')') ||
        (*start == '{' && last == '}')) {
        const bool has_numbers = !start[strspn(start, DIGITS "+-.eE,;()[]{} \r\n")];
        if (has_numbers && (strchr(start, '.') || strstr(start, ",[")))
            return GB_SHAPE_VECTOR;
        return strpbrk(start, has_numbers ? ", " : ",'\"") ? GB_SHAPE_LIST : GB_SHAPE_PLAIN;
    }
    const char *mark = start + strcspn(start, ":= "), *end = *mark ? skip_number(mark + 1) : mark;
    if (is_time(start))
        return GB_SHAPE_TIME;
    if (mark > start && *mark != ' ' && (!*end || *end == ' ') && end > mark + 1 &&
        memchr(mark, '.', (size_t)(end - mark)))
        return GB_SHAPE_PAIR;
    return is_quantity(start) ? GB_SHAPE_QUANTITY : GB_SHAPE_PLAIN;
}

static const char *take(const char *at, const char *format, struct tm *parts)
{
    struct tm more = *parts;
    const char *end = strptime(at, format, &more);
    if (end)
        *parts = more;
    return end ? end : at;
}

bool gb_text_read_time(gb_view text, double *seconds)
{
    char whole[SEEN_BYTES] = "";
    if (text.size == 0 || text.size >= sizeof whole)
        return false;
    memcpy(whole, text.data, text.size);
    struct tm parts = {.tm_year = 70, .tm_mday = 1};
    const char *at = strspn(whole, DIGITS) == 4 ? take(whole, "%Y-%m-%d", &parts) : whole;
    const char *clock = at + (at > whole && (*at == ' ' || *at == 'T'));
    double second = 0;
    at = take(clock, "%H:%M", &parts);
    if (at > clock && *at == ':' && isdigit((unsigned char)at[1]))
        second = gb_decimal_parse(at + 1, (char **)&at);
    if (at > clock)
        at = take(take(at, " UTC", &parts), "%z", &parts);
    const long zone = parts.tm_gmtoff;
    const int day = parts.tm_mday;
    *seconds = (double)(timegm(&parts) - zone) + second;
    return !*at && second < 61 && parts.tm_mday == day; /* not the 30th of February */
}

#include "formats/arrow/spelling.h"

#include "common/base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DAY_SECONDS = 86400, NANOSECONDS = 1000000000 };

/* Faster than printf, which would take most of the time for a column of dates. */
static char *put_digits(char *at, char before, int64_t value, int digits)
{
    if (before)
        *at++ = before;
    for (int i = digits; i-- > 0; value /= 10)
        at[i] = (char)('0' + value % 10);
    return at + digits;
}

static int64_t remainder_of(int64_t value, int64_t unit)
{
    return value % unit + (value % unit < 0 ? unit : 0);
}

static int64_t seconds_of(int64_t ticks, int64_t scale)
{
    return ticks / scale - (ticks % scale < 0);
}

static char *put_time(char *at, char before, int64_t ticks, int64_t scale)
{
    const int64_t second = remainder_of(seconds_of(ticks, scale), DAY_SECONDS);
    const int64_t nanosecond = remainder_of(ticks, scale) * (NANOSECONDS / scale);
    at = put_digits(at, before, second / 3600, 2);
    at = put_digits(at, ':', second / 60 % 60, 2);
    at = put_digits(at, ':', second % 60, 2);
    if (nanosecond == 0)
        return at;
    return put_digits(at, '.', nanosecond, 9) - (nanosecond % 1000 ? 0 : 3);
}

size_t gb_spell_time(int64_t ticks, int64_t scale, char text[GB_SPELLING_BYTES])
{
    return (size_t)(put_time(text, 0, ticks, scale) - text);
}

size_t gb_spell_moment(int64_t ticks, int64_t scale, bool zoned, char text[GB_SPELLING_BYTES])
{
    const time_t seconds = seconds_of(ticks, scale);
    struct tm day;
    if (!gmtime_r(&seconds, &day) || day.tm_year < -1900 || day.tm_year > 9999 - 1900)
        return (size_t)snprintf(text, GB_SPELLING_BYTES, "@%" PRId64, (int64_t)seconds);
    char *at = put_digits(text, 0, day.tm_year + 1900, 4);
    at = put_digits(at, '-', day.tm_mon + 1, 2);
    at = put_digits(at, '-', day.tm_mday, 2);
    if (zoned || ticks % (scale * DAY_SECONDS) != 0)
        at = put_time(at, ' ', ticks, scale);
    return (size_t)(stpcpy(at, zoned ? "+00:00" : "") - text);
}

/* Writes the digits backwards from `end`, and returns the first. */
static char *put_wide_integer(uint32_t *limbs, size_t count, bool negative, char *end)
{
    for (uint64_t i = 0, carry = 1; negative && i < count; i++, carry >>= 32)
        limbs[i] = (uint32_t)(carry += (uint32_t)~limbs[i]);
    while (count > 0) {
        uint64_t rest = 0;
        for (size_t i = count; i-- > 0; rest %= 10)
            limbs[i] = (uint32_t)((rest = rest << 32 | limbs[i]) / 10);
        *--end = (char)('0' + rest);
        while (count > 0 && limbs[count - 1] == 0)
            count--;
    }
    if (negative)
        *--end = '-';
    return end;
}

gb_datum gb_arrow_decimal(const char *bytes, size_t width, int32_t scale,
                          char text[GB_SPELLING_BYTES])
{
    enum { DIGITS_END = 80, EXACT_TENS = 22 };
    const bool negative = bytes[width - 1] & 0x80;
    uint32_t limbs[8];
    memset(limbs, negative ? 0xFF : 0, sizeof limbs);
    memcpy(limbs, bytes, GB_MIN(width, sizeof limbs));
    int64_t small;
    memcpy(&small, limbs, sizeof small);
    bool fits = (small < 0) == negative;
    for (size_t i = 2; i < GB_COUNT(limbs); i++)
        fits &= limbs[i] == (negative ? UINT32_MAX : 0);
    if (fits && scale == 0)
        return (gb_datum){GB_DATUM_INTEGER, .integer = small};
    if (fits && scale > 0 && scale <= EXACT_TENS && small > -(1LL << 53) && small < 1LL << 53) {
        double power = 1;
        for (int32_t i = 0; i < scale; i++)
            power *= 10;
        return (gb_datum){GB_DATUM_REAL, .real = (double)small / power};
    }
    char *end = text + DIGITS_END;
    char *first = put_wide_integer(limbs, GB_COUNT(limbs), negative, end);
    for (; scale > 0 && end - first > 1 && end[-1] == '0'; scale--)
        end--;
    if (scale == 0)
        return (gb_datum){GB_DATUM_TEXT, .text = {first, (size_t)(end - first)}};
    snprintf(end, GB_SPELLING_BYTES - DIGITS_END, "e%" PRId64, -(int64_t)scale);
    return (gb_datum){GB_DATUM_REAL, .real = strtod(first, NULL)};
}

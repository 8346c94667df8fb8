/* What a table's cell says: nothing, a number, or text. */
#pragma once

#include "common/base/memory.h"
#include "formats/tabular/datum.h"

#include <stdint.h>

/* How a file writes its numbers. */
typedef struct {
    char decimal;      /* '.', ',', or 0 if the file doesn't settle it */
    bool plain_points; /* 1.234 is less than 2 */
} gb_notation;

typedef enum { GB_CELL_MISSING, GB_CELL_TEXT, GB_CELL_NUMBER, GB_CELL_AMBIGUOUS } gb_cell_kind;

bool gb_cell_is_missing(gb_view cell);

/* A number may be infinite. An ambiguous cell gives its smaller reading. */
gb_cell_kind gb_cell_read(gb_view cell, gb_notation notation, double *value);

/* The same for a cell of any type. Booleans and lists are text, as they would be in a CSV file. */
gb_cell_kind gb_datum_read(gb_datum cell, gb_notation notation, double *value);

/* Without regard to a notation, so an ambiguous cell is a number. */
gb_cell_kind gb_cell_kind_of(gb_view cell);

/* Whether they differ only in letter case, spaces and punctuation. */
bool gb_names_alike(gb_view name, const char *other);

/* Such as node1 and node2, or user_a and user_b. */
bool gb_names_are_twins(gb_view a, gb_view b);

/* The decimal mark that the cell gives away, as 12,5 and 1,234,567 do, or 0. */
char gb_cell_decimal_mark(gb_view cell);

/* From the marks that a file's cells gave away. */
gb_notation gb_notation_of(bool points, bool commas, char separator);

/* The short way for cells such as -12.5. False for all others. */
static inline bool gb_cell_read_plain(gb_view cell, bool plain_points, double *value)
{
    static const double tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8, 1e9,
                                  1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18};
    const bool negative = cell.data[0] == '-';
    const char *at = cell.data + negative, *const end = cell.data + cell.size;
    if (at >= end || end - at > 19 || *at == '.')
        return false;
    uint64_t digits = 0;
    for (; at < end && (unsigned char)(*at - '0') < 10; at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    if (at == end) {
        *value = negative ? -(double)digits : (double)digits;
        return true;
    }
    if (*at++ != '.' || !plain_points)
        return false;
    const double scale = tens[GB_MIN((size_t)(end - at), GB_COUNT(tens) - 1)];
    for (; at < end && (unsigned char)(*at - '0') < 10; at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    *value = (double)(int64_t)digits / (negative ? -scale : scale);
    return at == end;
}

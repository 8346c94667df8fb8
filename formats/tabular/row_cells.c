#include "formats/tabular/row_cells.h"

#include "common/base/decimal.h"
#include "formats/tabular/row_state.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { QUOTED_BYTES = 60 };

static char nothing[GB_INPUT_PADDING];

gb_datum gb_row_datum(const gb_row_reader *reader, size_t column)
{
    return reader->cells ? (gb_datum){GB_DATUM_TEXT, .text = reader->cells[column]}
                         : reader->data[column];
}

/* As pandas would write it in a CSV file. */
static gb_view text_of(gb_row_reader *reader, size_t column)
{
    const gb_datum cell = gb_row_datum(reader, column);
    char *out = reader->category;
    int size = 0;
    if (cell.type == GB_DATUM_TEXT)
        return cell.text;
    if (cell.type == GB_DATUM_INTEGER)
        size = sprintf(out, "%" PRId64, cell.integer);
    else if (cell.type == GB_DATUM_UNSIGNED)
        size = sprintf(out, "%" PRIu64, cell.natural);
    else if (cell.type == GB_DATUM_REAL && isfinite(cell.real))
        size = (int)gb_decimal_from_double(cell.real, out);
    else if (cell.type == GB_DATUM_REAL && isinf(cell.real))
        size = sprintf(out, "%g", cell.real);
    else if (cell.type == GB_DATUM_BOOLEAN)
        size = sprintf(out, "%s", cell.boolean ? "True" : "False");
    return (gb_view){size ? out : nothing, (size_t)size};
}

static gb_status read_unusual_number(gb_row_reader *reader, size_t column, double *value,
                                     gb_error *err)
{
    const gb_cell_kind kind =
        gb_datum_read(gb_row_datum(reader, column), reader->file.notation, value);
    if (kind == GB_CELL_MISSING || (kind == GB_CELL_NUMBER && fabs(*value) <= FLT_MAX))
        return GB_OK;
    *value = NAN;
    if (!err)
        return GB_MALFORMED;
    const gb_view cell = text_of(reader, column);
    const bool is_feature = reader->columns != &reader->own_columns && !reader->source.columns &&
                            column != reader->columns->label;
    const char *fault =
        kind == GB_CELL_AMBIGUOUS ? "could have a decimal mark or a thousands separator; pass "
                                    "--decimal point or --decimal comma"
        : kind == GB_CELL_NUMBER  ? "is too large for a 32-bit float"
        : is_feature
            ? "is not a number; correct it, or name the column in --categorical or --ignore"
            : "is not a number";
    return gb_row_fail(reader, column, err, "'%.*s' %s", (int)GB_MIN(cell.size, QUOTED_BYTES),
                       cell.data, fault);
}

gb_status gb_row_number(gb_row_reader *reader, size_t column, double *value, gb_error *err)
{
    if (reader->cells &&
        gb_cell_read_plain(reader->cells[column], reader->file.notation.plain_points, value))
        return GB_OK;
    return read_unusual_number(reader, column, value, err);
}

/* Whether it ends like 12.0 or 1.2E+01, which no id in digits or letters does. */
static bool may_be_respelled(gb_view cell)
{
    size_t size = cell.size;
    while (size > 1 && cell.data[size - 1] == '0')
        size--;
    return (size < cell.size && (cell.data[size - 1] == '.' || cell.data[size - 1] == ',')) ||
           (cell.size > 4 && cell.data[cell.size - 3] == '+');
}

gb_view gb_row_category(gb_row_reader *reader, size_t column)
{
    const gb_view cell = reader->cells ? reader->cells[column] : text_of(reader, column);
    double value = 0;
    if (cell.size <= 4 && !isdigit((unsigned char)cell.data[0]) && gb_cell_is_missing(cell))
        return (gb_view){nothing, 0};
    if (!may_be_respelled(cell) ||
        gb_cell_read(cell, reader->file.notation, &value) != GB_CELL_NUMBER ||
        value != floor(value) || fabs(value) > 0x1p53)
        return cell;
    const int size =
        snprintf(reader->category, sizeof reader->category, "%" PRId64, (int64_t)value);
    return (gb_view){reader->category, (size_t)size};
}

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

/* Ids in Parquet are often integers, and printf would take most of the time. */
static gb_view spell_integer(gb_row_reader *reader, uint64_t magnitude, bool negative)
{
    char *const end = reader->category + sizeof reader->category - GB_INPUT_PADDING;
    char *start = end;
    *end = '\0';
    do
        *--start = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative)
        *--start = '-';
    return (gb_view){start, (size_t)(end - start)};
}

static gb_view text_of(gb_row_reader *reader, gb_datum cell)
{
    char *out = reader->category;
    int size = 0;
    if (cell.type == GB_DATUM_TEXT)
        return cell.text;
    if (cell.type == GB_DATUM_INTEGER)
        return spell_integer(reader,
                             cell.integer < 0 ? -(uint64_t)cell.integer : (uint64_t)cell.integer,
                             cell.integer < 0);
    if (cell.type == GB_DATUM_UNSIGNED)
        return spell_integer(reader, cell.natural, false);
    if (cell.type == GB_DATUM_REAL && isfinite(cell.real))
        size = (int)gb_decimal_from_double(cell.real, out);
    else if (cell.type == GB_DATUM_REAL && isinf(cell.real))
        size = sprintf(out, "%g", cell.real);
    else if (cell.type == GB_DATUM_BOOLEAN)
        size = sprintf(out, "%s", cell.boolean ? "True" : "False");
    return (gb_view){size ? out : nothing, (size_t)size};
}

gb_view gb_row_text(gb_row_reader *reader, size_t column)
{
    if (reader->cells)
        return reader->cells[column];
    const gb_datum *cell = &reader->data[column];
    return cell->type == GB_DATUM_TEXT ? cell->text : text_of(reader, *cell);
}

static gb_status read_unusual_number(gb_row_reader *reader, size_t column, double *value,
                                     gb_error *err)
{
    const gb_cell_kind kind =
        gb_datum_read(gb_row_datum(reader, column), reader->file.notation, value);
    if (kind == GB_CELL_MISSING || (kind == GB_CELL_NUMBER && fabs(*value) <= FLT_MAX))
        return GB_OK;
    const gb_view cell = gb_row_text(reader, column);
    /* As pandas, R and spreadsheets write what they count as 1 and 0. */
    *value = gb_names_alike(cell, "true") ? 1 : gb_names_alike(cell, "false") ? 0 : NAN;
    const gb_column *item = &reader->columns->items[column];
    if ((!isnan(*value) && (err || item->role == GB_COLUMN_NUMERIC)) ||
        (item->has_times && gb_text_read_time(cell, value)))
        return GB_OK;
    *value = NAN;
    if (!err)
        return GB_MALFORMED;
    if (gb_row_datum(reader, column).type == GB_DATUM_LIST)
        return gb_row_fail(reader, column, err, "a list is not a number");
    const bool is_feature = reader->columns != &reader->own_columns &&
                            gb_row_reader_trains(reader) && item->role & GB_COLUMN_BOTH;
    const char *fault = kind == GB_CELL_AMBIGUOUS
                            ? "could have a decimal mark or a thousands separator; pass "
                              "--decimal point or --decimal comma"
                        : kind == GB_CELL_NUMBER ? "is too large for a 32-bit float"
                        : item->has_times        ? "is not a date or time like 2024-01-31 10:30:00"
                        : is_feature ? "is not a number; if it means none, pass it to --missing, "
                                       "or else name the column in --categorical or --ignore"
                                     : "is not a number";
    return gb_row_fail(reader, column, err, "'%.*s' %s", (int)GB_MIN(cell.size, QUOTED_BYTES),
                       cell.data, fault);
}

gb_status gb_row_number(gb_row_reader *reader, size_t column, double *value, gb_error *err)
{
    if (reader->cells)
        return gb_cell_read_plain(reader->cells[column], reader->file.notation.plain_points, value)
                   ? GB_OK
                   : read_unusual_number(reader, column, value, err);
    const gb_datum *cell = &reader->data[column];
    if (cell->type == GB_DATUM_REAL && !(fabs(cell->real) > FLT_MAX))
        *value = cell->real;
    else if (cell->type == GB_DATUM_INTEGER)
        *value = (double)cell->integer;
    else if (cell->type == GB_DATUM_MISSING)
        *value = NAN;
    else
        return read_unusual_number(reader, column, value, err);
    return GB_OK;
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

static inline gb_view category_of(gb_row_reader *reader, gb_view cell)
{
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

gb_view gb_row_category(gb_row_reader *reader, size_t column)
{
    return category_of(reader, gb_row_text(reader, column));
}

gb_view gb_row_category_of(gb_row_reader *reader, gb_datum cell)
{
    return category_of(reader, text_of(reader, cell));
}

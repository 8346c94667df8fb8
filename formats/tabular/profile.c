#include "formats/tabular/profile.h"

#include <math.h>
#include <xxhash.h>

void gb_profile_add(gb_profile *column, gb_datum cell, gb_notation notation)
{
    double value = 0;
    const gb_cell_kind kind = gb_datum_read(cell, notation, &value);
    if (kind == GB_CELL_MISSING)
        return;
    const bool number = kind != GB_CELL_TEXT && column->type != GB_DATUM_TEXT;
    column->filled++;
    column->numbers += number;
    column->fractions += number && value != floor(value);
    if (column->distinct > 2 || cell.type == GB_DATUM_LIST)
        return;
    const uint64_t hash = kind == GB_CELL_TEXT && cell.type == GB_DATUM_TEXT
                              ? XXH3_64bits(cell.text.data, cell.text.size)
                              : XXH3_64bits(&value, sizeof value);
    if (hash != column->seen[0] && hash != column->seen[1] && column->distinct++ < 2)
        column->seen[column->distinct - 1] = hash;
}

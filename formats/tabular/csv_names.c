#include "formats/tabular/csv_names.h"

#include <ctype.h>
#include <stdlib.h>

static int compare_names(const void *a, const void *b)
{
    const gb_profile *x = *(gb_profile *const *)a, *y = *(gb_profile *const *)b;
    const int order = strcmp(x->name, y->name);
    return order ? order : (x > y) - (x < y);
}

/* The second "a" becomes "a.1", as in pandas. */
static void tell_names_apart(gb_row_file *file)
{
    GB_AUTO(gb_free) gb_profile **sorted = gb_alloc(file->width, sizeof *sorted);
    for (size_t i = 0; i < file->width; i++)
        sorted[i] = &file->columns[i];
    qsort((void *)sorted, file->width, sizeof *sorted, compare_names);
    for (size_t i = 1, first = 0; i < file->width; i++) {
        if (strcmp(sorted[i]->name, sorted[first]->name) != 0) {
            first = i;
            continue;
        }
        free((char *)sorted[i]->name);
        sorted[i]->name = gb_format("%s.%zu", sorted[first]->name, i - first);
    }
}

void gb_csv_names_take(gb_csv_names *names, gb_row_file *file, const gb_view *header, size_t count)
{
    memset(names->sizes, 0, sizeof names->sizes);
    for (size_t i = 0; i < file->width; i++) {
        const size_t place = i - names->unnamed;
        gb_view cell = header && place < count ? header[place] : (gb_view){0};
        if (cell.size > 0)
            names->sizes[(unsigned char)cell.data[0] | 0x20] |= UINT64_C(1) << cell.size % 64;
        if (i == 0 && cell.size > 2 && gb_view_starts(cell, "# "))
            cell = (gb_view){cell.data + 2, cell.size - 2};
        gb_profile *column = &file->columns[i];
        free((char *)column->name);
        column->named = cell.size > 0;
        column->name = column->named ? gb_format("%.*s", (int)cell.size, cell.data)
                       : header      ? gb_format("column %zu", i + 1)
                                     : gb_format("%zu", i + 1);
    }
    tell_names_apart(file);
}

bool gb_csv_names_match(const gb_csv_names *names, const gb_row_file *file, const gb_record *record)
{
    const size_t width = file->width - names->unnamed;
    const gb_profile *columns = file->columns + names->unnamed;
    if (record->count < width || (names->unnamed && record->count > width))
        return false;
    for (size_t i = 0; i < width; i++) {
        const gb_view cell = record->cells[i];
        if (columns[i].named ? gb_view_equals(cell, columns[i].name) : cell.size == 0)
            continue;
        size_t place = 0;
        while (place < width && !gb_names_alike(cell, columns[place].name))
            place++;
        /* Any two words may be an edge. */
        if (place == width || isdigit((unsigned char)cell.data[0]) ||
            (file->is_list && width < 3 && place != i))
            return false;
        for (size_t earlier = 0; place != i && earlier < i; earlier++) {
            if (gb_names_alike(record->cells[earlier], columns[place].name))
                return false; /* a row of categories that are spelled like names */
        }
    }
    return true;
}

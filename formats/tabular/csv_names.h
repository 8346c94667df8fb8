/* The names of the columns of delimited text. */
#pragma once

#include "formats/tabular/record.h"
#include "formats/tabular/row_format.h"

/* Knows the header when it comes again, as it does where files were joined. */
typedef struct {
    size_t unnamed;      /* 1 if the header has no cell for the first column */
    uint64_t sizes[256]; /* by first letter, a bit for each length that a name has */
} gb_csv_names;

/* Names the file's columns after the header's cells, or by number if `header` is NULL. */
void gb_csv_names_take(gb_csv_names *names, gb_row_file *file, const gb_view *header, size_t count);

/* Whether the record holds the names of the header, in any order. */
bool gb_csv_names_match(const gb_csv_names *names, const gb_row_file *file,
                        const gb_record *record);

/* The same, but it turns away nearly all rows at once. */
static inline bool gb_csv_names_repeat(const gb_csv_names *names, const gb_row_file *file,
                                       const gb_record *record)
{
    const gb_view probe = record->cells[GB_MIN(file->width, record->count) / 2];
    return names->sizes[(unsigned char)probe.data[0] | 0x20] >> probe.size % 64 & 1 &&
           gb_csv_names_match(names, file, record);
}

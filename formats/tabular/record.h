/* Splits delimited text into records of cells. */
#pragma once

#include "formats/text/input.h"

#include <string.h>

typedef enum {
    GB_RECORD_WHOLE,
    GB_RECORD_PARTIAL, /* it needs more text */
    GB_RECORD_OPEN_QUOTE,
    GB_RECORD_NUL,
    GB_RECORD_TOO_LONG,
} gb_record_outcome;

/* All zeros is ready for use. After a fault, `count` is the index of the cell that has it. */
typedef struct {
    gb_view *cells; /* without quotes and padding; they point into the text, or into `unescaped` */
    size_t count;
    size_t bytes, lines; /* that it takes up in the text */
    bool ascii;
    size_t capacity;
    char *unescaped;
    size_t unescaped_capacity;
    char *escapes; /* for each cell, the character that escapes its quotes, or 0 */
} gb_record;

void gb_record_clear(gb_record *record);

/* Reads the record at the start of `text`, which is padded like any view and stays as it is. `last`
 * says that no more text follows. The separator " " stands for any run of spaces and tabs. */
gb_record_outcome gb_record_split(gb_record *record, gb_view text, bool last,
                                  const char *separator);

/* Takes the first line as a record of no cells, whatever quotes it has. */
gb_record_outcome gb_record_skip_line(gb_record *record, gb_view text, bool last);

/* The sentence for an outcome that is a fault. */
const char *gb_record_fault(gb_record_outcome outcome);
/* The sentence and the place of a cell that is not UTF-8, or NULL. */
const char *gb_record_check_encoding(const gb_record *record, size_t *cell);

size_t gb_record_filled(const gb_record *record);

static inline bool gb_view_starts(gb_view view, const char *prefix)
{
    return view.size >= strlen(prefix) && memcmp(view.data, prefix, strlen(prefix)) == 0;
}

static inline bool gb_view_equals(gb_view view, const char *text)
{
    return view.size == strlen(text) && memcmp(view.data, text, view.size) == 0;
}

static inline bool gb_views_equal(gb_view a, gb_view b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline gb_view gb_view_without_mark(gb_view text)
{
    const size_t size = gb_view_starts(text, GB_BYTE_ORDER_MARK) ? GB_BYTE_ORDER_MARK_BYTES : 0;
    return (gb_view){text.data + size, text.size - size};
}

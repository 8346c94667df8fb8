/* Splits delimited text into records of cells. */
#pragma once

#include "learn/input.h"

#include <string.h>

typedef enum {
    GB_RECORD_WHOLE,
    GB_RECORD_PARTIAL, /* it needs more text */
    GB_RECORD_OPEN_QUOTE,
    GB_RECORD_NUL,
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
} gb_record;

void gb_record_clear(gb_record *record);

/* Reads the record at the start of `text`, which is padded like any view and stays as it is. `last`
 * says that no more text follows. The separator ' ' stands for any run of spaces and tabs. */
gb_record_outcome gb_record_split(gb_record *record, gb_view text, bool last, char separator);

size_t gb_record_filled(const gb_record *record);

static inline bool gb_view_starts(gb_view view, const char *prefix)
{
    return view.size >= strlen(prefix) && memcmp(view.data, prefix, strlen(prefix)) == 0;
}

static inline bool gb_view_equals(gb_view view, const char *text)
{
    return view.size == strlen(text) && memcmp(view.data, text, view.size) == 0;
}

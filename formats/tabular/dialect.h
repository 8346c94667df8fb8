/* How delimited text is cut into records, and which of its lines are no records. */
#pragma once

#include "formats/tabular/read_options.h"
#include "formats/tabular/record.h"

typedef struct {
    char separator[GB_LONGEST_SEPARATOR + 1];
    bool is_list;      /* its rows may differ in length, and it has more kinds of comment */
    bool marked_names; /* a list's line may start with # or % and be no comment, as hashtags do */
} gb_dialect;

/* Like gb_record_split. A list's comment has no cells, and its rows don't end in empty ones. */
gb_record_outcome gb_dialect_split(const gb_dialect *dialect, gb_record *record, gb_view text,
                                   bool last);

static inline bool gb_is_comment_mark(char c)
{
    return c == '#' || c == '%';
}

/* The separator that a line such as sep=; announces, or 0. */
char gb_announced_separator(gb_view text);

/* Whether the record that `text` starts with is a sep= line, or the fence around a table that was
 * copied from Markdown. */
bool gb_is_trimming(const gb_record *record, gb_view text);

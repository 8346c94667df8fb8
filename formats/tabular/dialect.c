#include "formats/tabular/dialect.h"

#include <strings.h>

static bool starts_comment(const gb_dialect *dialect, gb_view text)
{
    const char *at = gb_view_without_mark(text).data;
    while (*at == ' ' || *at == '\t')
        at++;
    return gb_is_comment_mark(at[0]) &&
           (!dialect->marked_names || (unsigned char)at[1] <= ' ' || gb_is_comment_mark(at[1]));
}

gb_record_outcome gb_dialect_split(const gb_dialect *dialect, gb_record *record, gb_view text,
                                   bool last)
{
    if (!dialect->is_list)
        return gb_record_split(record, text, last, dialect->separator);
    if (starts_comment(dialect, text))
        return gb_record_skip_line(record, text, last);
    const gb_record_outcome outcome = gb_record_split(record, text, last, dialect->separator);
    if (outcome != GB_RECORD_WHOLE)
        return outcome;
    for (size_t i = 2; i < record->count; i++) {
        if (record->cells[i].data[0] == '#' && (unsigned char)record->cells[i].data[1] <= ' ')
            record->count = i; /* a comment after the row */
    }
    while (record->count > 0 && record->cells[record->count - 1].size == 0)
        record->count--;
    return outcome;
}

char gb_announced_separator(gb_view text)
{
    text = gb_view_without_mark(text);
    const size_t quotes = text.data[0] == '"';
    const char *at = text.data + quotes;
    if (strncasecmp(at, "sep=", 4) != 0 || !at[4] || !strchr(",;\t|: ", at[4]))
        return 0;
    return at[5 + quotes] == '\n' || at[5 + quotes] == '\r' ? at[4] : 0;
}

bool gb_is_trimming(const gb_record *record, gb_view text)
{
    return record->count <= 2 &&
           (gb_announced_separator(text) ||
            (record->count == 1 && gb_view_starts(gb_view_without_mark(text), "```")));
}

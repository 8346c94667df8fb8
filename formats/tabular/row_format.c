#include "formats/tabular/row_format.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void gb_row_file_forget_columns(gb_row_file *file)
{
    while (file->width > 0)
        free((char *)file->columns[--file->width].name);
    gb_free(&file->columns);
}

gb_status gb_row_file_fail(gb_row_file *file, size_t place, gb_error *err, const char *format, ...)
{
    char sentence[sizeof err->text], column[100] = "";
    va_list args;
    va_start(args, format);
    vsnprintf(sentence, sizeof sentence, format, args);
    va_end(args);
    if (place < file->width && file->columns[place].named)
        snprintf(column, sizeof column, ", column %zu (%.60s)", place + 1,
                 file->columns[place].name);
    else if (place != GB_NO_COLUMN)
        snprintf(column, sizeof column, ", column %zu", place + 1);
    file->bad_row = true;
    return gb_fail(err, GB_MALFORMED, "%s, %s %" PRIu64 "%s: %s%s", gb_input_name(file->input),
                   file->counts_rows ? "row" : "line", file->part.lines_before + file->line, column,
                   sentence, file->rows == 0 && file->header_advice ? file->header_advice : "");
}

void gb_row_file_note(const gb_row_file *file, uint64_t line, const char *sentence)
{
    gb_error text; /* which makes it printable */
    gb_error_set(&text, GB_OK, "%s, %s %" PRIu64 ": %s", gb_input_name(file->input),
                 file->counts_rows ? "row" : "line", file->part.lines_before + line, sentence);
    if (file->note)
        file->note(file->context, text.text);
}

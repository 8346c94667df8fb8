/* What a row reader tells of rows that are bad or doubtful. */
#include "formats/tabular/row_reader.h"
#include "formats/tabular/row_state.h"

#include "common/base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { SHOWN_BAD_ROWS = 5 };

const char *gb_row_reader_header_advice(const gb_row_reader *reader)
{
    return reader->file.header_advice ? reader->file.header_advice : "";
}

/* A list's row may have more cells than the reader has columns. */
static size_t place_of(const gb_row_reader *reader, size_t column)
{
    return column < reader->columns->count ? reader->places[column] : column;
}

gb_status gb_row_fail(gb_row_reader *reader, size_t column, gb_error *err, const char *format, ...)
{
    char sentence[sizeof err->text];
    va_list args;
    va_start(args, format);
    vsnprintf(sentence, sizeof sentence, format, args);
    va_end(args);
    const size_t place = place_of(reader, column);
    return gb_row_file_fail(&reader->file, place, err, "%s", sentence);
}

gb_status gb_row_fail_at(gb_row_reader *reader, uint64_t line, size_t column, gb_error *err,
                         const char *format, ...)
{
    char sentence[sizeof err->text];
    va_list args;
    va_start(args, format);
    vsnprintf(sentence, sizeof sentence, format, args);
    va_end(args);
    gb_row_file then = reader->file;
    then.line = line;
    then.header_advice = NULL;
    reader->file.bad_row = false;
    return gb_row_file_fail(&then, place_of(reader, column), err, "%s", sentence);
}

void gb_row_note(const gb_row_reader *reader, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    gb_text_make_printable(text);
    if (reader->source.note)
        reader->source.note(reader->source.context, text);
}

gb_status gb_row_skip(gb_row_reader *reader, gb_error *err)
{
    const uint64_t most = reader->source.options.max_bad_rows;
    if (!reader->file.bad_row || most == 0)
        return err->code;
    if (reader->skipped == most)
        return gb_explain(err, "more bad rows than --max-bad-rows %" PRIu64, most);
    reader->file.bad_row = false;
    if (reader->source.skipped)
        ++*reader->source.skipped;
    if (++reader->skipped <= SHOWN_BAD_ROWS)
        gb_row_note(reader, "skipped %s", err->text);
    return GB_OK;
}

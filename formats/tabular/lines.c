#include "formats/tabular/lines.h"

#include "formats/tabular/record.h"

#include <inttypes.h>

enum { LONGEST_LINE_BYTES = 256 << 20 };

static gb_status fail(const gb_lines *lines, const char *sentence, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "%s, line %" PRIu64 ": %s", gb_input_name(lines->input),
                   lines->number + 1, sentence);
}

gb_status gb_lines_refill(gb_lines *lines, size_t least, gb_error *err)
{
    gb_view *text = &lines->text;
    gb_input_skip(lines->input, text->size);
    for (size_t whole = 0, seen = 0; whole == 0; seen = text->size, least = 2 * seen) {
        if (least / 2 > LONGEST_LINE_BYTES)
            return fail(lines, "the line is longer than 256 MiB", err);
        GB_TRY(gb_input_sample(lines->input, seen, least, text, err));
        if ((lines->is_last = text->size < least && gb_input_has_ended(lines->input)))
            break;
        whole = text->size - (text->data[text->size - 1] == '\r'); /* LF may follow */
        while (whole > 0 && text->data[whole - 1] != '\n' && text->data[whole - 1] != '\r')
            whole--;
        text->size = whole ? whole : text->size;
    }
    lines->at = text->data;
    return GB_OK;
}

gb_status gb_lines_next(gb_lines *lines, gb_view *line, gb_error *err)
{
    do {
        if (!lines->stays && (!lines->at || lines->at == lines->text.data + lines->text.size))
            GB_TRY(gb_lines_refill(lines, 1, err));
        const char *end = lines->text.data + lines->text.size;
        *line = (gb_view){lines->at, 0};
        if (lines->at == end)
            return GB_OK;
        line->size = strcspn(line->data, "\r\n");
        char *after = line->data + line->size;
        if (after < end && *after == '\0')
            return fail(lines, "a NUL byte, so this is a binary file, not text", err);
        lines->at = after + (after < end) + (after[0] == '\r' && after[1] == '\n');
        lines->number++;
        *line = gb_view_without_mark(*line);
    } while (strspn(line->data, " \t") >= line->size);
    return GB_OK;
}

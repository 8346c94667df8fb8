#include "cli/rows.h"

#include "cli/messages.h"
#include "common/base/decimal.h"
#include "common/base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

void cli_print_note(void *unused, const char *text)
{
    (void)unused;
    if (cli_messages_are_json()) {
        cli_message_send(cli_message_new("note", text));
        return;
    }
    GB_AUTO(gb_free) char *copy = gb_strdup(text);
    gb_text_make_printable(copy);
    fprintf(stderr, "%s\n", copy);
}

void cli_print_cell(const char *text, size_t size)
{
    for (const char *end = text + size; text < end; text++)
        putchar_unlocked((unsigned char)*text < ' ' || *text == '\x7F' ? ' ' : *text);
}

void cli_print_line(const char *label, gb_array values)
{
    if (label)
        cli_print_cell(label, strlen(label));
    for (size_t i = 0; i < values.count; i++) {
        const double value = gb_array_at(values, i).real;
        char text[GB_DECIMAL_BYTES];
        if (!isfinite(value))
            snprintf(text, sizeof text, "%g", value);
        else if (values.dtype == GB_FLOAT32)
            gb_decimal_from_float((float)value, text);
        else
            gb_decimal_from_double(value, text);
        if (label || i)
            putchar_unlocked('\t');
        fputs_unlocked(text, stdout);
    }
    putchar_unlocked('\n');
}

/* Splits the input of a format that has a row on each line. Lines end in LF, CRLF or CR. */
#pragma once

#include "formats/text/input.h"

#include <stdint.h>

/* Start with the input, and else zeros. A copy with `stays` set reads just the lines in memory. */
typedef struct {
    gb_input *input;
    gb_view text; /* whole lines, or the input's last; empty at the end */
    char *at;     /* in `text` */
    uint64_t number;
    bool is_last; /* nothing follows `text` */
    bool stays;
} gb_lines;

/* Replaces `text` with the lines that follow it, of about `least` bytes or more. */
gb_status gb_lines_refill(gb_lines *lines, size_t least, gb_error *err);

/* The next line that is not blank, without its end or a byte-order mark. It is empty after the
 * last, and lasts until the next call. */
gb_status gb_lines_next(gb_lines *lines, gb_view *line, gb_error *err);

/* Splits text into tokens and lines. Unicode's white space, control characters below U+0020 and
 * byte-order marks separate tokens. LF, CRLF and a lone CR each end a line, and so does the end of
 * the input. */
#pragma once

#include "formats/text/input.h"

#include <stdint.h>

enum { GB_TOKEN_BATCH = 512 };

typedef struct {
    gb_view tokens[GB_TOKEN_BATCH]; /* padded like any view; an empty one is the end of a line */
    size_t count;
    uint64_t first_line; /* of tokens[0], counting from 1 */
} gb_token_batch;

/* Start with `{.input = input}`. */
typedef struct {
    gb_input *input;
    uint64_t lines; /* that have ended */
    gb_view text;
    size_t token_start, scanned; /* in `text` */
    char last_separator;
} gb_tokenizer;

/* The next tokens, which last until the next call; none at the end. Refuses binary data, but
 * leaves checking for UTF-8 to the caller, who can do it once for each distinct token. */
gb_status gb_tokenizer_next(gb_tokenizer *tokenizer, gb_token_batch *batch, gb_error *err);

/* Makes one token of `text`, with '_' for each space of any script. Returns its new size. */
size_t gb_token_join(char *text, size_t size);

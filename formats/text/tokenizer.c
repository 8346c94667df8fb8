#include "formats/text/tokenizer.h"

#include "common/base/memory.h"

#include <inttypes.h>
#include <string.h>

enum { BLOCK_BYTES = 64 };

/* Bit i says whether block[i] is a space or below. Eight bytes at a time, on any CPU. */
static uint64_t separators_in(const char *block)
{
    const uint64_t each = 0x0101010101010101;
    uint64_t mask = 0;
    for (size_t i = 0; i < BLOCK_BYTES; i += 8) {
        uint64_t bytes;
        memcpy(&bytes, block + i, sizeof bytes);
        const uint64_t above_space = ((bytes & each * 0x7F) + each * (0x7F - ' ')) | bytes;
        mask |= ((~above_space >> 7 & each) * 0x0102040810204080 >> 56) << i;
    }
    return mask;
}

/* Takes tokens from the text at hand until it or the batch runs out, or a NUL comes. */
static bool scan(gb_tokenizer *tokenizer, gb_token_batch *batch)
{
    gb_tokenizer at = *tokenizer; /* a copy stays in registers */
    gb_view *token = batch->tokens;
    const gb_view *const full = batch->tokens + GB_TOKEN_BATCH - (BLOCK_BYTES + 1);
    bool is_text = true;
    while (at.scanned < at.text.size && token <= full && is_text) {
        const size_t size = GB_MIN(at.text.size - at.scanned, BLOCK_BYTES);
        uint64_t mask = separators_in(at.text.data + at.scanned) & UINT64_MAX >> (64 - size);
        for (; mask && is_text; mask &= mask - 1) {
            const size_t end = at.scanned + (size_t)__builtin_ctzll(mask);
            const char separator = at.text.data[end];
            const bool has_token = end > at.token_start;
            *token = (gb_view){at.text.data + at.token_start, end - at.token_start};
            token += has_token;
            if (separator != ' ') {
                is_text = separator != '\0';
                if (separator == '\r' ||
                    (separator == '\n' && (has_token || at.last_separator != '\r'))) {
                    *token++ = (gb_view){at.text.data + end, 0};
                    at.lines++;
                }
            }
            at.last_separator = separator;
            at.token_start = end + 1;
        }
        at.scanned += size;
    }
    batch->count = (size_t)(token - batch->tokens);
    *tokenizer = at;
    return is_text;
}

/* The size of the Unicode space or byte-order mark at `text`, or 0. */
static size_t wide_separator_size(const char *text)
{
    const unsigned char *byte = (const unsigned char *)text;
    if (byte[0] == 0xC2)
        return byte[1] == 0x85 || byte[1] == 0xA0 ? 2 : 0;
    if ((byte[1] & 0xC0) != 0x80 || (byte[2] & 0xC0) != 0x80)
        return 0;
    const unsigned point = (byte[0] & 0x0FU) << 12 | (byte[1] & 0x3FU) << 6 | (byte[2] & 0x3FU);
    const bool separates = point == 0x1680 || (point >= 0x2000 && point <= 0x200A) ||
                           point == 0x2028 || point == 0x2029 || point == 0x202F ||
                           point == 0x205F || point == 0x3000 || point == 0xFEFF;
    return separates ? 3 : 0;
}

/* Turns them into spaces, so that `scan` can go by single bytes. */
static void blank_wide_separators(char *text, const char *end)
{
    for (const char *lead = "\xC2\xE1\xE2\xE3\xEF"; *lead; lead++) {
        for (char *at = text; (at = memchr(at, *lead, (size_t)(end - at))); at++) {
            const size_t size = wide_separator_size(at);
            if (size)
                memset(at, ' ', size);
        }
    }
}

size_t gb_token_join(char *text, size_t size)
{
    size_t kept = 0;
    for (size_t i = 0; i < size;) {
        const unsigned char lead = (unsigned char)text[i];
        const bool may_be_wide =
            lead == 0xC2 ? size - i >= 2 : lead >= 0xE1 && lead <= 0xE3 && size - i >= 3;
        const size_t space = may_be_wide ? wide_separator_size(text + i) : lead <= ' ';
        text[kept++] = (char)(space ? '_' : text[i]);
        i += GB_MAX(space, 1);
    }
    return kept;
}

/* Keeps the unfinished token, and reads on. */
static gb_status refill(gb_tokenizer *tokenizer, bool *more, gb_error *err)
{
    const size_t kept = tokenizer->text.size - tokenizer->token_start;
    gb_input_skip(tokenizer->input, tokenizer->token_start);
    tokenizer->token_start = 0;
    gb_view *text = &tokenizer->text;
    GB_TRY(gb_input_peek(tokenizer->input, kept + 1, text, err));
    *more = text->size > kept;
    tokenizer->scanned = *more ? kept - GB_MIN(kept, 2) : kept; /* a wide one may begin there */
    blank_wide_separators(text->data + tokenizer->scanned, text->data + text->size);
    return GB_OK;
}

static void end_last_line(gb_tokenizer *tokenizer, gb_token_batch *batch)
{
    const gb_view rest = tokenizer->text;
    const char last = tokenizer->last_separator;
    if (rest.size > 0)
        batch->tokens[batch->count++] = rest;
    if (rest.size > 0 || (last != '\n' && last != '\r')) {
        batch->tokens[batch->count++] = (gb_view){rest.data, 0};
        tokenizer->lines++;
    }
    tokenizer->token_start = rest.size;
    tokenizer->last_separator = '\n';
}

gb_status gb_tokenizer_next(gb_tokenizer *tokenizer, gb_token_batch *batch, gb_error *err)
{
    batch->count = 0;
    batch->first_line = tokenizer->lines + 1;
    for (bool more = true; more && batch->count == 0;) {
        if (tokenizer->scanned == tokenizer->text.size)
            GB_TRY(refill(tokenizer, &more, err));
        if (!more)
            end_last_line(tokenizer, batch);
        else if (!scan(tokenizer, batch))
            return gb_fail(err, GB_MALFORMED,
                           "%s, line %" PRIu64 ": a NUL byte, so this is a binary file, not text; "
                           "if it is UTF-16, pass --encoding utf-16le",
                           gb_input_name(tokenizer->input), tokenizer->lines + 1);
    }
    return GB_OK;
}

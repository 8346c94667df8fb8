/* One spelling for text that looks the same. */
#pragma once

#include "formats/text/input.h"

/* Holds the last result that differed from its text. Start with zeros. */
typedef struct {
    char *data;
    size_t capacity;
} gb_unicode_buffer;

void gb_unicode_buffer_release(gb_unicode_buffer *buffer);

static inline bool gb_view_is_ascii(gb_view text)
{
    char all = 0;
    for (size_t i = 0; i < text.size; i++)
        all |= text.data[i];
    return !(all & 0x80);
}

/* The text in NFC, with a plain space for every other kind, and without zero-width spaces, soft
 * hyphens, marks of direction, or spaces at its ends. ASCII, and what is not UTF-8, come back as
 * they are. Any other result is padded like a view, and lasts until the buffer's next use. `text`
 * must not lie in the buffer. */
gb_view gb_unicode_normalize(gb_view text, gb_unicode_buffer *buffer);

/* The same with letter case folded, for ASCII too: "Straße" and "STRASSE" become "strasse". */
gb_view gb_unicode_fold(gb_view text, gb_unicode_buffer *buffer);

/* Whether two words are the same once they are normalized. */
bool gb_unicode_same(const char *one, const char *other);

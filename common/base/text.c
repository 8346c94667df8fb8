#include "common/base/text.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

/* The length of the well-formed character at `text`, or 0. */
static size_t character_size(const char *text, size_t left)
{
    const unsigned char *byte = (const unsigned char *)text;
    if (byte[0] < 0x80)
        return 1;
    const size_t size = byte[0] >= 0xF0 ? 4 : byte[0] >= 0xE0 ? 3 : 2;
    if (byte[0] < 0xC2 || byte[0] > 0xF4 || size > left)
        return 0;
    uint32_t point = byte[0] & (0x7FU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((byte[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (byte[i] & 0x3FU);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point < least[size] || point > 0x10FFFF || surrogate ? 0 : size;
}

/* Like character_size, but 0 for the C0 and C1 controls too. */
static size_t printable_size(const char *text, size_t left)
{
    const unsigned char *byte = (const unsigned char *)text;
    const size_t size = character_size(text, left);
    const bool control =
        byte[0] < 0x20 || byte[0] == 0x7F || (size == 2 && byte[0] == 0xC2 && byte[1] < 0xA0);
    return control ? 0 : size;
}

bool gb_text_is_utf8(const char *text, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        step = character_size(text + at, size - at);
        if (step == 0)
            return false;
    }
    return true;
}

void gb_text_make_printable(char *text)
{
    const size_t size = strlen(text);
    for (size_t at = 0; at < size;) {
        const size_t step = printable_size(text + at, size - at);
        if (step == 0)
            text[at] = '?';
        else
            at += step;
    }
}

bool gb_text_is_printable(const char *text)
{
    const size_t size = strlen(text);
    size_t at = 0;
    for (size_t step; at < size && (step = printable_size(text + at, size - at));)
        at += step;
    return at == size;
}

static bool within_edits(const char *a, const char *b, int edits)
{
    while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b))
        a++, b++;
    if (!*a && !*b)
        return true;
    return edits > 0 && ((*a && within_edits(a + 1, b, edits - 1)) ||
                         (*b && within_edits(a, b + 1, edits - 1)) ||
                         (*a && *b && within_edits(a + 1, b + 1, edits - 1)));
}

int gb_text_typos(const char *word, const char *typed)
{
    /* Two at most, and one for every two bytes. */
    int edits = (int)strnlen(typed, 4) / 2;
    if (!within_edits(word, typed, edits))
        return -1;
    while (edits > 0 && within_edits(word, typed, edits - 1))
        edits--;
    return edits;
}

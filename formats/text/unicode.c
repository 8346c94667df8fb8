#include "formats/text/unicode.h"

#include "common/base/memory.h"

#include <string.h>
#include <utf8proc.h>

void gb_unicode_buffer_release(gb_unicode_buffer *buffer)
{
    gb_free(&buffer->data);
    buffer->capacity = 0;
}

static void reserve(gb_unicode_buffer *buffer, size_t size)
{
    if (size + GB_INPUT_PADDING <= buffer->capacity)
        return;
    buffer->capacity = 2 * (size + GB_INPUT_PADDING);
    buffer->data = gb_resize(buffer->data, buffer->capacity, 1);
}

static gb_view padded(char *data, size_t size)
{
    memset(data + size, 0, GB_INPUT_PADDING);
    return (gb_view){data, size};
}

/* Not the joiners, which change how Persian and emoji look. */
static bool is_invisible(utf8proc_int32_t c)
{
    return c == 0xAD || c == 0x200B || c == 0x200E || c == 0x200F || (c >= 0x202A && c <= 0x202E) ||
           c == 0x2060 || c == 0xFEFF;
}

/* Whether NFC is sure to leave the text alone, as it does most. It is far cheaper than composing.
 */
static bool is_settled(gb_view text)
{
    for (size_t at = 0; at < text.size;) {
        utf8proc_int32_t c = (unsigned char)text.data[at];
        const utf8proc_ssize_t size =
            c < 0x80 ? 1
                     : utf8proc_iterate((const utf8proc_uint8_t *)text.data + at,
                                        (utf8proc_ssize_t)(text.size - at), &c);
        const bool settled = (c >= 0 && c < 0x300 && c != 0xA0 && c != 0xAD) || /* Latin */
                             (c >= 0x400 && c < 0x483) ||                       /* Cyrillic */
                             (c >= 0x4E00 && c < 0xA000) ||                     /* Han */
                             (c >= 0xAC00 && c < 0xD7A4);                       /* Hangul */
        if (!settled)
            return false;
        at += (size_t)size;
    }
    return true;
}

static gb_view recompose(gb_view text, utf8proc_option_t options, gb_unicode_buffer *buffer)
{
    options |= UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    utf8proc_int32_t *points = NULL;
    utf8proc_ssize_t count = (utf8proc_ssize_t)text.size, room = 0;
    while (count > room) {
        room = count;
        reserve(buffer, (size_t)room * sizeof *points);
        points = (utf8proc_int32_t *)(void *)buffer->data;
        count = utf8proc_decompose((const utf8proc_uint8_t *)text.data, (utf8proc_ssize_t)text.size,
                                   points, room, options);
    }
    if (count < 0 || !points)
        return text;
    utf8proc_ssize_t kept = 0;
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        const bool space = utf8proc_category(points[i]) == UTF8PROC_CATEGORY_ZS;
        if (!is_invisible(points[i]) && !(space && kept == 0))
            points[kept++] = space ? ' ' : points[i];
    }
    while (kept > 0 && points[kept - 1] == ' ')
        kept--;
    const utf8proc_ssize_t size = utf8proc_reencode(points, kept, options);
    return size < 0 ? text : padded(buffer->data, (size_t)size);
}

gb_view gb_unicode_normalize(gb_view text, gb_unicode_buffer *buffer)
{
    if (gb_view_is_ascii(text) ||
        (text.data[0] != ' ' && text.data[text.size - 1] != ' ' && is_settled(text)))
        return text;
    return recompose(text, 0, buffer);
}

gb_view gb_unicode_fold(gb_view text, gb_unicode_buffer *buffer)
{
    if (!gb_view_is_ascii(text))
        return recompose(text, UTF8PROC_CASEFOLD, buffer);
    size_t first = 0;
    while (first < text.size && (unsigned char)(text.data[first] - 'A') >= 26)
        first++;
    if (first == text.size)
        return text;
    reserve(buffer, text.size);
    for (size_t i = 0; i < text.size; i++)
        buffer->data[i] = (char)(text.data[i] | ((unsigned char)(text.data[i] - 'A') < 26) << 5);
    return padded(buffer->data, text.size);
}

bool gb_unicode_same(const char *one, const char *other)
{
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer first = {0};
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer second = {0};
    const gb_view a = gb_unicode_normalize((gb_view){(char *)one, strlen(one)}, &first);
    const gb_view b = gb_unicode_normalize((gb_view){(char *)other, strlen(other)}, &second);
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

#include "formats/arrow/texts.h"

#include "common/base/text.h"
#include "formats/tabular/typed_columns.h"

#include <stdlib.h>
#include <string.h>

_Static_assert((int)GB_ARROW_PADDING >= GB_INPUT_PADDING, "cells point into Parquet's pages");

struct gb_arrow_word {
    gb_view text;
    uint64_t memo;
};

void gb_arrow_text_cursor_clear(gb_arrow_text_cursor *cursor)
{
    free(cursor->dictionary);
    *cursor = (gb_arrow_text_cursor){0};
}

static inline void set_text(gb_datum *cell, gb_arrow_text text)
{
    static const char nothing[GB_INPUT_PADDING];
    gb_datum_set_text(cell, text.size ? text.data : nothing, text.size);
}

/* A word at a time, which the padding allows. */
static bool is_ascii(gb_arrow_text text)
{
    uint64_t all = 0;
    for (size_t at = 0; at < text.size; at += 8) {
        uint64_t word;
        memcpy(&word, text.data + at, sizeof word);
        all |= word << 8 * (8 - GB_MIN(text.size - at, 8));
    }
    return !(all & 0x8080808080808080);
}

/* Parquet's library doesn't check this. */
static bool are_utf8(const gb_arrow_text *texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (texts[i].size != GB_ARROW_NULL && !is_ascii(texts[i]) &&
            !gb_text_is_utf8(texts[i].data, texts[i].size))
            return false;
    }
    return true;
}

gb_status gb_arrow_text_cursor_fill(gb_arrow_text_cursor *cursor, gb_arrow_texts texts,
                                    gb_error *err)
{
    if (!are_utf8(texts.values, texts.indices ? texts.new_values : texts.count))
        return gb_fail(err, GB_MALFORMED, "a string is not UTF-8, so the file is damaged");
    cursor->left = texts;
    if (texts.new_values == 0)
        return GB_OK;
    free(cursor->dictionary);
    if (!(cursor->dictionary = gb_try_alloc(texts.new_values, sizeof *cursor->dictionary)))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for a dictionary of %zu words",
                       texts.new_values);
    for (size_t i = 0; i < texts.new_values; i++) {
        gb_datum cell;
        set_text(&cell, texts.values[i]);
        cursor->dictionary[i].text = cell.text;
    }
    return GB_OK;
}

void gb_arrow_text_cursor_decode(gb_arrow_text_cursor *cursor, gb_arrow_cells cells)
{
    const gb_arrow_texts left = cursor->left;
    struct gb_arrow_word *const dictionary = cursor->dictionary;
    gb_datum *cell = cells.first;
    for (size_t i = 0; i < cells.count; i++, cell += cells.stride) {
        cell->memo = NULL;
        if ((left.indices ? left.indices[i] : left.values[i].size) == GB_ARROW_NULL) {
            cell->type = GB_DATUM_MISSING;
        } else if (left.indices) {
            cell->type = GB_DATUM_TEXT;
            cell->text = dictionary[left.indices[i]].text;
            cell->memo = &dictionary[left.indices[i]].memo;
        } else {
            set_text(cell, left.values[i]);
        }
    }
    /* Dictionaries outgrow the cache, so the next block's words are fetched meanwhile. */
    for (size_t i = cells.count; left.indices && i < GB_MIN(2 * cells.count, left.count); i++)
        __builtin_prefetch(&dictionary[left.indices[i] == GB_ARROW_NULL ? 0 : left.indices[i]]);
    cursor->left.count -= cells.count;
    if (left.indices)
        cursor->left.indices += cells.count;
    else
        cursor->left.values += cells.count;
}

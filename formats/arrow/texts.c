#include "formats/arrow/texts.h"

#include "common/base/text.h"
#include "formats/tabular/typed_columns.h"

#include <stdlib.h>
#include <string.h>

_Static_assert((int)GB_ARROW_PADDING >= GB_INPUT_PADDING, "cells point into Parquet's pages");

static const char nothing[GB_INPUT_PADDING];

/* Small, since most of the time goes to waiting for these from memory. */
struct gb_arrow_word {
    uint32_t offset, size; /* in the dictionary's page */
    uint64_t memo;
};

void gb_arrow_text_cursor_clear(gb_arrow_text_cursor *cursor)
{
    free(cursor->dictionary);
    *cursor = (gb_arrow_text_cursor){0};
}

static inline void set_text(gb_datum *cell, gb_arrow_text text)
{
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
    cursor->page = texts.values[0].data ? texts.values[0].data : nothing;
    for (size_t i = 0; i < texts.new_values; i++) {
        gb_datum cell;
        set_text(&cell, texts.values[i]);
        const uintptr_t offset = (uintptr_t)cell.text.data - (uintptr_t)cursor->page;
        if (cell.text.size > 0 && offset > UINT32_MAX)
            return gb_fail(err, GB_UNSUPPORTED, "a dictionary is larger than 4 GiB");
        if (cell.text.size > 0)
            cursor->dictionary[i] = (struct gb_arrow_word){offset, cell.text.size};
    }
    return GB_OK;
}

static void decode_values(const gb_arrow_text *values, gb_arrow_cells cells)
{
    gb_datum *cell = cells.first;
    for (size_t i = 0; i < cells.count; i++, cell += cells.stride) {
        cell->memo = NULL;
        if (values[i].size == GB_ARROW_NULL)
            cell->type = GB_DATUM_MISSING;
        else
            set_text(cell, values[i]);
    }
}

static void decode_indices(const gb_arrow_text_cursor *cursor, gb_arrow_cells cells)
{
    struct gb_arrow_word *const dictionary = cursor->dictionary;
    const uint32_t *const indices = cursor->left.indices;
    /* Dictionaries outgrow the cache, so the next block's words are fetched meanwhile. */
    const uint32_t *const ahead =
        2 * cells.count <= cursor->left.count ? indices + cells.count : indices;
    char *const page = (char *)cursor->page;
    gb_datum *cell = cells.first;
    for (size_t i = 0; i < cells.count; i++, cell += cells.stride) {
        __builtin_prefetch(&dictionary[ahead[i] == GB_ARROW_NULL ? 0 : ahead[i]]);
        if (indices[i] == GB_ARROW_NULL) {
            cell->type = GB_DATUM_MISSING;
            cell->memo = NULL;
            continue;
        }
        struct gb_arrow_word *word = &dictionary[indices[i]];
        cell->type = GB_DATUM_TEXT;
        cell->text = (gb_view){page + word->offset, word->size};
        cell->memo = &word->memo;
    }
}

void gb_arrow_text_cursor_decode(gb_arrow_text_cursor *cursor, gb_arrow_cells cells)
{
    if (cursor->left.indices) {
        decode_indices(cursor, cells);
        cursor->left.indices += cells.count;
    } else {
        decode_values(cursor->left.values, cells);
        cursor->left.values += cells.count;
    }
    cursor->left.count -= cells.count;
}

/* From the values of a direct column to cells. */
#pragma once

#include "formats/arrow/values.h"

/* Start with zeros. */
typedef struct {
    gb_arrow_texts left;
    struct gb_arrow_word *dictionary;
    const char *page; /* where its first word starts */
} gb_arrow_text_cursor;

void gb_arrow_text_cursor_clear(gb_arrow_text_cursor *cursor);

/* Goes on with the module's next values, once none are left. */
gb_status gb_arrow_text_cursor_fill(gb_arrow_text_cursor *cursor, gb_arrow_texts texts,
                                    gb_error *err);

/* Uses up as many values as there are cells. */
void gb_arrow_text_cursor_decode(gb_arrow_text_cursor *cursor, gb_arrow_cells cells);

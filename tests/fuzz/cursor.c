/* The text of a cursor. One that is taken must come back the same from its own text. */
#include "protocol/cursor.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    GB_AUTO(gb_free) char *text = memcpy(gb_alloc(size + 1, 1), data, size);
    gb_cursor cursor, again;
    gb_error err;
    if (gb_cursor_parse(text, &cursor, &err) != GB_OK)
        return 0;
    GB_AUTO(gb_free) char *written = gb_cursor_text(&cursor);
    if (gb_cursor_parse(written, &again, &err) != GB_OK ||
        gb_cursor_digest(&again) != gb_cursor_digest(&cursor))
        abort();
    return 0;
}

/* A text that is read in chunks, as a stream reads it, and then found again at its last place. */
#include "formats/tabular/chunks.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

static gb_status read_rows(gb_row_reader *reader, gb_error *err)
{
    for (gb_row row = {0}; !row.ended;) {
        if (gb_row_reader_next(reader, &row, err) == GB_OK)
            continue;
        if (!gb_row_reader_file(reader)->bad_row)
            return err->code;
        row.ended = false;
    }
    return GB_OK;
}

static gb_status read_chunks(gb_chunks *chunks, bool rewinds, gb_error *err)
{
    for (bool found = false;; gb_chunks_take_fault(chunks, err)) {
        GB_TRY(gb_chunks_next(chunks, &found, err));
        if (!found)
            return GB_OK;
        if (gb_chunks_have_fault(chunks))
            continue;
        gb_row_source source = {0};
        GB_AUTO(gb_row_reader_destroy) gb_row_reader *reader = NULL;
        GB_TRY(gb_chunks_open(chunks, &source, err));
        if (!source.opened && !gb_chunks_have_fault(chunks) && gb_chunks_are_ending(chunks))
            return GB_OK;
        if (!source.opened)
            continue;
        GB_TRY(gb_row_reader_open(&source, &reader, err));
        if (read_rows(reader, err) == GB_OK)
            gb_chunks_pass(chunks);
        else
            GB_TRY(gb_chunks_recover(chunks, reader, err));
        if (rewinds && gb_chunks_head(chunks).is_all)
            gb_chunks_rewind(chunks);
        rewinds = false;
    }
}

static gb_chunks *open_chunks(const char *path, gb_chunk_watcher *watcher, bool may_grow)
{
    gb_input *input = NULL;
    return gb_input_open(path, gb_chunk_watcher_of(watcher), &input, &(gb_error){0}) == GB_OK
               ? gb_chunks_new(input, watcher, may_grow)
               : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    GB_AUTO(gb_free) char *path = fuzz_file("text", (gb_bytes){data, size});
    gb_chunk_watcher watcher = {0};
    gb_error err;
    /* The size chooses the flags, so that a seed is just a file. */
    GB_AUTO(gb_chunks_destroy) gb_chunks *first = open_chunks(path, &watcher, size % 2);
    if (!first || read_chunks(first, size % 3 == 0, &err) != GB_OK)
        return 0;
    GB_AUTO(gb_chunks_destroy) gb_chunks *second = open_chunks(path, &watcher, false);
    bool found = false;
    if (!second || gb_chunks_seek(second, gb_chunks_place(first), &found, &err) != GB_OK)
        return 0;
    if (!found)
        abort();
    read_chunks(second, false, &err);
    return 0;
}

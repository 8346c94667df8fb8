#include "formats/text/input.h"

#include "common/base/memory.h"
#include "formats/sources/contents.h"
#include "formats/sources/lines.h"

#include <string.h>

struct gb_input {
    gb_stream *text;
    gb_stream *contents; /* the same, or else the one below it */
    gb_source source;
    bool is_stored;
    gb_input_watcher watcher;
};

gb_status gb_input_over(gb_stream *contents, const gb_source *source, bool is_stored,
                        gb_input_options options, gb_input **input, gb_error *err)
{
    GB_AUTO(gb_input_destroy) gb_input *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (gb_input){contents, contents, gb_source_copy(source), is_stored, options.watcher};
    if (source->end == 0)
        GB_TRY(gb_decode_text(&fresh->text, options.encoding, err));
    *input = GB_MOVE(fresh);
    return GB_OK;
}

gb_status gb_input_open_with(const char *path, gb_input_options options, gb_input **input,
                             gb_error *err)
{
    gb_stream *contents = NULL;
    GB_AUTO(gb_source_release) gb_source source = {0};
    bool is_stored = false;
    GB_TRY(gb_encoding_check(options.encoding, err));
    GB_TRY(gb_contents_of_one(path, options.watcher, &contents, &source, &is_stored, err));
    return gb_input_over(contents, &source, is_stored, options, input, err);
}

gb_status gb_input_open(const char *path, gb_input_watcher watcher, gb_input **input, gb_error *err)
{
    return gb_input_open_with(path, (gb_input_options){watcher}, input, err);
}

void gb_input_destroy(gb_input **inputp)
{
    if (!*inputp)
        return;
    gb_stream_destroy(&(*inputp)->text);
    gb_source_release(&(*inputp)->source);
    gb_free(inputp);
}

const char *gb_input_name(const gb_input *input)
{
    return input->source.name;
}

const gb_source *gb_input_source(const gb_input *input)
{
    return &input->source;
}

bool gb_input_can_split(const gb_input *input)
{
    return input->is_stored && input->text == input->contents;
}

bool gb_input_starts_mid_line(const gb_input *input)
{
    return input->source.end > 0 && gb_lines_start_inside(input->contents);
}

bool gb_input_ends_mid_line(const gb_input *input)
{
    return input->source.end > 0 && gb_lines_end_inside(input->contents);
}

gb_status gb_input_to_file(gb_input *input, gb_file **file, gb_error *err)
{
    if (input->is_stored)
        return gb_file_open(&input->source, input->watcher, file, err);
    gb_stream_rewind(input->contents);
    return gb_file_spool(input->contents, file, err);
}

gb_status gb_input_peek(gb_input *input, size_t least, gb_view *view, gb_error *err)
{
    return gb_stream_peek(input->text, least, view, err);
}

gb_status gb_input_sample(gb_input *input, size_t from, size_t wanted, gb_view *view, gb_error *err)
{
    return gb_stream_sample(input->text, from, wanted, view, err);
}

bool gb_input_has_ended(const gb_input *input)
{
    return input->text->ended;
}

gb_status gb_input_find(gb_input *input, char delimiter, gb_view *view, size_t *at, gb_error *err)
{
    for (size_t searched = 0;; searched = view->size) {
        GB_TRY(gb_input_peek(input, searched + 1, view, err));
        const char *found = memchr(view->data + searched, delimiter, view->size - searched);
        *at = found ? (size_t)(found - view->data) : view->size;
        if (found || view->size == searched)
            return GB_OK;
    }
}

void gb_input_skip(gb_input *input, size_t size)
{
    input->text->start += size;
}

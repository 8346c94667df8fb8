#include "formats/sources/lines.h"

#include "common/base/memory.h"

#include <string.h>

enum { LINE_SEARCH_BYTES = 64 << 10 };

typedef struct {
    gb_stream stream;
    uint64_t offset; /* of the stored stream's next byte */
    uint64_t last;   /* the range's last byte, where the search for the cut begins */
    uint64_t stop;   /* UINT64_MAX until the cut is found */
    bool cuts_at_spaces, started, starts_inside, ends_inside;
} range;

/* Where the range that follows the byte at offset `from` really starts. Uses nothing up. */
static gb_status find_cut(const range *own, uint64_t from, uint64_t *cut, bool *inside,
                          gb_error *err)
{
    const size_t first = from - own->offset;
    size_t space = SIZE_MAX;
    gb_view view = {0};
    size_t at = first;
    for (;; at++) {
        if (at >= view.size)
            GB_TRY(gb_stream_peek(own->stream.below, at + 1, &view, err));
        *inside = space != SIZE_MAX && at - first >= LINE_SEARCH_BYTES;
        if (*inside || at >= view.size || view.data[at] == '\n')
            break;
        if (own->cuts_at_spaces && view.data[at] == ' ')
            space = GB_MIN(space, at);
    }
    *cut = own->offset + (*inside ? space : GB_MIN(at + 1, view.size));
    return GB_OK;
}

static gb_status skip_earlier_line(range *own, gb_error *err)
{
    uint64_t start = 0;
    GB_TRY(find_cut(own, own->offset, &start, &own->starts_inside, err));
    if (start > own->last)
        GB_TRY(find_cut(own, own->last, &own->stop, &own->ends_inside, err));
    own->stream.below->start += start - own->offset;
    own->offset = start;
    own->started = true;
    return GB_OK;
}

static gb_status read_lines(gb_stream *stream, gb_view *room, gb_error *err)
{
    range *own = (range *)stream;
    gb_stream *stored = stream->below;
    if (!own->started)
        GB_TRY(skip_earlier_line(own, err));
    if (own->stop == UINT64_MAX && own->offset == own->last)
        GB_TRY(find_cut(own, own->last, &own->stop, &own->ends_inside, err));
    const uint64_t limit = own->stop == UINT64_MAX ? own->last : own->stop;
    room->size = GB_MIN(room->size, limit - GB_MIN(limit, own->offset));
    if (stored->end > stored->start) {
        room->size = GB_MIN(room->size, stored->end - stored->start);
        memcpy(room->data, stored->data + stored->start, room->size);
        stored->start += room->size;
    } else if (room->size > 0) {
        GB_TRY(stored->produce(stored, room, err)); /* most bytes need no copy */
    }
    own->offset += room->size;
    return GB_OK;
}

gb_stream *gb_lines_in_range(gb_stream *stored, const gb_source *source)
{
    range *own = gb_stream_new(sizeof *own, stored->name, stored);
    const bool is_empty = source->start >= source->end;
    own->stream.produce = read_lines;
    own->offset = gb_lines_offset(source);
    own->last = source->end - 1;
    own->stop = is_empty ? 0 : UINT64_MAX;
    own->cuts_at_spaces = source->cuts_at_spaces;
    own->started = is_empty || source->start == 0;
    return &own->stream;
}

bool gb_lines_start_inside(const gb_stream *stream)
{
    return ((const range *)stream)->starts_inside;
}

bool gb_lines_end_inside(const gb_stream *stream)
{
    return ((const range *)stream)->ends_inside;
}

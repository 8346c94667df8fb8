#include "formats/sources/stream.h"

#include "common/base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { STEP_BYTES = 128 << 10 }; /* small enough to be parsed while it is still in the cache */

void *gb_stream_new(size_t size, const char *name, gb_stream *below)
{
    gb_stream *stream = gb_alloc(1, size);
    stream->name = gb_strdup(name);
    stream->below = below;
    return stream;
}

void gb_stream_destroy(gb_stream **streamp)
{
    for (gb_stream *stream; (stream = *streamp);) {
        if (stream->release)
            stream->release(stream);
        *streamp = stream->below;
        free(stream->data);
        free(stream->name);
        free(stream);
    }
}

static gb_status make_room(gb_stream *stream, gb_error *err)
{
    if (stream->data && stream->start > 0 && !stream->can_rewind) {
        stream->end -= stream->start;
        memmove(stream->data, stream->data + stream->start, stream->end);
        stream->start = 0;
    }
    if (stream->capacity - stream->end >= STEP_BYTES)
        return GB_OK;
    const size_t capacity = 2 * GB_MAX(stream->capacity, STEP_BYTES);
    char *data = realloc(stream->data, capacity + GB_INPUT_PADDING);
    if (!data)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to hold %zu bytes of %s", capacity,
                       stream->name);
    stream->data = data;
    stream->capacity = capacity;
    return GB_OK;
}

gb_status gb_stream_peek(gb_stream *stream, size_t least, gb_view *view, gb_error *err)
{
    while ((stream->end - stream->start < least || !stream->data) && !stream->ended) {
        GB_TRY(make_room(stream, err));
        gb_view room = {stream->data + stream->end, STEP_BYTES};
        GB_TRY(stream->produce(stream, &room, err));
        stream->end += room.size;
        stream->ended = room.size == 0;
        memset(stream->data + stream->end, 0, GB_INPUT_PADDING);
    }
    *view = (gb_view){stream->data + stream->start, stream->end - stream->start};
    return GB_OK;
}

static bool is_quiet(gb_stream *stream)
{
    while (stream->below && stream->below->start == stream->below->end)
        stream = stream->below;
    return stream->is_quiet && stream->is_quiet(stream);
}

gb_status gb_stream_sample(gb_stream *stream, size_t from, size_t wanted, gb_view *view,
                           gb_error *err)
{
    bool has_line = false;
    for (size_t least = GB_MIN(from + 1, wanted);; least = view->size + 1) {
        GB_TRY(gb_stream_peek(stream, least, view, err));
        if (view->size >= wanted || stream->ended)
            return GB_OK;
        has_line = has_line || memchr(view->data + least - 1, '\n', view->size - least + 1);
        if (has_line && is_quiet(stream))
            return GB_OK;
    }
}

gb_status gb_stream_take(gb_stream *stream, gb_view *view, gb_error *err)
{
    GB_TRY(gb_stream_peek(stream, 1, view, err));
    stream->start += view->size;
    return GB_OK;
}

void gb_stream_rewind(gb_stream *stream)
{
    stream->start = 0;
    stream->can_rewind = false;
}

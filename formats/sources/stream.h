/* A buffer of bytes that fills on demand. Streams are stacked: a file, then what unpacks it, then
 * what decodes it. Each kind is a struct that starts with a gb_stream. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* So many bytes after the end of a view may be loaded. They are zero. */
enum { GB_INPUT_PADDING = 64 };

typedef struct {
    char *data;
    size_t size;
} gb_view;

typedef struct gb_stream gb_stream;
struct gb_stream {
    /* Fills some of `room`, and cuts it to that. Nothing means the end. */
    gb_status (*produce)(gb_stream *stream, gb_view *room, gb_error *err);
    void (*release)(gb_stream *stream); /* optional */
    /* Optional. Whether `produce` would have to wait, and readers should make do without it. */
    bool (*is_quiet)(gb_stream *stream);
    char *name;
    gb_stream *below; /* optional, and owned */
    bool can_rewind;  /* while this is set, bytes that were used up stay in memory */
    char *data;
    size_t start, end, capacity; /* adding to `start` uses bytes up */
    bool ended;
};

/* A zeroed struct of `size` bytes, which takes over `below`. */
void *gb_stream_new(size_t size, const char *name, gb_stream *below);
void gb_stream_destroy(gb_stream **streamp);

/* As gb_input_peek. */
gb_status gb_stream_peek(gb_stream *stream, size_t least, gb_view *view, gb_error *err);

/* As gb_input_sample. */
gb_status gb_stream_sample(gb_stream *stream, size_t from, size_t wanted, gb_view *view,
                           gb_error *err);

/* Uses up and gives whatever is at hand, which is nothing only at the end. */
gb_status gb_stream_take(gb_stream *stream, gb_view *view, gb_error *err);

/* Goes back to the first byte, once. `can_rewind` must have been set all along. */
void gb_stream_rewind(gb_stream *stream);

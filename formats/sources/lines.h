/* The lines that start in a range of a source's bytes. */
#pragma once

#include "formats/sources/source.h"
#include "formats/sources/stream.h"

/* The byte before the range tells whether a line starts with it. */
static inline uint64_t gb_lines_offset(const gb_source *source)
{
    return source->end > 0 && source->start > 0 ? source->start - 1 : 0;
}

/* Takes over `stored`, which has the source's bytes from gb_lines_offset on. */
gb_stream *gb_lines_in_range(gb_stream *stored, const gb_source *source);

/* Whether a range was cut at a space. Each is known once the stream has been read that far. */
bool gb_lines_start_inside(const gb_stream *stream);
bool gb_lines_end_inside(const gb_stream *stream);

/* What some sources hold, unpacked: a stream for each file, and for each member of an archive. */
#pragma once

#include "formats/sources/members.h"
#include "formats/sources/sources.h"

/* Start with the first two. */
typedef struct {
    gb_sources sources; /* borrowed */
    gb_input_watcher watcher;
    size_t next;
    gb_members *members;
    bool gave_any;

    /* Of the stream that was given last. */
    gb_source source;
    bool is_stored; /* it is the source's own bytes, to which there is random access */
} gb_contents;

/* Gives NULL after the last, and leaves out parts and members that turn out to be empty. The caller
 * destroys the stream, and reads no more of it once it has asked for the next. */
gb_status gb_contents_next(gb_contents *contents, gb_stream **stream, gb_error *err);
void gb_contents_release(gb_contents *contents);

/* For a path that must stand for one file. If an archive has a second, reading the first fails at
 * its end. `source` and `is_stored` are as above, and the caller releases the source. */
gb_status gb_contents_of_one(const char *path, gb_input_watcher watcher, gb_stream **stream,
                             gb_source *source, bool *is_stored, gb_error *err);

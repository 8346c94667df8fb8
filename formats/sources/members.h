/* The files in a zip, tar or 7z archive, in the order in which they are stored. */
#pragma once

#include "formats/sources/file.h"

typedef struct gb_members gb_members;

/* If a stream that is at its start is an archive, takes it over. Otherwise `members` stays NULL.
 * `stored` is optional: a source that has the same bytes, and random access to them. */
gb_status gb_members_open(gb_stream **stream, const gb_source *stored, gb_input_watcher watcher,
                          gb_members **members, gb_error *err);
void gb_members_destroy(gb_members **membersp);

/* Gives NULL after the last, and leaves out hidden files. The stream is named ARCHIVE/PATH, and can
 * be read until the next call. */
gb_status gb_members_next(gb_members *members, gb_stream **member, gb_error *err);

/* The bytes of a source as they are stored, here or on a server. */
#pragma once

#include "formats/sources/source.h"
#include "formats/sources/stream.h"
#include "formats/sources/watcher.h"

typedef struct gb_file gb_file;

gb_status gb_file_open(const gb_source *source, gb_input_watcher watcher, gb_file **file,
                       gb_error *err);
/* Copies the rest of a stream to a temporary file, which has no name on the disk. */
gb_status gb_file_spool(gb_stream *stream, gb_file **file, gb_error *err);
void gb_file_destroy(gb_file **filep);

const char *gb_file_name(const gb_file *file);
uint64_t gb_file_size(const gb_file *file);

/* Reads exactly these bytes. Any thread may call it. On a server each call is a request, so ask for
 * much at a time. */
gb_status gb_file_read_at(gb_file *file, void *data, size_t size, uint64_t offset, gb_error *err);

/* The bytes from `offset` on, in order. This also works for a pipe. */
gb_status gb_file_stream(const gb_source *source, uint64_t offset, gb_input_watcher watcher,
                         gb_stream **stream, gb_error *err);

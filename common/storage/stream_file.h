/* A stream (stream.h) in a file, with a format version and checksums. Snapshots are such files. */
#pragma once

#include "common/storage/stream.h"

typedef struct gb_file_sink gb_file_sink;
typedef struct gb_file_source gb_file_source;

/* Writes to a pipe or an empty file that the caller has opened, and will sync and close. */
gb_file_sink *gb_file_sink_over(int fd, const char *path);
/* The same in another format version than the first. */
gb_file_sink *gb_file_sink_in_version(int fd, const char *path, uint32_t version);
void gb_file_sink_destroy(gb_file_sink **filep);

gb_sink *gb_file_sink_stream(gb_file_sink *file);

/* Writes the end mark, without which the file reads as truncated. Reports the first write that
 * failed. */
gb_status gb_file_sink_finish(gb_file_sink *file, gb_error *err);

/* Damage and truncation are GB_MALFORMED, here or at a later read, and name the file and offset. */
gb_status gb_file_source_open(const char *path, gb_file_source **file, gb_error *err);
void gb_file_source_destroy(gb_file_source **filep);

gb_source *gb_file_source_stream(gb_file_source *file);

/* Checks that all has been read, and that the file ends where it did when it was written. */
gb_status gb_file_source_finish(gb_file_source *file, gb_error *err);

/* Reads a whole file for its checksums alone. */
gb_status gb_stream_file_verify(const char *path, gb_error *err);

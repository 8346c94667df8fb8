/* Files that appear complete or not at all. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* A file being written. Its path keeps the old contents, if any, until the commit, and the old
 * permissions after it. */
typedef struct gb_output gb_output;

/* Fails now if the path can't be written, so open it before the work that fills it. */
gb_status gb_output_open(const char *path, gb_output **output, gb_error *err);
/* The same for a file that only its owner can read, whatever the umask and the old file allow. */
gb_status gb_output_open_private(const char *path, gb_output **output, gb_error *err);

/* Buffered. The commit reports the first write that failed. */
void gb_output_write(gb_output *output, const void *data, size_t size);

/* Where the next write goes. A seek past the end leaves a gap, which later writes must fill. */
uint64_t gb_output_position(gb_output *output);
void gb_output_seek(gb_output *output, uint64_t position);

gb_status gb_output_commit(gb_output *output, gb_error *err);

/* Discards the contents unless they were committed. */
void gb_output_destroy(gb_output **outputp);

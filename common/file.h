/* Whole reads and writes, and files that appear complete or not at all. */
#pragma once

#include "protocol/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `path` only names the file in errors. A file that ends early is GB_MALFORMED. */
gb_status gb_read_at(int fd, const char *path, void *data, size_t size, uint64_t offset,
                     gb_error *err);
gb_status gb_write_at(int fd, const char *path, const void *data, size_t size, uint64_t offset,
                      gb_error *err);

/* In any letter case. The extension starts with its dot. */
bool gb_has_extension(const char *path, const char *extension);

/* Like mkdir -p. */
gb_status gb_make_directories(const char *path, gb_error *err);

/* Makes the creation, renaming or removal of `path` survive a power loss. */
gb_status gb_sync_parent(const char *path, gb_error *err);

/* Like rm -rf; it follows no links. */
void gb_remove_tree(const char *path);

/* A file being written. Its path keeps the old contents, if any, until the commit. */
typedef struct gb_output gb_output;

/* Fails now if the path can't be written, so open it before the work that fills it. */
gb_status gb_output_open(const char *path, gb_output **output, gb_error *err);

/* Buffered. The commit reports the first write that failed. */
void gb_output_write(gb_output *output, const void *data, size_t size);

gb_status gb_output_commit(gb_output *output, gb_error *err);

/* Discards the contents unless they were committed. */
void gb_output_destroy(gb_output **outputp);

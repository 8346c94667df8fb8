/* Whole reads and writes, paths and directories. */
#pragma once

#include "common/base/error.h"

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

/* The directory that holds `path`, which the caller frees. */
char *gb_parent_of(const char *path);

/* Like mkdir -p. */
gb_status gb_make_directories(const char *path, gb_error *err);

/* Makes the creation, renaming or removal of `path` survive a power loss. */
gb_status gb_sync_parent(const char *path, gb_error *err);

/* Like rm -rf; it follows no links. */
void gb_remove_tree(const char *path);

/* A new private file there that goes when it is closed. On failure, -1 and errno. */
int gb_open_nameless(const char *directory);

/* $TMPDIR, or /tmp. */
const char *gb_temporary_directory(void);
/* $TMPDIR, or /var/tmp, which outlasts a reboot. */
const char *gb_lasting_temporary_directory(void);

/* Sources on this machine: files, folders and pipes. */
#pragma once

#include "formats/sources/pattern.h"
#include "formats/sources/source.h"
#include "formats/sources/stream.h"
#include "formats/sources/watcher.h"

/* Reports the path if it is a file or a pipe. */
gb_status gb_disk_find(const char *path, gb_finder finder, gb_error *err);

/* Reports the files that match. `folder` is "" or ends in a slash. */
gb_status gb_disk_list(const char *folder, const char *pattern, gb_input_watcher watcher,
                       gb_finder finder, gb_error *err);

/* Fails if the file is no longer of the source's version. */
gb_status gb_disk_open(const gb_source *source, int *fd, gb_error *err);

gb_status gb_disk_stream(const gb_source *source, uint64_t offset, gb_input_watcher watcher,
                         gb_stream **stream, gb_error *err);

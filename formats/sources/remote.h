/* Finds files on servers, as disk.h does on this machine. */
#pragma once

#include "formats/sources/pattern.h"
#include "formats/sources/watcher.h"

/* Reports the URL, unless it is in a bucket and may be a folder or a pattern there. `no_file`
 * then has the error to give if it is neither. */
gb_status gb_remote_find(const char *url, gb_input_watcher watcher, gb_finder finder,
                         gb_error *no_file, gb_error *err);

/* `folder` is in a bucket, and ends in a slash. */
gb_status gb_remote_list(const char *folder, const char *pattern, gb_input_watcher watcher,
                         gb_finder finder, gb_error *err);

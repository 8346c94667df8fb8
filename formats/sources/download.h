/* The bytes of a file on a server. A download that breaks goes on where it stopped, unless the file
 * has changed. */
#pragma once

#include "formats/sources/source.h"
#include "formats/sources/stream.h"
#include "formats/sources/watcher.h"

/* Reads from `offset` to the file's end, but at first asks only for what lies before `likely_end`,
 * unless that is 0. */
gb_stream *gb_download(const gb_source *source, uint64_t offset, uint64_t likely_end,
                       gb_input_watcher watcher);

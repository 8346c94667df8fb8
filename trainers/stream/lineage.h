/* Finds where to go on in a file, whose rows the stream may have met under another name: a log that
 * rotates is renamed, copied or compressed, and a link gives a file two names. */
#pragma once

#include "trainers/stream/file.h"

/* Of the place of a name below the input's folder. */
uint64_t lineage_key(const char *name, size_t size);

/* Reads the rows that are new. `name` is the one below the input's folder. The rest is as for
 * file_read, but `place` is only written. */
gb_status lineage_read(file_reader *reader, gb_source source, const char *name, file_place *place,
                       bool *is_fatal, gb_error *err);

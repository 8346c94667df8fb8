/* Reads one of a stream's files, or its pipe. */
#pragma once

#include "trainers/stream/intake.h"

typedef struct {
    stream_intake *intake;
    bool is_pipe;
    bool is_followed; /* so a file that grows will be read again */
    gb_chunk_watcher watcher;
    gb_input_options options;
} file_reader;

/* A hash of its size and its version, which is never 0. */
uint64_t file_stamp(const gb_source *source);
/* Whether it may still be being written. */
bool file_may_grow(const file_reader *self, const gb_source *source);

/* From its place on, unless it `is_other` than the file that had that place. It sets the place's
 * `done` if it has read all, and leaves it to the caller to store that. `is_fatal` is as in
 * parse.h. */
gb_status file_read(file_reader *self, gb_source source, file_place *place, bool *is_other,
                    bool *is_fatal, gb_error *err);

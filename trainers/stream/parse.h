/* Parses an input's rows into the intake's open round, and has the design chosen from the first.
 *
 * Each function reads to the input's end. It moves `place` past the rows that it takes, and stores
 * that unless its `key` is 0. `is_fatal` tells a failure that must end the stream from one of this
 * input alone. */
#pragma once

#include "trainers/stream/intake.h"

gb_status parse_text(stream_intake *intake, gb_chunks *chunks, file_place *place, bool *is_fatal,
                     gb_error *err);
gb_status parse_binary(stream_intake *intake, stream_sample file, file_place *place, bool *is_fatal,
                       gb_error *err);

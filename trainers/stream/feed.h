/* Reads a stream's input into its intake: a pipe or a file to its end, or a folder, a pattern or a
 * prefix in a bucket for as long as the stream runs. */
#pragma once

#include "trainers/stream/intake.h"

/* Finds an input that is not there, before the stream starts. It opens no pipe. */
gb_status feed_check(const char *path, gb_error *err);

/* For a feed that is to stop. Opening a named pipe waits for a writer, so this stands in for one.
 */
void feed_wake(const stream_intake *intake);

/* The body of the feed's thread, whose argument is the intake. */
void *feed_run(void *intake);

/* A fixed set of threads that share out numbered pieces of work. The caller's thread is one. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>

#define GB_MOST_THREADS 1024

typedef struct gb_threads gb_threads;

/* The others start when there is first work for them, and take no signals. */
gb_threads *gb_threads_new(unsigned count);
void gb_threads_destroy(gb_threads **threadsp);
unsigned gb_threads_count(const gb_threads *threads);

/* `thread` is below the count, and is 0 in the caller's own. */
typedef gb_status gb_piece_of_work(void *context, size_t piece, unsigned thread, gb_error *err);

/* Starts the pieces in order, and returns when all have ended. After a failure it starts no more,
 * and reports the failure of the lowest piece. */
gb_status gb_threads_run(gb_threads *threads, size_t pieces, gb_piece_of_work *work, void *context,
                         gb_error *err);

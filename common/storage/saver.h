/* A snapshot in the background. A forked child writes the state as it was at the fork. A thread of
 * the parent does all else that takes time: removing old files, syncing and renaming. */
#pragma once

#include "common/storage/snapshot.h"

typedef struct gb_saver gb_saver;

/* Also removes the files before the position `keep_from`. GB_OUT_OF_MEMORY if the system has no
 * room for the process or the thread. */
gb_status gb_saver_start(gb_snapshot snapshot, uint64_t keep_from, gb_saver **saver, gb_error *err);

bool gb_saver_is_done(const gb_saver *saver);
uint64_t gb_saver_bytes_written(const gb_saver *saver);

/* Stops the child if it is still writing, frees the saver and gives its outcome. */
gb_status gb_saver_end(gb_saver **saverp, gb_error *err);

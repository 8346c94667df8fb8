/* The files of a data directory. Snapshots and journal segments are named by a position, which
 * counts the journal's bytes since the directory was made: snapshot P holds all before journal P.
 */
#pragma once

#include "common/base/memory.h"

#include <stdint.h>

#define GB_SNAPSHOT "snapshot"
#define GB_JOB_FILES "files" /* numbered by their id */
#define GB_JOURNAL "journal"
#define GB_COPY_ID "copy-id"            /* by which the other copies know this directory */
#define GB_INCOMING "snapshot-incoming" /* a folder of files from the primary */
#define GB_TAKE_OVER "take-over"
#define GB_STAND_ALONE "stand-alone"
#define GB_DAMAGED "damaged" /* a folder of the files that a recovery left behind */

/* In rising order. */
typedef struct {
    uint64_t *at;
    size_t count;
} gb_positions;

#define GB_AUTO_POSITIONS GB_AUTO(gb_positions_free) gb_positions

void gb_positions_free(gb_positions *positions);

/* Makes the directory if need be. The lock lasts until `*fd` is closed. */
gb_status gb_dir_lock(const char *directory, int *fd, gb_error *err);

/* Takes from other users what access they have to the directory and its files. */
void gb_dir_keep_private(const char *directory);

/* `kind` is GB_SNAPSHOT or GB_JOURNAL. The caller frees paths. */
char *gb_dir_path(const char *directory, const char *kind, uint64_t position);
gb_status gb_dir_list(const char *directory, const char *kind, gb_positions *found, gb_error *err);

/* A file is written under its kind's draft name, and then renamed. */
char *gb_dir_draft_path(const char *directory, const char *kind);
gb_status gb_dir_open_draft(const char *path, int *fd, gb_error *err);

/* Removes the snapshots and segments before `position`. */
void gb_dir_prune(const char *directory, uint64_t position);

/* Moves them into the new folder `folder` instead. */
gb_status gb_dir_move_aside(const char *directory, uint64_t position, const char *folder,
                            gb_error *err);

/* 0 if there is no such file. */
uint64_t gb_dir_file_bytes(const char *directory, const char *kind, uint64_t position);
uint64_t gb_dir_free_bytes(const char *directory);

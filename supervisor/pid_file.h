/* How a later command finds a cluster that runs in the background: files for each merger endpoint,
 * in a directory of this user alone. */
#pragma once

#include "supervisor/local.h"

#include <limits.h>

/* A process, told from later ones with its id. All 0 for none. */
typedef struct {
    pid_t pid;
    unsigned long long start_time;
} known_process;

/* None if it isn't running. */
known_process process_of(pid_t pid);
/* False also for one that has ended and is not yet reaped. */
bool process_is_running(known_process process);

typedef struct {
    known_process supervisor;
    known_process services[LOCAL_MOST_SERVICES]; /* the merger first */
    size_t count;
    char temporary[PATH_MAX]; /* a directory to remove once they have stopped, or "" */
} pid_file;

typedef struct {
    char directory[32], pids[256], log[256];
    char wish[256]; /* a note of how many shards the supervisor is to run */
} run_paths;

/* Makes the directory if it is missing. */
gb_status run_paths_of(const char *endpoint, run_paths *paths, gb_error *err);

gb_status pid_file_write(const char *path, const pid_file *file, gb_error *err);
/* False, with `file` empty, if there is none. */
bool pid_file_read(const char *path, pid_file *file);
size_t pid_file_running_services(const pid_file *file);

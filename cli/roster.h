/* How `down` finds the processes that `up` started: a file for each merger endpoint, in a directory
 * that only this user can write. */
#pragma once

#include "cli/local.h"

/* The path of the endpoint's file with this extension. The caller frees it. */
gb_status roster_path(const char *endpoint, const char *extension, char **path, gb_error *err);

gb_status roster_write(const char *path, const local_cluster *local, gb_error *err);

/* The listed processes that still run; none if there is no file. */
void roster_read(const char *path, local_cluster *running);

/* False also for a process that has ended and is not yet reaped. */
bool roster_is_running(pid_t pid);

/* Copies the errors that the services have logged after that byte to stderr. False if none. */
bool roster_show_errors(const char *log_path, off_t from);

/* The directory that holds the data directories of a cluster on this machine. */
#pragma once

#include "supervisor/local.h"

/* Its place in the user's state directory, which differs for each endpoint. The caller frees it. */
gb_status state_dir_default(const char *endpoint, char **path, gb_error *err);

/* Like mkdir -p, but what it makes is for the owner alone. */
gb_status state_dir_make(const char *path, gb_error *err);

/* A note is a file with one number, up to GB_MAX_SHARDS. 0 if there is none. */
uint64_t state_dir_read_note(const char *path);
gb_status state_dir_write_note(const char *path, uint64_t number, gb_error *err);

/* The numbers of shards and replicas that the cluster there was last run with. Each takes the place
 * of the plan's, unless that was asked for. Then it must not be another, but replicas may grow. */
gb_status state_dir_adopt(local_plan *plan, bool shards_given, bool replicas_given, gb_error *err);
gb_status state_dir_note(const local_plan *plan, uint64_t shards, gb_error *err);

/* The directory in which one run of `train` keeps its prepared data. */
#pragma once

#include "client/client.h"

/* An absolute path for it under `work_dir`, which is made if need be, or under the temporary
 * directory if that is NULL. The caller frees it. */
gb_status scratch_choose(const char *work_dir, char **path, gb_error *err);

/* With `shared`, workers that run as another user can read it. */
gb_status scratch_make(const char *path, bool shared, gb_error *err);

/* Touches nothing but a scratch directory of this user. */
void scratch_remove(const char *path);

/* Anyone who may submit a job can name any path in it. So `train` marks the directory with its job,
 * and the directory that a job's report names is removed only if it has that job's mark. */
void scratch_mark(const char *path, uint64_t cluster, uint64_t job);
void scratch_remove_of_job(gb_client *client, gb_node job);

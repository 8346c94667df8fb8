/* The directory in which one run of `train` keeps its prepared data. */
#pragma once

#include "protocol/error.h"

/* An absolute path for it under `work_dir`, which is made if need be, or under the temporary
 * directory if that is NULL. The caller frees it. */
gb_status scratch_choose(const char *work_dir, char **path, gb_error *err);

/* With `shared`, workers that run as another user can read it. */
gb_status scratch_make(const char *path, bool shared, gb_error *err);

/* The path may have come from a cluster, so nothing but a scratch directory of ours is touched. */
void scratch_remove(const char *path);

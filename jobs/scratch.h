/* The directory in which one run of `train` keeps its prepared data. */
#pragma once

#include "common/base/error.h"

/* An absolute path for it under `work_dir`, which is made if need be, or under the temporary
 * directory if that is NULL. The caller frees it. */
gb_status scratch_choose(const char *work_dir, char **path, gb_error *err);

/* Only its owner can get in. */
gb_status scratch_make(const char *path, gb_error *err);

/* Makes an empty private file beside it, whose name ends as that of `like`. The caller frees it. */
gb_status scratch_make_beside(const char *path, const char *like, char **file, gb_error *err);

/* Touches nothing but a scratch directory of this user. */
void scratch_remove(const char *path);

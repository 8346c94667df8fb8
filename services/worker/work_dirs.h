/* The directories of a worker's --work-dir. */
#pragma once

#include "common/system/options.h"
#include "trainers/job_files.h"

/* For a cache: the first that it can write in. Without any, a temporary directory. Or NULL. */
const char *work_dirs_find_writable(gb_strings directories);

/* The files of a job whose settings name a `scratch` folder. It must be a job's folder, and itself
 * one of the directories, as it is for the workers that `train` starts. */
gb_status work_dirs_open_folder(gb_strings directories, gb_node settings, job_files **files,
                                gb_error *err);

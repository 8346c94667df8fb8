/* The name of a folder in which `gradbus train` keeps one job's prepared data. */
#pragma once

#include <stdbool.h>

/* A new path directly under `parent`, which the caller frees. */
char *gb_job_folder_new_path(const char *parent);

bool gb_is_job_folder_path(const char *path);

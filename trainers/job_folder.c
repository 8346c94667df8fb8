#include "trainers/job_folder.h"

#include "common/base/memory.h"
#include "common/system/process.h"

#include <inttypes.h>
#include <string.h>

static const char prefix[] = "/gradbus-job-";
enum { RANDOM_DIGITS = 16 };

char *gb_job_folder_new_path(const char *parent)
{
    return gb_format("%s%s%016" PRIx64, parent, prefix, gb_entropy());
}

bool gb_is_job_folder_path(const char *path)
{
    const char *name = strrchr(path, '/');
    return name && strncmp(name, prefix, strlen(prefix)) == 0 &&
           strlen(name) == strlen(prefix) + RANDOM_DIGITS;
}

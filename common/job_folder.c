#include "common/job_folder.h"

#include "common/process.h"
#include "protocol/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char prefix[] = "/gradbus-job-";
enum { RANDOM_DIGITS = 16 };

char *gb_job_folder_new_path(const char *parent)
{
    return gb_format("%s%s%0*" PRIx64, parent, prefix, RANDOM_DIGITS, gb_entropy());
}

bool gb_is_job_folder_path(const char *path)
{
    const char *name = strrchr(path, '/');
    return name && strncmp(name, prefix, strlen(prefix)) == 0 &&
           strlen(name) == strlen(prefix) + RANDOM_DIGITS;
}

const char *gb_temporary_directory(void)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/tmp";
}

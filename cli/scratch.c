#include "cli/scratch.h"

#include "common/file.h"
#include "common/process.h"
#include "protocol/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char prefix[] = "/gradbus-job-";
enum { RANDOM_DIGITS = 16 };

gb_status scratch_choose(const char *work_dir, char **path, gb_error *err)
{
    const char *temporary = getenv("TMPDIR");
    const char *parent = work_dir ? work_dir : temporary && *temporary ? temporary : "/tmp";
    GB_TRY(gb_make_directories(parent, err));
    GB_AUTO(gb_free) char *absolute = realpath(parent, NULL);
    if (!absolute)
        return gb_fail_errno(err, "can't use the directory %s", parent);
    *path = gb_format("%s%s%0*" PRIx64, absolute, prefix, RANDOM_DIGITS, gb_entropy());
    return GB_OK;
}

gb_status scratch_make(const char *path, bool shared, gb_error *err)
{
    return mkdir(path, shared ? 0777 : 0700) == 0
               ? GB_OK
               : gb_fail_errno(err, "can't make the directory %s; try --work-dir", path);
}

void scratch_remove(const char *path)
{
    const char *name = strrchr(path, '/');
    struct stat info;
    if (name && strncmp(name, prefix, strlen(prefix)) == 0 &&
        strlen(name) == strlen(prefix) + RANDOM_DIGITS && lstat(path, &info) == 0 &&
        S_ISDIR(info.st_mode) && info.st_uid == geteuid())
        gb_remove_tree(path);
}

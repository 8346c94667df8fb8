#include "jobs/scratch.h"

#include "common/base/memory.h"
#include "common/system/file.h"
#include "common/system/process.h"
#include "trainers/job_folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

gb_status scratch_choose(const char *work_dir, char **path, gb_error *err)
{
    const char *parent = work_dir ? work_dir : gb_temporary_directory();
    GB_TRY(gb_make_directories(parent, err));
    GB_AUTO(gb_free) char *absolute = realpath(parent, NULL);
    if (!absolute)
        return gb_fail_errno(err, "can't use the directory %s", parent);
    *path = gb_job_folder_new_path(absolute);
    return GB_OK;
}

gb_status scratch_make(const char *path, gb_error *err)
{
    if (mkdir(path, 0700) != 0)
        return gb_fail_errno(err, "can't make the directory %s; try --work-dir", path);
    return GB_OK;
}

gb_status scratch_make_beside(const char *path, const char *like, char **file, gb_error *err)
{
    GB_AUTO(gb_free) char *parent = gb_parent_of(path);
    const char *slash = strrchr(like, '/');
    GB_AUTO(gb_free)
    char *name =
        gb_format("%s/gradbus-%016" PRIx64 "-%s", parent, gb_entropy(), slash ? slash + 1 : like);
    const int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return gb_fail_errno(err, "can't write %s", name);
    close(fd);
    *file = GB_MOVE(name);
    return GB_OK;
}

void scratch_remove(const char *path)
{
    struct stat info;
    if (gb_is_job_folder_path(path) && lstat(path, &info) == 0 && S_ISDIR(info.st_mode) &&
        info.st_uid == geteuid())
        gb_remove_tree(path);
}

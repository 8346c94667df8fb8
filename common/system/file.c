#include "common/system/file.h"

#include "common/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

gb_status gb_read_at(int fd, const char *path, void *data, size_t size, uint64_t offset,
                     gb_error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return gb_fail(err, GB_MALFORMED, "%s is truncated: it ends before byte %" PRIu64, path,
                           offset + size);
        if (got < 0 && errno != EINTR)
            return gb_fail_errno(err, "can't read %s", path);
        done += (size_t)GB_MAX(got, 0);
    }
    return GB_OK;
}

gb_status gb_write_at(int fd, const char *path, const void *data, size_t size, uint64_t offset,
                      gb_error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t put =
            pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return gb_fail_errno(err, "can't write %s", path);
        done += (size_t)GB_MAX(put, 0);
    }
    return GB_OK;
}

char *gb_parent_of(const char *path)
{
    GB_AUTO(gb_free) char *copy = gb_strdup(path);
    return gb_strdup(dirname(copy));
}

bool gb_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

gb_status gb_make_directories(const char *path, gb_error *err)
{
    struct stat info;
    if (stat(path, &info) == 0)
        return S_ISDIR(info.st_mode) ? GB_OK
                                     : gb_fail(err, GB_IO_ERROR, "%s is not a directory", path);
    GB_AUTO(gb_free) char *parent = gb_parent_of(path);
    if (strcmp(parent, path) != 0)
        GB_TRY(gb_make_directories(parent, err));
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
        return gb_fail_errno(err, "can't make the directory %s", path);
    return gb_sync_parent(path, err);
}

gb_status gb_sync_parent(const char *path, gb_error *err)
{
    GB_AUTO(gb_free) char *parent = gb_parent_of(path);
    const int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES ? GB_OK /* a drop box, which nobody can sync */
                               : gb_fail_errno(err, "can't open the directory %s", parent);
    const gb_status status =
        fsync(fd) == 0 ? GB_OK : gb_fail_errno(err, "can't sync the directory %s", parent);
    close(fd);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void gb_remove_tree(const char *path)
{
    enum { OPEN_DIRECTORIES = 16 };
    nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS);
}

static const char *tmpdir_or(const char *usual)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : usual;
}

const char *gb_temporary_directory(void)
{
    return tmpdir_or("/tmp");
}

const char *gb_lasting_temporary_directory(void)
{
    return tmpdir_or("/var/tmp");
}

int gb_open_nameless(const char *directory)
{
    GB_AUTO(gb_free) char *path = gb_format("%s/gradbus-XXXXXX", directory);
    const int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    return fd;
}

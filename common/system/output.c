#include "common/system/output.h"

#include "common/base/memory.h"
#include "common/system/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

struct gb_output {
    char *path;
    char *draft_path; /* beside `path`; the draft has this name only while `named` */
    bool named;
    bool owner_only;
    mode_t mode; /* of the draft: private if it is to replace a file, until the commit */
    FILE *draft; /* NULL until the first write, where the file system has no nameless files */
    int failure; /* errno of the first write that failed */
};

static bool adopt_draft(gb_output *output, int fd)
{
    if (fd < 0)
        return false;
    output->draft = gb_allocated(fdopen(fd, "w"));
    return true;
}

static bool open_named_draft(gb_output *output)
{
    const int fd = open(output->draft_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, output->mode);
    output->named = fd >= 0;
    return adopt_draft(output, fd);
}

static void discard_draft(gb_output *output)
{
    if (output->draft)
        fclose(GB_MOVE(output->draft));
    if (output->named)
        unlink(output->draft_path);
    output->named = false;
}

static gb_status open_output(const char *path, bool owner_only, gb_output **output, gb_error *err)
{
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    if (exists ? !S_ISREG(info.st_mode) : !*path || path[strlen(path) - 1] == '/')
        return gb_fail(err, GB_IO_ERROR, "can't write %s: it is not a regular file", path);
    if (exists ? access(path, W_OK) != 0 : errno != ENOENT)
        return gb_fail_errno(err, "can't write %s", path);

    GB_AUTO(gb_output_destroy) gb_output *fresh = gb_alloc(1, sizeof *fresh);
    char *target = realpath(path, NULL); /* replace what a link points to, not the link */
    fresh->path = target ? target : gb_strdup(path);
    fresh->owner_only = owner_only;
    fresh->mode = exists || owner_only ? 0600 : 0666;
    GB_AUTO(gb_free) char *parent = gb_parent_of(fresh->path);
    fresh->draft_path = gb_format("%s/.gradbus-%d-%p.part", parent, getpid(), (void *)fresh);
    /* A nameless draft leaves nothing behind, however the process ends. */
    if (access("/proc/self/fd", X_OK) != 0 ||
        !adopt_draft(fresh, open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, fresh->mode))) {
        if (!open_named_draft(fresh))
            return gb_fail_errno(err, "can't write %s", path);
        discard_draft(fresh);
    }
    *output = GB_MOVE(fresh);
    return GB_OK;
}

gb_status gb_output_open(const char *path, gb_output **output, gb_error *err)
{
    return open_output(path, false, output, err);
}

gb_status gb_output_open_private(const char *path, gb_output **output, gb_error *err)
{
    return open_output(path, true, output, err);
}

void gb_output_write(gb_output *output, const void *data, size_t size)
{
    if (output->failure)
        return;
    if ((!output->draft && !open_named_draft(output)) ||
        fwrite_unlocked(data, 1, size, output->draft) != size)
        output->failure = errno;
}

uint64_t gb_output_position(gb_output *output)
{
    return output->draft ? (uint64_t)ftello(output->draft) : 0;
}

void gb_output_seek(gb_output *output, uint64_t position)
{
    gb_output_write(output, "", 0);
    if (!output->failure && fseeko(output->draft, (off_t)position, SEEK_SET) != 0)
        output->failure = errno;
}

/* Lets in those whom the old file does. Where its group or access list can't be had, the rights
 * that go with them are left out, since they would go to other people. */
static void copy_permissions(const char *path, int fd)
{
    static const char acl_name[] = "system.posix_acl_access";
    struct stat old;
    if (stat(path, &old) != 0)
        return;
    bool alike = fchown(fd, old.st_uid, old.st_gid) == 0 || fchown(fd, (uid_t)-1, old.st_gid) == 0;
    GB_AUTO(gb_free) char *acl = gb_alloc(XATTR_SIZE_MAX, 1);
    const ssize_t size = getxattr(path, acl_name, acl, XATTR_SIZE_MAX);
    fremovexattr(fd, acl_name); /* the one that the directory gives to new files */
    if (alike && size > 0)
        alike = fsetxattr(fd, acl_name, acl, (size_t)size, 0) == 0;
    fchmod(fd, old.st_mode & (alike ? 0777 : 0707));
}

static bool name_draft(gb_output *output)
{
    if (!output->named) {
        GB_AUTO(gb_free) char *self = gb_format("/proc/self/fd/%d", fileno(output->draft));
        output->named =
            linkat(AT_FDCWD, self, AT_FDCWD, output->draft_path, AT_SYMLINK_FOLLOW) == 0;
    }
    return output->named;
}

gb_status gb_output_commit(gb_output *output, gb_error *err)
{
    gb_output_write(output, "", 0);
    if (!output->failure && !output->owner_only)
        copy_permissions(output->path, fileno(output->draft));
    errno = output->failure;
    if (output->failure || fflush(output->draft) != 0 || fsync(fileno(output->draft)) != 0 ||
        !name_draft(output) || rename(output->draft_path, output->path) != 0)
        return gb_fail_errno(err, "can't write %s", output->path);
    output->named = false;
    return gb_sync_parent(output->path, err);
}

void gb_output_destroy(gb_output **outputp)
{
    gb_output *output = *outputp;
    if (!output)
        return;
    discard_draft(output);
    free(output->path);
    free(output->draft_path);
    gb_free(outputp);
}

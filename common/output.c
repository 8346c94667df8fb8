#include "common/output.h"

#include "common/file.h"
#include "protocol/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct gb_output {
    char *path;
    char *draft_path; /* beside `path`; the draft has this name only while `named` */
    bool named;
    FILE *draft; /* NULL until the first write, where the file system has no nameless files */
    int failure; /* errno of the first write that failed */
};

static bool adopt_draft(gb_output *output, int fd)
{
    if (fd < 0)
        return false;
    struct stat old;
    if (stat(output->path, &old) == 0)
        fchmod(fd, old.st_mode & 0777);
    output->draft = gb_allocated(fdopen(fd, "w"));
    return true;
}

static bool open_named_draft(gb_output *output)
{
    const int fd = open(output->draft_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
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

gb_status gb_output_open(const char *path, gb_output **output, gb_error *err)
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
    GB_AUTO(gb_free) char *parent = gb_parent_of(fresh->path);
    fresh->draft_path = gb_format("%s/.gradbus-%d-%p.part", parent, getpid(), (void *)fresh);
    /* A nameless draft leaves nothing behind, however the process ends. */
    if (access("/proc/self/fd", X_OK) != 0 ||
        !adopt_draft(fresh, open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666))) {
        if (!open_named_draft(fresh))
            return gb_fail_errno(err, "can't write %s", path);
        discard_draft(fresh);
    }
    *output = GB_MOVE(fresh);
    return GB_OK;
}

void gb_output_write(gb_output *output, const void *data, size_t size)
{
    if (output->failure)
        return;
    if ((!output->draft && !open_named_draft(output)) ||
        fwrite_unlocked(data, 1, size, output->draft) != size)
        output->failure = errno;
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

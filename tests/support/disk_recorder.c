/* Preloaded into a service by tests/support/disk.py, which explains the variables and reads the
 * log. It logs each call that changes or syncs a file under RECORDER_DIR, and can make the disk
 * misbehave.
 */
#undef _FORTIFY_SOURCE   /* NOLINT(clang-diagnostic-reserved-macro-identifier) */
#undef _FILE_OFFSET_BITS /* NOLINT(clang-diagnostic-reserved-macro-identifier) */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REPLACES __attribute__((visibility("default")))
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

/* One call on a watched file. The log is locked meanwhile, so its order is the true one. */
typedef struct {
    bool watched;
    int log;
    char name[NAME_MAX + 1]; /* "." for the directory */
} call;

static call begin_on_path(const char *path)
{
    call made = {.log = -1};
    const char *directory = getenv("RECORDER_DIR"), *log = getenv("RECORDER_LOG");
    const size_t length = directory ? strlen(directory) : 0;
    if (!directory || !path || strncmp(path, directory, length) != 0 || !strchr("/", path[length]))
        return made;
    made.watched = true;
    if (strstr(path, " (deleted)"))
        return made;
    snprintf(made.name, sizeof made.name, "%s", path[length] ? path + length + 1 : ".");
    if (log) {
        made.log = REAL(open64)(log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
        flock(made.log, LOCK_EX);
    }
    return made;
}

static call begin_on_fd(int fd)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    (void)!readlink(link, path, sizeof path - 1);
    return begin_on_path(path);
}

static void end(call *made)
{
    const int cause = errno;
    if (made->log >= 0) {
        flock(made->log, LOCK_UN); /* a fork may have shared the descriptor */
        close(made->log);
        made->log = -1;
    }
    errno = cause;
}

#define CALL __attribute__((cleanup(end))) call

/* An entry is the line "VERB NAME ARGUMENT SIZE", then SIZE bytes. */
static void record(const call *made, const char *verb, long long argument, const void *data,
                   size_t size)
{
    char line[NAME_MAX + 80];
    const int length =
        snprintf(line, sizeof line, "%s %s %lld %zu\n", verb, made->name, argument, size);
    const struct iovec entry[] = {{line, (size_t)length}, {(void *)data, size}};
    if (made->log >= 0 && writev(made->log, entry, 2) < 0)
        abort();
}

static void record_on_fd(int fd, const char *verb)
{
    CALL made = begin_on_fd(fd);
    record(&made, verb, 0, NULL, 0);
}

static bool switch_is_on(const char *variable)
{
    const char *path = getenv(variable);
    return path && access(path, F_OK) == 0;
}

/* Makes the switch's file one byte long, to say that it has caught something. */
static void stall_if_asked(const char *variable)
{
    const char *path = getenv(variable);
    while (path && truncate(path, 1) == 0)
        usleep(2000);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
REPLACES int open64(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    const bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = has_mode ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0 && getenv("RECORDER_BOOT_ID"))
        path = getenv("RECORDER_BOOT_ID");
    CALL made = begin_on_path(path);
    const bool creates = made.watched && flags & O_CREAT && access(path, F_OK) != 0;
    const int fd = REAL(open64)(path, flags, mode);
    if (creates && fd >= 0)
        record(&made, "create", 0, NULL, 0);
    return fd;
}

REPLACES ssize_t pwritev64(int fd, const struct iovec *pieces, int count, off64_t offset)
{
    CALL made = begin_on_fd(fd);
    if (made.watched && switch_is_on("RECORDER_FULL")) {
        errno = ENOSPC;
        return -1;
    }
    const ssize_t put = REAL(pwritev64)(fd, pieces, count, offset);
    if (put > 0 && made.log >= 0) {
        char *all = malloc((size_t)put);
        for (size_t done = 0; done < (size_t)put; done += pieces->iov_len, pieces++)
            memcpy(all + done, pieces->iov_base,
                   pieces->iov_len < (size_t)put - done ? pieces->iov_len : (size_t)put - done);
        record(&made, "write", offset, all, (size_t)put);
        free(all);
    }
    if (put > 0 && strcmp(made.name, "snapshot.part") == 0) {
        end(&made); /* the journal goes on meanwhile */
        stall_if_asked("RECORDER_STALL_SNAPSHOT");
    }
    return put;
}

/* A journal is read in pieces, so at a later piece the records of the first have been replayed. */
REPLACES ssize_t pread64(int fd, void *data, size_t size, off64_t offset)
{
    if (offset > 4096 && switch_is_on("RECORDER_STALL_REPLAY")) {
        CALL made = begin_on_fd(fd);
        if (strstr(made.name, "journal-"))
            stall_if_asked("RECORDER_STALL_REPLAY");
    }
    return REAL(pread64)(fd, data, size, offset);
}

REPLACES ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
    return pwritev64(fd, &(struct iovec){(void *)data, size}, 1, offset);
}

REPLACES int ftruncate64(int fd, off64_t size)
{
    CALL made = begin_on_fd(fd);
    const int result = REAL(ftruncate64)(fd, size);
    if (result == 0)
        record(&made, "truncate", size, NULL, 0);
    return result;
}

/* Watched files aren't really synced, since the log says all that a sync would have done. */
REPLACES int fsync(int fd)
{
    CALL made = begin_on_fd(fd);
    if (!made.watched)
        return REAL(fsync)(fd);
    const char *failure = getenv("RECORDER_FAIL_SYNC");
    if (failure && REAL(unlink)(failure) == 0) { /* only once, as with a real write error */
        errno = EIO;
        return -1;
    }
    record(&made, "sync", 0, NULL, 0);
    return 0;
}

/* One that is stalled doesn't cover what is written meanwhile. */
REPLACES int fdatasync(int fd)
{
    if (!switch_is_on("RECORDER_STALL_SYNC"))
        return fsync(fd);
    record_on_fd(fd, "begin_sync");
    stall_if_asked("RECORDER_STALL_SYNC");
    record_on_fd(fd, "end_sync");
    return 0;
}

REPLACES int rename(const char *from, const char *to)
{
    CALL made = begin_on_path(from);
    const int result = REAL(rename)(from, to);
    if (result == 0 && made.watched) {
        const char *name = to + strlen(from) - strlen(made.name);
        record(&made, "rename", 0, name, strlen(name));
    }
    return result;
}

REPLACES int unlink(const char *path)
{
    CALL made = begin_on_path(path);
    const int result = REAL(unlink)(path);
    if (result == 0)
        record(&made, "unlink", 0, NULL, 0);
    return result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

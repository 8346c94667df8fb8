#include "formats/sources/disk.h"

#include "common/base/clock.h"
#include "common/base/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WATCH_MS = 100 };
/* How long a pipe gets, after its first bytes, to fill the sample that tells its format. */
enum { SAMPLE_MS = 50 };

static char *version_of(const struct stat *info)
{
    return gb_format("%lld.%09ld", (long long)info->st_mtim.tv_sec, info->st_mtim.tv_nsec);
}

/* Such a path means something else to another process. */
static bool is_descriptor(const char *path)
{
    return strcmp(path, "/dev/stdin") == 0 || strncmp(path, "/dev/fd/", 8) == 0 ||
           strncmp(path, "/proc/self/", 11) == 0;
}

gb_status gb_disk_find(const char *path, gb_finder finder, gb_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || access(path, R_OK) != 0)
        return gb_fail_errno(err, "can't read %s", path);
    GB_AUTO(gb_free)
    char *version = S_ISREG(info.st_mode) && !is_descriptor(path) ? version_of(&info) : NULL;
    if (!S_ISDIR(info.st_mode))
        finder.found(finder.context, path, version, version ? (uint64_t)info.st_size : 0);
    return GB_OK;
}

typedef struct {
    const char *pattern;
    size_t base;
    gb_input_watcher watcher;
    gb_finder finder;
} walk;

static void close_folder(DIR **folder)
{
    if (*folder)
        closedir(*folder);
}

static gb_status visit(const walk *how, const char *folder, gb_error *err)
{
    const char *name = *folder ? folder : ".";
    GB_TRY(gb_input_watch(how->watcher, name, err));
    GB_AUTO(close_folder) DIR *entries = opendir(name);
    if (!entries)
        return gb_fail_errno(err, "can't read %s", name);
    for (const struct dirent *entry; errno = 0, (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        GB_AUTO(gb_free) char *path = gb_format("%s%s", folder, entry->d_name);
        GB_TRY(gb_check_plain_folder(path, err));
        const gb_path_match match = gb_pattern_match(how->pattern, path + how->base);
        struct stat info;
        gb_status status = GB_OK;
        if (match != GB_MISMATCH && stat(path, &info) == 0 && S_ISDIR(info.st_mode)) {
            GB_AUTO(gb_free) char *below = gb_format("%s/", path);
            status = visit(how, below, err);
        } else if (match == GB_MATCH) {
            status = gb_disk_find(path, how->finder, err);
        }
        if (status != GB_IO_ERROR || !how->finder.unreadable)
            GB_TRY(status);
        else if (stat(path, &info) == 0 || errno != ENOENT) /* not one that has just gone */
            how->finder.unreadable(how->finder.context, path);
    }
    return errno ? gb_fail_errno(err, "can't read %s", name) : GB_OK;
}

gb_status gb_disk_list(const char *folder, const char *pattern, gb_input_watcher watcher,
                       gb_finder finder, gb_error *err)
{
    return visit(&(walk){pattern, strlen(folder), watcher, finder}, folder, err);
}

static gb_status read_failure(const char *name, gb_error *err)
{
    return errno == EINTR ? gb_input_interrupted(name, err)
                          : gb_fail_errno(err, "can't read %s", name);
}

gb_status gb_disk_open(const gb_source *source, int *fd, gb_error *err)
{
    const char *name = source->name;
    *fd = gb_is_stdin(source->path) ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(source->path, O_RDONLY | O_CLOEXEC);
    struct stat info;
    if (*fd < 0 || fstat(*fd, &info) != 0)
        return read_failure(name, err);
    GB_AUTO(gb_free) char *version = version_of(&info);
    if (source->version &&
        (strcmp(version, source->version) != 0 || (uint64_t)info.st_size != source->size))
        return gb_fail(err, GB_IO_ERROR, "%s changed while it was being read", name);
    return GB_OK;
}

typedef struct {
    gb_stream stream;
    int fd;
    gb_input_watcher watcher;
    int64_t first_read_ms;
} descriptor;

static bool is_ready(const descriptor *own, int64_t within_ms)
{
    return poll(&(struct pollfd){own->fd, POLLIN}, 1, (int)GB_MAX(within_ms, 0)) != 0;
}

static bool is_quiet(gb_stream *stream)
{
    const descriptor *own = (descriptor *)stream;
    return !is_ready(own, own->first_read_ms + SAMPLE_MS - gb_now_ms());
}

static gb_status read_some(gb_stream *stream, gb_view *room, gb_error *err)
{
    descriptor *own = (descriptor *)stream;
    if (own->watcher.before_wait && !is_ready(own, 0))
        GB_TRY(own->watcher.before_wait(own->watcher.context, err));
    for (;;) {
        GB_TRY(gb_input_watch(own->watcher, stream->name, err));
        const int ready = poll(&(struct pollfd){own->fd, POLLIN}, 1, WATCH_MS);
        const ssize_t got = ready > 0 ? read(own->fd, room->data, room->size) : -1;
        if (got >= 0) {
            room->size = (size_t)got;
            own->first_read_ms = own->first_read_ms ? own->first_read_ms : gb_now_ms();
            return GB_OK;
        }
        if (ready != 0 && errno != EAGAIN)
            return read_failure(stream->name, err);
    }
}

static void close_descriptor(gb_stream *stream)
{
    if (((descriptor *)stream)->fd >= 0)
        close(((descriptor *)stream)->fd);
}

gb_status gb_disk_stream(const gb_source *source, uint64_t offset, gb_input_watcher watcher,
                         gb_stream **stream, gb_error *err)
{
    descriptor *own = gb_stream_new(sizeof *own, source->name, NULL);
    GB_AUTO(gb_stream_destroy) gb_stream *fresh = &own->stream;
    fresh->produce = read_some;
    fresh->release = close_descriptor;
    fresh->is_quiet = watcher.before_wait ? is_quiet : NULL;
    own->watcher = watcher;
    GB_TRY(gb_disk_open(source, &own->fd, err));
    if (offset > 0 && lseek(own->fd, (off_t)offset, SEEK_SET) < 0)
        return read_failure(fresh->name, err);
    *stream = GB_MOVE(fresh);
    return GB_OK;
}

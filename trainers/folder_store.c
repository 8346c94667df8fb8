/* A job's files as plain files in one folder. */
#include "common/system/file.h"
#include "protocol/job_files.h"
#include "trainers/job_files.h"
#include "trainers/job_store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    job_files files;
    int fd;
    char *path;
    gb_list kept; /* kept_file, by name; under the lock */
} folder;

/* One that is read in many small pieces stays open. */
typedef struct {
    char *name;
    int fd;
} kept_file;

enum { MOST_KEPT = 256 };

static gb_status write_block(job_writer *writer, uint64_t block, const void *data, size_t size,
                             gb_error *err)
{
    const folder *self = (const folder *)writer->files;
    GB_AUTO(gb_free) char *path = gb_format("%s/%s", self->path, writer->name.text);
    if (block == 0 &&
        (writer->fd = openat(self->fd, writer->name.text,
                             O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600)) < 0)
        return gb_fail_errno(err, "can't write %s", path);
    GB_TRY(gb_write_at(writer->fd, path, data, size, block * JOB_BLOCK_BYTES, err));
    if (size < JOB_BLOCK_BYTES) {
        close(writer->fd);
        writer->fd = -1;
    }
    return GB_OK;
}

static void discard(job_writer *writer)
{
    close(writer->fd);
    unlinkat(((const folder *)writer->files)->fd, writer->name.text, 0);
}

static gb_status open_file(job_files *files, const char *name, int *fd, gb_error *err)
{
    const folder *self = (const folder *)files;
    *fd = openat(self->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (*fd < 0)
        return errno == ENOENT ? gb_fail(err, GB_NOT_FOUND, "%s/%s is missing", self->path, name)
                               : gb_fail_errno(err, "can't read %s/%s", self->path, name);
    struct stat info;
    if (fstat(*fd, &info) == 0 && S_ISREG(info.st_mode))
        return GB_OK;
    close(*fd);
    return gb_fail(err, GB_PERMISSION_DENIED, "%s/%s is not a plain file", self->path, name);
}

/* Tells whether the descriptor is `*kept`, or is the caller's to close. */
static gb_status open_or_find(folder *self, const char *name, int *fd, bool *kept, gb_error *err)
{
    pthread_mutex_lock(&self->files.lock);
    kept_file *found = gb_list_find(&self->kept, name, gb_compare_name);
    const gb_status status = found ? GB_OK : open_file(&self->files, name, fd, err);
    if (status == GB_OK && !found && *kept && self->kept.count < MOST_KEPT) {
        found = gb_alloc(1, sizeof *found);
        *found = (kept_file){gb_strdup(name), *fd};
        gb_list_insert_sorted(&self->kept, name, gb_compare_name, found);
    }
    pthread_mutex_unlock(&self->files.lock);
    *kept = found != NULL;
    if (found)
        *fd = found->fd;
    return status;
}

static void close_kept(void *item)
{
    close(((kept_file *)item)->fd);
    free(((kept_file *)item)->name);
    free(item);
}

static gb_status read_files(job_files *files, const job_read *reads, size_t count, gb_error *err)
{
    for (size_t i = 0; i < count;) {
        const char *name = reads[i].name.text;
        int fd = -1;
        bool kept = reads[i].keeps;
        GB_TRY(open_or_find((folder *)files, name, &fd, &kept, err));
        gb_status status = GB_OK;
        for (; status == GB_OK && i < count && strcmp(reads[i].name.text, name) == 0; i++)
            status = gb_read_at(fd, name, reads[i].data, reads[i].size, reads[i].offset, err);
        if (!kept)
            close(fd);
        GB_TRY(status);
    }
    return GB_OK;
}

static gb_status get_file(job_files *files, const char *name, void **data, size_t *size,
                          gb_error *err)
{
    int fd;
    GB_TRY(open_file(files, name, &fd, err));
    *size = (size_t)GB_MAX(lseek(fd, 0, SEEK_END), 0);
    *data = malloc(*size + 1);
    const gb_status status =
        *data ? gb_read_at(fd, name, *data, *size, 0, err)
              : gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the job's file '%s'", name);
    close(fd);
    return status;
}

static void remove_files(job_files *files, const char *name)
{
    folder *self = (folder *)files;
    gb_list_clear(&self->kept, close_kept);
    DIR *listing = unlinkat(self->fd, name, 0) == 0 ? NULL : opendir(self->path);
    if (!listing)
        return;
    for (const struct dirent *item; (item = readdir(listing));)
        if (gb_file_name_is_of(item->d_name, name))
            unlinkat(self->fd, item->d_name, 0);
    closedir(listing);
}

static void destroy(job_files *files)
{
    folder *self = (folder *)files;
    gb_list_clear(&self->kept, close_kept);
    close(self->fd);
    free(self->path);
    free(self);
}

gb_status job_files_in_folder(const char *path, job_files **files, gb_error *err)
{
    const int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return gb_fail_errno(err, "can't open %s", path);
    folder *self = gb_alloc(1, sizeof *self);
    *self = (folder){{write_block, discard, read_files, get_file, open_file, remove_files, destroy},
                     fd,
                     gb_strdup(path)};
    pthread_mutex_init(&self->files.lock, NULL);
    *files = &self->files;
    return GB_OK;
}

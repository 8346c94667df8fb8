#include "tests/simulation/system/files.h"

#include "common/system/file.h"
#include "tests/simulation/system/disk.h"
#include "tests/simulation/system/fake.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { FIRST_FD = 1000000 }; /* above any real one */

typedef struct {
    inode *node; /* NULL for an eventfd */
    bool writes;
    eventfd_t events;
} descriptor;

static int fail(int code)
{
    errno = code;
    return -1;
}

static int add_descriptor(descriptor opened)
{
    gb_list *all = &here->descriptors;
    size_t index = 0;
    while (index < all->count && all->items[index])
        index++;
    if (index == all->count)
        gb_list_append(all, NULL);
    all->items[index] = memcpy(gb_alloc(1, sizeof opened), &opened, sizeof opened);
    return FIRST_FD + (int)index;
}

static descriptor *descriptor_on(const machine *host, int fd)
{
    const size_t index = (size_t)fd - FIRST_FD;
    if (index >= host->descriptors.count || !host->descriptors.items[index])
        violation("crash", "%s used the descriptor %d, which is not open", host->name, fd);
    return host->descriptors.items[index];
}

static inode *inode_of(int fd)
{
    return descriptor_on(here, fd)->node;
}

bool descriptor_is_readable(const machine *host, int fd)
{
    return fd >= 0 && descriptor_on(host, fd)->events > 0;
}

void descriptors_close_all(machine *host)
{
    gb_list_clear(&host->descriptors, free);
}

FAKE(int, close, int fd)
{
    if (fd < 0)
        return fail(EBADF);
    free(descriptor_on(here, fd));
    here->descriptors.items[fd - FIRST_FD] = NULL;
    return 0;
}

FAKE(int, eventfd, unsigned initial, int flags)
{
    return add_descriptor((descriptor){.events = initial});
}

FAKE(int, eventfd_write, int fd, eventfd_t value)
{
    descriptor_on(here, fd)->events += value;
    wake(here);
    return 0;
}

static bool has_events(void *context)
{
    return ((descriptor *)context)->events > 0;
}

FAKE(int, eventfd_read, int fd, eventfd_t *value)
{
    descriptor *counter = descriptor_on(here, fd);
    wait_until(has_events, counter, FOREVER);
    *value = counter->events;
    counter->events = 0;
    return 0;
}

/* Where a path leads. */
typedef struct {
    inode *parent, *node; /* either may be NULL */
    char name[NAME_MAX + 1];
} location;

static location locate(const char *path)
{
    location at = {0};
    if (strncmp(path, DISK_PATH, strlen(DISK_PATH)) != 0)
        return at;
    at.node = here->disk;
    for (path += strlen(DISK_PATH); *(path += strspn(path, "/"));) {
        const size_t length = strcspn(path, "/");
        *(char *)mempcpy(at.name, path, GB_MIN(length, NAME_MAX)) = '\0';
        path += length;
        at.parent = at.node && at.node->is_directory ? at.node : NULL;
        at.node = at.parent ? directory_find(at.parent, at.name) : NULL;
    }
    return at;
}

static void change(inode *directory, const char *name, inode *target, const char *old_name)
{
    if (is_tracing(TRACE_MESSAGES))
        trace(here->name, "disk: %s -> %s", old_name ? old_name : "(new)", name ? name : "(gone)");
    directory_change(directory, name, target, old_name);
    process_note_effect();
}

FAKE(int, open64, const char *path, int flags, ...)
{
    location at = locate(path);
    if (at.node && flags & O_EXCL)
        return fail(EEXIST);
    if (!at.node && !(at.parent && flags & O_CREAT))
        return fail(ENOENT);
    if (!at.node)
        change(at.parent, at.name, at.node = inode_new(false), NULL);
    if (flags & O_TRUNC)
        file_truncate(at.node, 0);
    return add_descriptor((descriptor){at.node, (flags & O_ACCMODE) != O_RDONLY});
}

/* Streams are only opened on /proc and /sys. */
FAKE(FILE *, fopen64, const char *path, const char *mode)
{
    if (locate(path).parent)
        violation("simulator", "%s is opened with fopen, which is not simulated", path);
    errno = ENOENT;
    return NULL;
}

FAKE(int, mkdir, const char *path, mode_t mode)
{
    const location at = locate(path);
    if (at.node || !at.parent)
        return fail(at.node ? EEXIST : ENOENT);
    change(at.parent, at.name, inode_new(true), NULL);
    return 0;
}

FAKE(int, unlink, const char *path)
{
    const location at = locate(path);
    if (!at.node || at.node->is_directory)
        return fail(at.node ? EISDIR : ENOENT);
    change(at.parent, NULL, NULL, at.name);
    return 0;
}

FAKE(void, gb_remove_tree, const char *path)
{
    const location at = locate(path);
    while (at.node && at.node->entries.count) {
        const directory_entry *entry = at.node->entries.items[0];
        GB_AUTO(gb_free) char *inner = gb_format("%s/%s", path, entry->name);
        fake_gb_remove_tree(inner);
    }
    if (at.node)
        change(at.parent, NULL, NULL, at.name);
}

FAKE(int, rename, const char *old_path, const char *path)
{
    const location from = locate(old_path), to = locate(path);
    if (!from.node || !to.parent)
        return fail(ENOENT);
    if (to.node && to.node->entries.count)
        return fail(ENOTEMPTY);
    if (from.parent != to.parent)
        directory_change(from.parent, NULL, NULL, from.name);
    change(to.parent, to.name, from.node, from.parent == to.parent ? from.name : NULL);
    return 0;
}

FAKE(int, scandir64, const char *path, struct dirent64 ***found,
     int (*filter)(const struct dirent64 *),
     int (*compare)(const struct dirent64 **, const struct dirent64 **))
{
    const inode *directory = locate(path).node;
    if (filter || compare)
        violation("simulator", "scandir is simulated without a filter or an order");
    if (!directory)
        return fail(ENOENT);
    *found = gb_alloc(directory->entries.count, sizeof **found);
    for (size_t i = 0; i < directory->entries.count; i++) {
        const directory_entry *entry = directory->entries.items[i];
        (*found)[i] = gb_alloc(1, sizeof ***found);
        memcpy((*found)[i]->d_name, entry->name, strlen(entry->name));
    }
    return (int)directory->entries.count;
}

static int describe(const inode *node, struct stat64 *info)
{
    if (!node)
        return fail(ENOENT);
    *info = (struct stat64){.st_mode = node->is_directory ? S_IFDIR | 0700 : S_IFREG | 0600,
                            .st_ino = node->number,
                            .st_nlink = 1,
                            .st_size = (off_t)node->now.size};
    return 0;
}

FAKE(int, stat64, const char *path, struct stat64 *info)
{
    return describe(locate(path).node, info);
}

FAKE(int, lstat64, const char *path, struct stat64 *info)
{
    return describe(locate(path).node, info);
}

FAKE(int, fstat64, int fd, struct stat64 *info)
{
    return describe(inode_of(fd), info);
}

FAKE(int, access, const char *path, int mode)
{
    return locate(path).node ? 0 : fail(ENOENT);
}

FAKE(int, statvfs64, const char *path, struct statvfs64 *info)
{
    *info = (struct statvfs64){.f_frsize = 4096, .f_blocks = 1 << 30, .f_bavail = 1 << 29};
    return 0;
}

FAKE(int, flock, int fd, int operation)
{
    return 0;
}

FAKE(int, posix_fadvise64, int fd, off64_t offset, off64_t size, int advice)
{
    return 0;
}

FAKE(ssize_t, pread64, int fd, void *data, size_t size, off64_t offset)
{
    const contents *bytes = &inode_of(fd)->now;
    if ((size_t)offset >= bytes->size)
        return 0;
    size = GB_MIN(size, bytes->size - (size_t)offset);
    memcpy(data, bytes->data + offset, size);
    return (ssize_t)size;
}

FAKE(ssize_t, pwritev64, int fd, const struct iovec *pieces, int piece_count, off64_t offset)
{
    const descriptor *file = descriptor_on(here, fd);
    if (!file->writes)
        return fail(EBADF);
    size_t done = 0;
    for (int i = 0; i < piece_count; done += pieces[i++].iov_len)
        file_write(file->node, pieces[i].iov_base, pieces[i].iov_len, (size_t)offset + done);
    fingerprint_add(file->node->now.data + offset, done);
    process_note_effect();
    return (ssize_t)done;
}

FAKE(ssize_t, pwrite64, int fd, const void *data, size_t size, off64_t offset)
{
    return fake_pwritev64(fd, &(struct iovec){(void *)data, size}, 1, offset);
}

FAKE(int, ftruncate64, int fd, off64_t size)
{
    file_truncate(inode_of(fd), (size_t)size);
    process_note_effect();
    return 0;
}

FAKE(int, fsync, int fd)
{
    inode *node = inode_of(fd);
    const uint64_t beginning = inode_begin_sync(node);
    sleep_for(random_in(here->sync_time / 2, 2 * here->sync_time));
    inode_end_sync(node, beginning);
    process_note_effect();
    return 0;
}

FAKE(int, fdatasync, int fd)
{
    return fake_fsync(fd);
}

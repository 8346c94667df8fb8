#include "common/storage/data_dir.h"

#include "common/base/clock.h"
#include "common/system/file.h"
#include "common/system/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { POSITION_DIGITS = 20 };

/* Snapshots first, so that none is ever left without its journal. */
static const char *const kinds[] = {GB_SNAPSHOT, GB_JOURNAL};

void gb_positions_free(gb_positions *positions)
{
    free(positions->at);
    *positions = (gb_positions){0};
}

/* Missing parents get the usual permissions, since they may come to hold other things too. */
static gb_status make_private(const char *directory, gb_error *err)
{
    GB_AUTO(gb_free) char *parent = gb_parent_of(directory);
    GB_TRY(gb_make_directories(parent, err));
    if (mkdir(directory, 0700) == 0)
        return gb_sync_parent(directory, err);
    return gb_make_directories(directory, err); /* it is there, or this says why it can't be */
}

gb_status gb_dir_lock(const char *directory, int *fd, gb_error *err)
{
    /* A process that was just killed keeps its lock until its memory has been freed. */
    enum { PATIENCE_MS = 2000, PAUSE_US = 5000 };
    GB_TRY(make_private(directory, err));
    GB_AUTO(gb_free) char *path = gb_format("%s/lock", directory);
    *fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (*fd < 0)
        return gb_fail_errno(err, "can't write %s", path);
    const int64_t deadline = gb_now_ms() + PATIENCE_MS;
    while (flock(*fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return gb_fail_errno(err, "can't lock %s", path);
        if (gb_now_ms() > deadline)
            return gb_fail(err, GB_ALREADY_EXISTS,
                           "the data directory %s is in use by another process", directory);
        usleep(PAUSE_US);
    }
    return GB_OK;
}

char *gb_dir_path(const char *directory, const char *kind, uint64_t position)
{
    return gb_format("%s/%s-%0*" PRIu64, directory, kind, POSITION_DIGITS, position);
}

static bool parse_name(const char *name, const char *kind, uint64_t *position)
{
    const size_t length = strlen(kind);
    if (strncmp(name, kind, length) != 0 || name[length] != '-')
        return false;
    const char *digits = name + length + 1;
    *position = strtoull(digits, NULL, 10);
    return strspn(digits, "0123456789") == POSITION_DIGITS && !digits[POSITION_DIGITS] &&
           *position <= INT64_MAX;
}

static bool is_ours(const char *name)
{
    static const char *const names[] = {
        "lock",        "crashes",          "recover",   GB_SNAPSHOT ".part", GB_JOURNAL ".part",
        GB_COPY_ID,    GB_COPY_ID ".part", GB_INCOMING, GB_INCOMING ".part", GB_TAKE_OVER,
        GB_STAND_ALONE};
    for (size_t i = 0; i < GB_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    uint64_t position;
    return parse_name(name, GB_SNAPSHOT, &position) || parse_name(name, GB_JOURNAL, &position) ||
           parse_name(name, GB_JOB_FILES, &position) || parse_name(name, GB_DAMAGED, &position);
}

static bool close_to_others(const char *path, const struct stat *info)
{
    return !(info->st_mode & 077) || chmod(path, info->st_mode & 07700) == 0;
}

/* A volume that belongs to someone else stays as it is, and so does a directory that holds other
 * files too, such as /tmp. Those then show no more than the names of ours. */
void gb_dir_keep_private(const char *directory)
{
    struct dirent **entries;
    struct stat info;
    const int count = scandir(directory, &entries, NULL, NULL);
    if (count < 0)
        return;
    bool shared = false;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        GB_AUTO(gb_free) char *path = gb_format("%s/%s", directory, name);
        if (!is_ours(name) || lstat(path, &info) != 0)
            shared |= strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
                      strcmp(name, "lost+found") != 0;
        else if (S_ISDIR(info.st_mode))
            gb_dir_keep_private(path);
        else if (S_ISREG(info.st_mode) && !close_to_others(path, &info))
            gb_log(GB_LOG_WARNING, "other users may be able to read %s: %s", path, strerror(errno));
        free(entries[i]);
    }
    free(entries);
    if (!shared && stat(directory, &info) == 0 && info.st_uid == geteuid() &&
        !(info.st_mode & S_ISVTX))
        close_to_others(directory, &info);
}

static int compare_positions(const void *a, const void *b)
{
    const uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

gb_status gb_dir_list(const char *directory, const char *kind, gb_positions *found, gb_error *err)
{
    struct dirent **entries;
    const int count = scandir(directory, &entries, NULL, NULL);
    if (count < 0)
        return gb_fail_errno(err, "can't list %s", directory);
    *found = (gb_positions){gb_alloc((size_t)count, sizeof *found->at), 0};
    for (int i = 0; i < count; i++) {
        found->count += parse_name(entries[i]->d_name, kind, &found->at[found->count]);
        free(entries[i]);
    }
    free(entries);
    qsort(found->at, found->count, sizeof *found->at, compare_positions);
    return GB_OK;
}

char *gb_dir_draft_path(const char *directory, const char *kind)
{
    return gb_format("%s/%s.part", directory, kind);
}

gb_status gb_dir_open_draft(const char *path, int *fd, gb_error *err)
{
    /* Always a new file: the child of a killed service may still be writing to the old one. */
    unlink(path);
    *fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return *fd >= 0 ? GB_OK : gb_fail_errno(err, "can't write %s", path);
}

static gb_status clear_before(const char *directory, uint64_t position, const char *folder,
                              gb_error *err)
{
    for (size_t k = 0; k < GB_COUNT(kinds); k++) {
        GB_AUTO_POSITIONS found = {0};
        GB_TRY(gb_dir_list(directory, kinds[k], &found, err));
        for (size_t i = 0; i < found.count && found.at[i] < position; i++) {
            GB_AUTO(gb_free) char *path = gb_dir_path(directory, kinds[k], found.at[i]);
            GB_AUTO(gb_free) char *to = folder ? gb_dir_path(folder, kinds[k], found.at[i]) : NULL;
            if ((to ? rename(path, to) : unlink(path)) != 0)
                return gb_fail_errno(err, "can't move %s away", path);
        }
    }
    return GB_OK;
}

void gb_dir_prune(const char *directory, uint64_t position)
{
    gb_error ignored; /* what is left does no harm, and the next snapshot tries again */
    clear_before(directory, position, NULL, &ignored);
}

gb_status gb_dir_move_aside(const char *directory, uint64_t position, const char *folder,
                            gb_error *err)
{
    GB_TRY(make_private(folder, err));
    return clear_before(directory, position, folder, err);
}

uint64_t gb_dir_file_bytes(const char *directory, const char *kind, uint64_t position)
{
    GB_AUTO(gb_free) char *path = gb_dir_path(directory, kind, position);
    struct stat info;
    return stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
}

uint64_t gb_dir_free_bytes(const char *directory)
{
    struct statvfs info;
    if (statvfs(directory, &info) != 0 || info.f_blocks == 0)
        return UINT64_MAX;
    return (uint64_t)info.f_bavail * info.f_frsize;
}

#include "cli/checkpoint_dir.h"

#include "cli/checkpoint_reader.h"
#include "client/client.h"
#include "common/file.h"
#include "common/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char catalog_name[] = "catalog";
static const char shard_prefix[] = "shard-";

char *checkpoint_file_path(const char *directory, int service)
{
    return service == GB_TO_MERGER ? gb_format("%s/%s", directory, catalog_name)
                                   : gb_format("%s/%s%d", directory, shard_prefix, service);
}

static bool is_checkpoint_file(DIR *directory, const char *name)
{
    const size_t prefix = strlen(shard_prefix);
    const bool of_shard = strncmp(name, shard_prefix, prefix) == 0 && name[prefix] &&
                          !name[prefix + strspn(name + prefix, "0123456789")];
    struct stat info;
    return (of_shard || strcmp(name, catalog_name) == 0) &&
           fstatat(dirfd(directory), name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(info.st_mode);
}

static void close_directory(DIR **directory)
{
    if (*directory)
        closedir(*directory);
}

/* `*occupied` is whether the target holds a checkpoint, which may be replaced. */
static gb_status check_target(const checkpoint_dir *dir, bool *occupied, gb_error *err)
{
    *occupied = false;
    GB_AUTO(close_directory) DIR *directory = opendir(dir->target);
    if (!directory)
        return errno == ENOENT ? GB_OK : gb_fail_errno(err, "can't use %s", dir->target);
    for (const struct dirent *item; (item = readdir(directory));) {
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0)
            continue;
        if (!is_checkpoint_file(directory, item->d_name))
            return gb_fail(err, GB_ALREADY_EXISTS,
                           "%s is not empty, and '%s' is no part of a checkpoint", dir->target,
                           item->d_name);
        *occupied = true;
    }
    if (*occupied && checkpoint_recognize(dir->target, err) != GB_OK)
        return gb_explain(err, "%s is not empty, and is not a checkpoint", dir->target);
    if (*occupied && !dir->replace)
        return gb_fail(err, GB_ALREADY_EXISTS, "%s holds a checkpoint; use --replace", dir->target);
    return GB_OK;
}

static char *parent_of(const char *path)
{
    GB_AUTO(gb_free) char *copy = gb_strdup(path);
    return gb_strdup(dirname(copy));
}

gb_status checkpoint_dir_plan(checkpoint_dir *dir, const char *path, bool replace, gb_error *err)
{
    /* Replace what a link points to, not the link. */
    *dir = (checkpoint_dir){realpath(path, NULL), .replace = replace};
    struct stat own, above;
    if (!dir->target && (errno != ENOENT || !*path || lstat(path, &own) == 0))
        return gb_fail_errno(err, "can't use '%s'", path);
    if (!dir->target)
        dir->target = gb_strdup(path);
    bool occupied;
    GB_TRY(check_target(dir, &occupied, err));
    GB_AUTO(gb_free) char *parent = parent_of(dir->target);
    GB_TRY(gb_make_directories(parent, err));
    if (stat(dir->target, &own) == 0 && stat(parent, &above) == 0 && own.st_dev != above.st_dev)
        return gb_fail(err, GB_IO_ERROR, "%s is a mount point; name a directory inside it",
                       dir->target);
    dir->draft = gb_format("%s/.gradbus-checkpoint-%016" PRIx64 ".part", parent, gb_entropy());
    return GB_OK;
}

void checkpoint_dir_release(checkpoint_dir *dir)
{
    gb_free(&dir->target);
    gb_free(&dir->draft);
}

gb_status checkpoint_dir_begin(const checkpoint_dir *dir, gb_error *err)
{
    gb_remove_tree(dir->draft);
    struct stat old;
    if (mkdir(dir->draft, 0777) != 0 ||
        (stat(dir->target, &old) == 0 && chmod(dir->draft, old.st_mode & 07777) != 0))
        return gb_fail_errno(err, "can't make a directory beside %s", dir->target);
    return GB_OK;
}

gb_status checkpoint_dir_publish(const checkpoint_dir *dir, gb_error *err)
{
    GB_AUTO(gb_free) char *catalog = checkpoint_file_path(dir->draft, GB_TO_MERGER);
    GB_TRY(gb_sync_parent(catalog, err));
    bool occupied;
    GB_TRY(check_target(dir, &occupied, err));
    if (occupied && renameat2(AT_FDCWD, dir->draft, AT_FDCWD, dir->target, RENAME_EXCHANGE) != 0)
        return gb_fail_errno(err, "can't replace %s in one step", dir->target);
    if (!occupied && rename(dir->draft, dir->target) != 0)
        return gb_fail_errno(err, "can't make %s", dir->target);
    return gb_sync_parent(dir->target, err);
}

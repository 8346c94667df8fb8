#include "services/shard/block_log.h"

#include "common/base/list.h"
#include "common/base/memory.h"
#include "common/storage/data_dir.h"
#include "common/system/file.h"
#include "common/system/process.h"
#include "protocol/constants.h"
#include "protocol/job_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

enum { MAGIC = 0x31626267 };

/* The block's bytes follow. */
typedef struct {
    char name[GB_MAX_FILE_NAME_BYTES + 1]; /* empty once it is removed */
    uint64_t block, generation, checksum;
    uint32_t size, magic;
} header;

typedef struct {
    header head;
    uint64_t at;
    bool trusted; /* this process wrote it, or has checked it */
} entry;

struct block_log {
    uint64_t id;
    int fd;
    char *path; /* for errors only, unless it is `lasting` */
    bool lasting;
    gb_list entries; /* by name and block */
    uint64_t end, generation;

    pthread_t syncer;
    bool syncing;
    uint64_t syncing_to;
    gb_error sync_failure; /* the thread's until it is joined */
};

static int compare(const void *key, const void *item)
{
    const block_key *wanted = key;
    const header *head = item;
    const int order = strcmp(wanted->name, head->name);
    return order ? order : (wanted->block > head->block) - (wanted->block < head->block);
}

static uint64_t checksum_of(const header *head, const void *data)
{
    return XXH3_64bits_withSeed(data, head->size, XXH3_64bits(head, offsetof(header, checksum)));
}

/* Without holes in files, the room only comes back with the job's end. */
static void forget(block_log *log, size_t index)
{
    GB_AUTO(gb_free) entry *old = gb_list_remove_at(&log->entries, index);
    if (pwrite(log->fd, "", 1, (off_t)old->at) == 1 && old->head.size)
        fallocate(log->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(old->at + sizeof(header)), old->head.size);
}

static void note(block_log *log, const header *head, bool trusted)
{
    const block_key key = {head->name, head->block};
    if (gb_list_find(&log->entries, &key, compare))
        forget(log, gb_list_position(&log->entries, &key, compare));
    if (*head->name) {
        entry *fresh = gb_alloc(1, sizeof *fresh);
        *fresh = (entry){*head, log->end, trusted};
        gb_list_insert_sorted(&log->entries, &key, compare, fresh);
    }
    log->end += sizeof *head + head->size;
    log->generation = GB_MAX(log->generation, head->generation);
}

/* A kill may have left half a block at the end. */
static gb_status scan(block_log *log, gb_error *err)
{
    const uint64_t size = (uint64_t)GB_MAX(lseek(log->fd, 0, SEEK_END), 0);
    for (header head; size - log->end >= sizeof head; note(log, &head, false)) {
        GB_TRY(gb_read_at(log->fd, log->path, &head, sizeof head, log->end, err));
        if (head.magic != MAGIC || head.name[GB_MAX_FILE_NAME_BYTES] ||
            head.size > GB_MIN(GB_FILE_BLOCK_BYTES, size - log->end - sizeof head))
            break;
    }
    return log->end == size || ftruncate(log->fd, (off_t)log->end) == 0
               ? GB_OK
               : gb_fail_errno(err, "can't write %s", log->path);
}

gb_status block_log_open(const char *folder, uint64_t id, block_log **logp, gb_error *err)
{
    GB_AUTO(block_log_close) block_log *log = gb_alloc(1, sizeof *log);
    *log = (block_log){id, -1, .lasting = folder != NULL};
    if (folder) {
        log->path = gb_dir_path(folder, GB_JOB_FILES, id);
        log->fd = open(log->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    } else {
        log->path = gb_format("a file in %s", gb_lasting_temporary_directory());
        log->fd = gb_open_nameless(gb_lasting_temporary_directory());
    }
    if (log->fd < 0)
        return gb_fail_errno(err, "can't write %s", log->path);
    GB_TRY(scan(log, err));
    *logp = GB_MOVE(log);
    return GB_OK;
}

void block_log_close(block_log **logp)
{
    block_log *log = *logp;
    if (!log)
        return;
    if (log->syncing)
        pthread_join(log->syncer, NULL);
    if (log->fd >= 0)
        close(log->fd);
    gb_list_clear(&log->entries, free);
    free(log->path);
    gb_free(logp);
}

static void *close_log(void *log)
{
    block_log_close(&(block_log *){log});
    return NULL;
}

/* Freeing gigabytes takes the kernel seconds. */
void block_log_erase(block_log **logp)
{
    block_log *log = GB_MOVE(*logp);
    if (log->lasting)
        unlink(log->path);
    pthread_t closer;
    if (gb_thread_start(&closer, close_log, log, &(gb_error){0}) == GB_OK)
        pthread_detach(closer);
    else
        close_log(log);
}

/* The journal needs the last of the disk more. */
static gb_status check_room(const block_log *log, gb_error *err)
{
    enum { SPARE_SHARE = 20, MOST_SPARE_BYTES = 256 << 20 };
    struct statvfs disk;
    if (fstatvfs(log->fd, &disk) == 0 &&
        disk.f_bavail * disk.f_frsize <
            GB_MIN(disk.f_blocks * disk.f_frsize / SPARE_SHARE, MOST_SPARE_BYTES))
        return gb_fail(err, GB_DISK_FULL, "the disk is nearly full, at %s", log->path);
    return GB_OK;
}

static gb_status append(block_log *log, block_key key, uint64_t generation, const void *data,
                        size_t size, gb_error *err)
{
    header head = {"", key.block, generation, 0, (uint32_t)size, MAGIC};
    snprintf(head.name, sizeof head.name, "%s", key.name);
    head.checksum = checksum_of(&head, data);
    GB_TRY(gb_write_at(log->fd, log->path, data, size, log->end + sizeof head, err));
    GB_TRY(gb_write_at(log->fd, log->path, &head, sizeof head, log->end, err));
    note(log, &head, true);
    return GB_OK;
}

static gb_status verify(const block_log *log, entry *found, gb_error *err)
{
    if (found->trusted)
        return GB_OK;
    GB_AUTO(gb_free) void *whole = gb_resize(NULL, found->head.size + 1, 1);
    GB_TRY(
        gb_read_at(log->fd, log->path, whole, found->head.size, found->at + sizeof(header), err));
    if (checksum_of(&found->head, whole) != found->head.checksum)
        return gb_fail(err, GB_MALFORMED, "the job's file '%s' is damaged in %s", found->head.name,
                       log->path);
    found->trusted = true;
    return GB_OK;
}

gb_status block_log_put_again(block_log *log, block_key key, uint64_t generation, const void *data,
                              size_t size, gb_error *err)
{
    entry *old = gb_list_find(&log->entries, &key, compare);
    if (old && (old->head.generation > generation ||
                (old->head.generation == generation && verify(log, old, err) == GB_OK)))
        return GB_OK;
    return append(log, key, generation, data, size, err);
}

gb_status block_log_put(block_log *log, block_key key, uint64_t generation, const void *data,
                        size_t size, gb_error *err)
{
    if (generation < log->generation)
        return gb_fail(err, GB_FAILED, "the stage that writes '%s' is void", key.name);
    const entry *old = gb_list_find(&log->entries, &key, compare);
    if (old && old->trusted && old->head.generation == generation)
        return GB_OK;
    GB_TRY(check_room(log, err));
    return append(log, key, generation, data, size, err);
}

size_t block_log_count(const block_log *log)
{
    return log->entries.count;
}

block_key block_log_key_at(const block_log *log, size_t index, uint64_t *generation)
{
    const header *head = log->entries.items[index];
    *generation = head->generation;
    return (block_key){head->name, head->block};
}

int64_t block_log_size(const block_log *log, block_key key)
{
    const entry *found = gb_list_find(&log->entries, &key, compare);
    return found ? (int64_t)found->head.size : -1;
}

gb_status block_log_read(block_log *log, block_key key, size_t offset, void *data, size_t size,
                         gb_error *err)
{
    entry *found = gb_list_find(&log->entries, &key, compare);
    GB_TRY(verify(log, found, err));
    return gb_read_at(log->fd, log->path, data, size, found->at + sizeof(header) + offset, err);
}

void block_log_remove(block_log *log, const char *stem, uint64_t generation)
{
    for (size_t i = log->entries.count; i-- > 0;) {
        const header *head = log->entries.items[i];
        if (head->generation <= generation && gb_file_name_is_of(head->name, stem))
            forget(log, i);
    }
}

static void *sync_log(void *argument)
{
    block_log *log = argument;
    if (fdatasync(log->fd) != 0)
        gb_fail_errno(&log->sync_failure, "can't write %s", log->path);
    else
        gb_sync_parent(log->path, &log->sync_failure);
    return NULL;
}

gb_status block_log_sync(block_log *log, bool *synced, gb_error *err)
{
    *synced = false;
    if (log->syncing && pthread_tryjoin_np(log->syncer, NULL) != 0)
        return GB_OK;
    log->syncing = false;
    if (log->sync_failure.code != GB_OK)
        return (*err = log->sync_failure).code;
    *synced = !log->lasting || log->syncing_to == log->end;
    if (*synced)
        return GB_OK;
    GB_TRY(gb_thread_start(&log->syncer, sync_log, log, err));
    log->syncing = true;
    log->syncing_to = log->end;
    return GB_OK;
}

gb_status block_log_flush(const block_log *log, gb_error *err)
{
    const int fd = open(log->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) /* the parent may have erased it since */
        return errno == ENOENT ? GB_OK : gb_fail_errno(err, "can't write %s", log->path);
    const gb_status status = fdatasync(fd) == 0 ? gb_sync_parent(log->path, err)
                                                : gb_fail_errno(err, "can't write %s", log->path);
    close(fd);
    return status;
}

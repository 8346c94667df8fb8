/* The blocks that a shard holds of one job's files, appended to one file on its disk. A block is
 * written once, and whoever writes it again writes the same bytes. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* Its first member is its id, for gb_compare_id. */
typedef struct block_log block_log;

typedef struct {
    const char *name; /* of at most GB_MAX_FILE_NAME_BYTES */
    uint64_t block;
} block_key;

/* Opens it in `folder`, or makes it. Without a folder it is a temporary file that has no name. */
gb_status block_log_open(const char *folder, uint64_t id, block_log **log, gb_error *err);
void block_log_close(block_log **logp);
/* Closes it for good. */
void block_log_erase(block_log **logp);

/* Refuses a block from before the latest generation that it has seen. */
gb_status block_log_put(block_log *log, block_key key, uint64_t generation, const void *data,
                        size_t size, gb_error *err);
/* For a replay. The log may have the block already, whole or torn, or a later generation of it. */
gb_status block_log_put_again(block_log *log, block_key key, uint64_t generation, const void *data,
                              size_t size, gb_error *err);
/* Its blocks in order of name and number. A key lasts until the log changes. */
size_t block_log_count(const block_log *log);
block_key block_log_key_at(const block_log *log, size_t index, uint64_t *generation);
/* -1 if it lacks the block. */
int64_t block_log_size(const block_log *log, block_key key);
/* Within the block's size. */
gb_status block_log_read(block_log *log, block_key key, size_t offset, void *data, size_t size,
                         gb_error *err);
/* The blocks of the files that gb_file_name_is_of finds for `stem`, up to that generation. */
void block_log_remove(block_log *log, const char *stem, uint64_t generation);

/* Whether all is on the disk. If not, a thread puts it there. */
gb_status block_log_sync(block_log *log, bool *synced, gb_error *err);
/* Waits until it is. A forked child may call it, though it has closed the parent's files. */
gb_status block_log_flush(const block_log *log, gb_error *err);

/* A shard's share of the files of jobs. The merger knows which are still open.
 *
 * They are beside the saved state. A shard with copies also journals each change to them, so that
 * followers make it too. The files may be ahead of the record that is replayed, so a replay must
 * end with the same blocks however many of the records they already have. */
#pragma once

#include "common/base/list.h"
#include "common/server/service.h"

typedef struct {
    const char *folder; /* the data directory, or NULL */
    gb_outbox *out;
    bool opened;
    gb_list logs; /* block_log, by id */
} shard_files;

/* Finds those that are on the disk, unless it has. */
gb_status shard_files_open(shard_files *files, gb_error *err);
void shard_files_release(shard_files *files);

/* For a snapshot, after which the journal may no longer have their blocks. */
gb_status shard_files_flush(const shard_files *files, gb_error *err);

/* Asks about them in a heartbeat, and erases those that the reply says are closed. */
void shard_files_ask(const shard_files *files, gb_node heartbeat);
void shard_files_hear(shard_files *files, gb_node reply);

gb_status shard_files_put(shard_files *files, gb_call *call, gb_error *err);
gb_status shard_files_read(shard_files *files, gb_call *call, gb_error *err);
gb_status shard_files_remove(shard_files *files, gb_call *call, gb_error *err);
gb_status shard_files_erase(shard_files *files, gb_call *call, gb_error *err);
gb_status shard_files_sync(shard_files *files, gb_call *call, gb_error *err);

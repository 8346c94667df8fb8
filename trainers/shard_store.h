/* A job's files on a cluster's shards. Each block of a file lies on one shard, chosen by its name
 * and number. If that shard is removed, its heir takes the block. */
#pragma once

#include "client/client.h"
#include "trainers/job_files.h"

/* Opens a new set at the merger, on the shards that are up. There must be one. It caches only
 * what is read with `keeps`. */
gb_status shard_store_create(gb_client *client, uint64_t id, gb_node shards, const char *cache_dir,
                             job_files **files, gb_error *err);

/* `place` is from shard_store_describe. With a `cache_dir`, it keeps what it writes, and what is
 * read with `keeps`, in a file there that has no name. The client must outlive it. */
gb_status shard_store_open(gb_client *client, gb_node place, const char *cache_dir,
                           job_files **files, gb_error *err);

void shard_store_describe(const job_files *files, gb_node place);
uint64_t shard_store_id(const job_files *files);
/* Whether `files`, which may be NULL, are what opening `place` would give. */
bool shard_store_is_at(const job_files *files, gb_node place);

/* Has the shards begin what the next function waits for. */
void shard_store_start_sync(job_files *files);
/* Waits until all that was written survives a power loss. */
gb_status shard_store_sync(job_files *files, gb_error *err);

/* Threads that share the files take turns with the client. These are for its other users. */
void shard_store_lock(job_files *files);
bool shard_store_try_lock(job_files *files);
void shard_store_unlock(job_files *files);

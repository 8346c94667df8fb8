/* Taking and restoring checkpoints. */
#pragma once

#include "backup/checkpoint/directory.h"
#include "backup/cleanup.h"
#include "client/client.h"
#include "common/system/options.h"

/* All zeros saves every object. */
typedef struct {
    gb_strings only; /* the old checkpoint's other objects are copied into the new one */
    bool force;      /* replace even objects that the cluster has lost or never had */
    backup_hooks hooks;
    /* Called in each attempt once its moment is fixed, before any data is copied. */
    gb_status (*viewed)(void *context, gb_error *err);
    void *context;
} checkpoint_options;

/* Fills the draft that checkpoint_dir_plan named, puts it in place, and leaves no draft behind.
 * `summary` may be NULL; it gets `directory`, `bytes`, `objects` and perhaps `kept`. */
gb_status checkpoint_save(gb_client *client, const checkpoint_dir *dir,
                          const checkpoint_options *options, gb_msg **summary, gb_error *err);

/* All zeros restores every object, and refuses a name that is in use. */
typedef struct {
    gb_strings only;
    bool replace;
    backup_hooks hooks;
    void (*before_commit)(gb_client *client);
} restore_options;

/* Restores all of the objects or none, with new ids. `summary` is as above. */
gb_status checkpoint_restore(gb_client *client, const char *path, const restore_options *options,
                             gb_msg **summary, gb_error *err);

/* What becomes of an object with a slice on the shard, if the checkpoint lacks it. */
typedef enum { MISSING_REFUSE, MISSING_KEEP, MISSING_DROP } missing_rule;

typedef struct {
    uint32_t shard;
    missing_rule missing;
    bool dry_run;
    double timeout; /* for the shard to take its orders */
} shard_restore_options;

/* Refills the slices of a shard that has lost its data. Objects keep their ids, and the other
 * shards their data. `path` may be NULL. `summary` gets `directory`, `shard`, and the names of the
 * objects that are `restored`, `kept`, `dropped` or, in a dry run that has no rule for them,
 * `missing`. */
gb_status checkpoint_restore_shard(gb_client *client, const char *path,
                                   const shard_restore_options *options, gb_msg **summary,
                                   gb_error *err);

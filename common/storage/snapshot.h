/* A snapshot: a stream file with a label, then whatever the service saves. */
#pragma once

#include "common/storage/history.h"
#include "common/storage/store_options.h"

typedef struct {
    const gb_store_options *service;
    uint64_t salt; /* of the directory's journal */
    uint64_t position;
    uint64_t records; /* before that position */
    gb_history *history;
} gb_snapshot;

/* Loads the file at `snapshot->position` into the service, and fills in the rest. */
gb_status gb_snapshot_load(gb_snapshot *snapshot, gb_error *err);

/* Writes and publishes the snapshot in this thread. */
gb_status gb_snapshot_save(const gb_snapshot *snapshot, gb_error *err);

/* The same in two steps, on an open draft. Publishing syncs the draft and gives it its name. */
gb_status gb_snapshot_write(const gb_snapshot *snapshot, int fd, const char *draft, gb_error *err);
gb_status gb_snapshot_publish(const gb_snapshot *snapshot, int fd, const char *draft,
                              gb_error *err);

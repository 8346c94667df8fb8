/* A service's data directory: a snapshot of its state, and a journal of the records since. Shard
 * and merger use it alike, through the server loop. */
#pragma once

#include "common/storage/history.h"
#include "common/storage/store_options.h"

typedef struct gb_store gb_store;

/* Locks the directory, then loads and replays. A new directory gets a first snapshot. */
gb_status gb_store_open(const gb_store_options *options, gb_store **store, gb_error *err);
void gb_store_destroy(gb_store **storep);

/* Loads and replays again, into a service that has been cleared. After an error, only destroy it.
 */
gb_status gb_store_reload(gb_store *store, gb_error *err);
const gb_store_options *gb_store_settings(const gb_store *store);

/* Call before applying the record. Once it returns, a kill can't lose the record. After an error
 * (GB_DISK_FULL, say) the journal is as it was, and a later call may succeed. */
gb_status gb_store_append(gb_store *store, uint8_t kind, gb_msg *record, gb_error *err);

/* Takes back the record just appended, which was refused and changed nothing. */
void gb_store_retract(gb_store *store);

/* Reports how long the record just appended took to apply, which a replay would take again. */
void gb_store_applied(gb_store *store, double seconds);

/* Whether a replay would now pass its budget, so that clients' changes must wait for the snapshot
 * that is under way. */
bool gb_store_is_behind(const gb_store *store);

/* Journals that the records from here on belong to this epoch, whose `after` it fills in. */
gb_status gb_store_begin_epoch(gb_store *store, gb_epoch epoch, gb_error *err);
const gb_history *gb_store_history(const gb_store *store);

/* Positions in this file count records, and so mean the same on every copy of a service. These are
 * the one after the last record, and the one up to which records may be acknowledged. */
uint64_t gb_store_end(const gb_store *store);
uint64_t gb_store_synced(const gb_store *store);

/* The position up to which the records survive a power loss. A start that finds fewer has been
 * given older or damaged files. */
uint64_t gb_store_durable(const gb_store *store);

/* Waits until all records may be acknowledged. An error is fatal to the service. */
gb_status gb_store_commit(gb_store *store, gb_error *err);

/* The same without the wait, between records: the first begins a sync of all so far, unless one is
 * under way or `position` is synced, and the second takes note if it is done. */
void gb_store_start_sync(gb_store *store, uint64_t position);
gb_status gb_store_collect_sync(gb_store *store, gb_error *err);

/* Becomes readable when the sync under way is done; -1 if there is none. */
int gb_store_sync_fd(const gb_store *store);

/* Call between groups of records, and a few times a second: starts a snapshot in the background
 * when one is due, and finishes one that is done. A failed snapshot is logged and tried again. */
void gb_store_maintain(gb_store *store);

/* While a record is only half applied, no snapshot may begin. */
void gb_store_defer_snapshots(gb_store *store, bool defers);

/* Writes a snapshot now, unless the journal is empty, so that the next start replays nothing. */
gb_status gb_store_save(gb_store *store, gb_error *err);

typedef struct {
    uint64_t journal_records, journal_bytes, journal_budget; /* since the last snapshot */
    double replay_seconds, replay_budget;
    uint64_t replayed_records, set_aside_records; /* at start-up */
    uint64_t snapshots, snapshot_bytes;
    bool snapshot_running;
    const char *snapshot_error; /* NULL unless snapshots fail */
} gb_store_stats;

gb_store_stats gb_store_measure(const gb_store *store);

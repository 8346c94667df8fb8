/* What the files behind store.h, shipping.h and intake.h share. */
#pragma once

#include "common/storage/bookmarks.h"
#include "common/storage/crash_notes.h"
#include "common/storage/journal.h"
#include "common/storage/recent.h"
#include "common/storage/saver.h"

/* What a start would have to replay. */
typedef struct {
    uint64_t records, bytes;
    double apply_seconds;
} gb_backlog;

struct gb_store {
    gb_store_options options;
    int lock;
    gb_journal journal;
    gb_crash_notes *crashes;
    gb_frame appended; /* the header of the last record */
    gb_backlog backlog;
    uint64_t replayed, set_aside; /* records, at start-up */

    gb_history history;
    gb_bookmarks bookmarks;
    gb_recent recent;
    uint64_t pinned;       /* a follower has yet to read from this position on; 0 if none has */
    uint64_t shipped_from; /* no file before this position is fit to be shipped */

    uint64_t snapshot_position, snapshot_records, snapshot_bytes; /* of the newest snapshot */
    uint64_t snapshots_taken;
    bool defers_snapshots;
    gb_saver *saver;
    gb_backlog being_saved;
    int64_t began_ms, retry_ms;
    unsigned segments_begun; /* since the newest snapshot */
    unsigned failures;       /* of snapshots, in a row */
    gb_error failure;        /* the last of them */

    uint64_t free_bytes, free_bytes_position; /* on the disk, and the journal's end by then */
};

/* Appends a record whose frame is ready. */
gb_status gb_store_append_framed(struct gb_store *store, gb_framed record, gb_error *err);

/* Gives a record that is in the journal to the history or to the service. */
gb_status gb_store_replay(struct gb_store *store, uint8_t kind, gb_msg *record, bool set_aside,
                          gb_error *err);

/* Goes on in a new segment, and describes the snapshot that belongs before it. */
gb_status gb_store_begin_segment(struct gb_store *store, uint64_t base, gb_error *err);
gb_snapshot gb_store_describe_snapshot(struct gb_store *store);

/* Loads and replays a locked directory, or sets up a new one. */
gb_status gb_store_start_up(struct gb_store *store, gb_error *err);

#include "common/storage/store.h"

#include "common/base/clock.h"
#include "common/storage/data_dir.h"
#include "common/storage/store_private.h"
#include "common/system/log.h"

#include <signal.h>
#include <unistd.h>

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* The default budgets, which docs/reference/storage.md states. */
#define REPLAY_SECONDS_PER_GIB 10.0
#define JOURNAL_BASE_BYTES (256 * MIB)
#define JOURNAL_BYTES_PER_STATE_BYTE 4

/* What a replay is taken to cost, with room to spare. */
#define APPLY_MARGIN 1.25
#define READ_BYTES_PER_SECOND 500e6
#define SECONDS_PER_RECORD 3e-6

/* How much more of the journal is kept for a follower that is catching up. */
#define PINNED_BUDGETS 4

enum { RETRY_MS = 250, MOST_DOUBLINGS = 14 };

gb_status gb_store_open(const gb_store_options *options, gb_store **store, gb_error *err)
{
    signal(SIGXFSZ, SIG_IGN); /* a file-size limit is then a full disk, not the end */
    GB_AUTO(gb_store_destroy) gb_store *fresh = gb_alloc(1, sizeof *fresh);
    fresh->options = *options;
    fresh->options.directory = gb_strdup(options->directory);
    fresh->options.owner = gb_strdup(options->owner);
    fresh->lock = -1;
    fresh->journal = gb_journal_make(fresh->options.directory, options->syncs);
    fresh->free_bytes = UINT64_MAX;
    GB_TRY(gb_dir_lock(options->directory, &fresh->lock, err));
    gb_dir_keep_private(options->directory);
    GB_TRY(gb_store_start_up(fresh, err));
    *store = GB_MOVE(fresh);
    return GB_OK;
}

static void close_files(gb_store *store)
{
    gb_error ignored;
    if (store->saver)
        gb_saver_end(&store->saver, &ignored);
    gb_crash_notes_destroy(&store->crashes);
    gb_journal_close(&store->journal);
    gb_bookmarks_release(&store->bookmarks);
    gb_recent_release(&store->recent);
}

gb_status gb_store_reload(gb_store *store, gb_error *err)
{
    close_files(store);
    const gb_store_options options = store->options;
    *store = (gb_store){options, store->lock, gb_journal_make(options.directory, options.syncs),
                        .free_bytes = UINT64_MAX};
    return gb_store_start_up(store, err);
}

const gb_store_options *gb_store_settings(const gb_store *store)
{
    return &store->options;
}

void gb_store_destroy(gb_store **storep)
{
    gb_store *store = *storep;
    if (!store)
        return;
    close_files(store);
    if (store->lock >= 0)
        close(store->lock);
    gb_free(&store->options.directory);
    gb_free(&store->options.owner);
    gb_free(storep);
}

/* The state may have grown since the last snapshot, as the one being written shows. */
static uint64_t state_bytes(const gb_store *store)
{
    return GB_MAX(store->snapshot_bytes, store->saver ? gb_saver_bytes_written(store->saver) : 0);
}

static double replay_budget(const gb_store *store)
{
    if (store->options.replay_budget > 0)
        return store->options.replay_budget;
    return REPLAY_SECONDS_PER_GIB * (double)GB_MAX(state_bytes(store), GIB) / GIB;
}

static uint64_t journal_budget(const gb_store *store)
{
    if (store->options.journal_budget > 0)
        return store->options.journal_budget;
    return JOURNAL_BASE_BYTES + JOURNAL_BYTES_PER_STATE_BYTE * state_bytes(store);
}

static double replay_seconds(const gb_backlog *backlog)
{
    return backlog->apply_seconds * APPLY_MARGIN + (double)backlog->bytes / READ_BYTES_PER_SECOND +
           (double)backlog->records * SECONDS_PER_RECORD;
}

/* The larger share of the two budgets that is used: at 1/2 a snapshot begins, at 1 changes wait. */
static double budget_used(const gb_store *store)
{
    return GB_MAX(replay_seconds(&store->backlog) / replay_budget(store),
                  (double)store->backlog.bytes / (double)journal_budget(store));
}

bool gb_store_is_behind(const gb_store *store)
{
    return store->failures == 0 && budget_used(store) >= 1;
}

gb_status gb_store_append_framed(gb_store *store, gb_framed record, gb_error *err)
{
    gb_crash_notes_disarm();
    if (store->failures > 0 && budget_used(store) >= 1)
        return gb_fail(err, store->failure.code == GB_DISK_FULL ? GB_DISK_FULL : GB_UNAVAILABLE,
                       "the journal is at its budget, and snapshots fail: %s", store->failure.text);
    gb_journal *journal = &store->journal;
    gb_bookmarks_offer(&store->bookmarks,
                       (gb_bookmark){journal->records, journal->end, journal->base});
    GB_TRY(gb_journal_append(journal, record, &store->appended, err));
    store->backlog.records++;
    store->backlog.bytes += sizeof store->appended + store->appended.size;
    gb_crash_notes_arm(store->crashes, &store->appended, true);
    return GB_OK;
}

gb_status gb_store_append(gb_store *store, uint8_t kind, gb_msg *record, gb_error *err)
{
    gb_framed framed = gb_frame_message(record);
    framed.header.kind = kind;
    GB_TRY(gb_store_append_framed(store, framed, err));
    if (store->pinned)
        gb_recent_offer(&store->recent, &store->appended, record);
    return GB_OK;
}

gb_status gb_store_replay(gb_store *store, uint8_t kind, gb_msg *record, bool set_aside,
                          gb_error *err)
{
    if (kind == GB_RECORD_EPOCH)
        return gb_history_add(&store->history, gb_root(record), err);
    return store->options.replay(store->options.context, kind, record, set_aside, err);
}

gb_status gb_store_begin_epoch(gb_store *store, gb_epoch epoch, gb_error *err)
{
    GB_AUTO_MSG *record = gb_msg_new();
    epoch.after = store->journal.records;
    gb_epoch_write(&epoch, gb_root(record));
    GB_TRY(gb_store_append(store, GB_RECORD_EPOCH, record, err));
    gb_store_applied(store, 0);
    return gb_history_add(&store->history, gb_root(record), err);
}

const gb_history *gb_store_history(const gb_store *store)
{
    return &store->history;
}

void gb_store_retract(gb_store *store)
{
    gb_crash_notes_disarm();
    gb_recent_keep(&store->recent, 0, store->appended.position);
    gb_journal_retract(&store->journal, store->appended.position);
    store->backlog.records--;
    store->backlog.bytes -= sizeof store->appended + store->appended.size;
}

void gb_store_applied(gb_store *store, double seconds)
{
    gb_crash_notes_disarm();
    store->backlog.apply_seconds += seconds;
}

gb_status gb_store_commit(gb_store *store, gb_error *err)
{
    gb_crash_notes_disarm();
    return gb_journal_commit(&store->journal, err);
}

uint64_t gb_store_end(const gb_store *store)
{
    return store->journal.records;
}

uint64_t gb_store_synced(const gb_store *store)
{
    return store->journal.syncs ? store->journal.synced_records : store->journal.records;
}

uint64_t gb_store_durable(const gb_store *store)
{
    return GB_MAX(store->journal.synced_records, store->snapshot_records);
}

void gb_store_start_sync(gb_store *store, uint64_t position)
{
    gb_journal_start_sync(&store->journal, position);
}

gb_status gb_store_collect_sync(gb_store *store, gb_error *err)
{
    gb_crash_notes_disarm();
    return gb_journal_collect_sync(&store->journal, err);
}

int gb_store_sync_fd(const gb_store *store)
{
    return store->journal.sync.end ? gb_syncer_fd(store->journal.syncer) : -1;
}

static bool segment_has_records(const gb_store *store)
{
    return store->journal.end - store->journal.base > GB_EMPTY_SEGMENT_BYTES;
}

gb_status gb_store_begin_segment(gb_store *store, uint64_t base, gb_error *err)
{
    gb_journal *journal = &store->journal;
    GB_TRY(gb_journal_begin_segment(journal, base, err));
    gb_bookmarks_offer(&store->bookmarks, (gb_bookmark){journal->records, journal->end, base});
    return GB_OK;
}

gb_snapshot gb_store_describe_snapshot(gb_store *store)
{
    const gb_journal *journal = &store->journal;
    return (gb_snapshot){&store->options, journal->salt, journal->base, journal->records,
                         &store->history};
}

/* A snapshot lies between two segments, so that whole files can be dropped later. */
static gb_status prepare_snapshot(gb_store *store, gb_snapshot *snapshot, gb_error *err)
{
    gb_journal *journal = &store->journal;
    store->began_ms = gb_now_ms();
    store->being_saved = store->backlog;
    if (segment_has_records(store) || journal->base < store->shipped_from) {
        GB_TRY(gb_store_begin_segment(store, journal->end, err));
        store->segments_begun++;
    }
    *snapshot = gb_store_describe_snapshot(store);
    return GB_OK;
}

static void note_success(gb_store *store)
{
    if (store->failures > 0)
        gb_log(GB_LOG_INFO, "snapshots succeed again");
    store->failures = store->segments_begun = 0;
    store->snapshots_taken++;
    gb_journal_note_snapshot(&store->journal);
    store->snapshot_position = store->journal.base;
    store->snapshot_records = store->journal.base_records;
    store->snapshot_bytes =
        gb_dir_file_bytes(store->options.directory, GB_SNAPSHOT, store->snapshot_position);
    store->backlog.records -= store->being_saved.records;
    store->backlog.bytes -= store->being_saved.bytes;
    store->backlog.apply_seconds -= store->being_saved.apply_seconds;
}

static void note_failure(gb_store *store, const gb_error *err)
{
    if (store->failures++ == 0 || err->code != store->failure.code)
        gb_log(GB_LOG_ERROR, "a snapshot failed, and will be tried again: %s", err->text);
    store->failure = *err;
    const int64_t now = gb_now_ms();
    store->retry_ms = now + GB_MAX(RETRY_MS, now - store->began_ms);
}

/* The position before which files may go when the next snapshot begins. */
static uint64_t give_up_old_files(gb_store *store, bool needs_room)
{
    uint64_t base = store->snapshot_position, next;
    const uint64_t most = GB_MAX(PINNED_BUDGETS * journal_budget(store), JOURNAL_BASE_BYTES);
    if (needs_room || !store->pinned || store->pinned > base ||
        store->journal.end - store->pinned > GB_MIN(most, store->free_bytes / 2) ||
        !gb_bookmarks_segment(&store->bookmarks, store->pinned, &base, &next))
        base = store->snapshot_position;
    gb_bookmarks_forget(&store->bookmarks, base);
    return base;
}

static gb_status save_in_foreground(gb_store *store, gb_error *err)
{
    gb_snapshot snapshot;
    gb_dir_prune(store->options.directory, give_up_old_files(store, true));
    GB_TRY(prepare_snapshot(store, &snapshot, err));
    GB_TRY(gb_snapshot_save(&snapshot, err));
    note_success(store);
    return GB_OK;
}

static gb_status begin_snapshot(gb_store *store, gb_error *err)
{
    gb_snapshot snapshot;
    gb_status status = prepare_snapshot(store, &snapshot, err);
    if (status == GB_OK)
        status = gb_saver_start(snapshot, give_up_old_files(store, false), &store->saver, err);
    if (status == GB_DISK_FULL)
        gb_dir_prune(store->options.directory, give_up_old_files(store, true));
    if (status != GB_OUT_OF_MEMORY)
        return status;
    gb_log(GB_LOG_WARNING, "requests must wait for this snapshot: %s", err->text);
    return save_in_foreground(store, err);
}

/* On a small disk, the journal must give way while there is still room for a snapshot. */
static bool crowds_the_disk(gb_store *store)
{
    if (store->backlog.bytes < GB_MAX(MIB, store->snapshot_bytes / 2))
        return false;
    if (store->journal.end - store->free_bytes_position >= MIB / 4) {
        store->free_bytes = gb_dir_free_bytes(store->options.directory);
        store->free_bytes_position = store->journal.end;
    }
    return store->free_bytes / 2 < store->backlog.bytes + store->snapshot_bytes;
}

static bool snapshot_is_due(gb_store *store)
{
    const bool is_wanted = store->snapshot_position < store->shipped_from;
    if (store->backlog.records == 0 && !is_wanted)
        return false;
    if (store->failures == 0)
        return is_wanted || budget_used(store) >= 0.5 || crowds_the_disk(store);
    /* Tries that each leave a segment behind grow ever rarer, unless changes are being refused. */
    const bool can_wait = segment_has_records(store) && budget_used(store) < 1;
    const int64_t extra_ms = (int64_t)RETRY_MS << GB_MIN(store->segments_begun, MOST_DOUBLINGS);
    return gb_now_ms() >= store->retry_ms + (can_wait ? extra_ms : 0);
}

void gb_store_defer_snapshots(gb_store *store, bool defers)
{
    store->defers_snapshots = defers;
}

void gb_store_maintain(gb_store *store)
{
    gb_error err;
    gb_crash_notes_disarm();
    if (store->saver && gb_saver_is_done(store->saver)) {
        if (gb_saver_end(&store->saver, &err) == GB_OK)
            note_success(store);
        else
            note_failure(store, &err);
    }
    if (!store->saver && !store->defers_snapshots && snapshot_is_due(store) &&
        begin_snapshot(store, &err) != GB_OK)
        note_failure(store, &err);
}

gb_status gb_store_save(gb_store *store, gb_error *err)
{
    gb_crash_notes_disarm();
    if (store->saver && gb_saver_end(&store->saver, err) == GB_OK)
        note_success(store);
    return store->backlog.records == 0 ? GB_OK : save_in_foreground(store, err);
}

gb_store_stats gb_store_measure(const gb_store *store)
{
    return (gb_store_stats){
        .journal_records = store->backlog.records,
        .journal_bytes = store->backlog.bytes,
        .journal_budget = journal_budget(store),
        .replay_seconds = GB_MAX(replay_seconds(&store->backlog), 0),
        .replay_budget = replay_budget(store),
        .replayed_records = store->replayed,
        .set_aside_records = store->set_aside,
        .snapshots = store->snapshots_taken,
        .snapshot_bytes = store->snapshot_bytes,
        .snapshot_running = store->saver != NULL,
        .snapshot_error = store->failures > 0 ? store->failure.text : NULL,
    };
}

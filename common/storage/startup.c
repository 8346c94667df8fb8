#include "common/storage/store_private.h"

#include "common/base/clock.h"
#include "common/storage/copy_id.h"
#include "common/storage/data_dir.h"
#include "common/storage/intake.h"
#include "common/storage/replay.h"
#include "common/storage/store.h"
#include "common/storage/stream_file.h"
#include "common/system/file.h"
#include "common/system/log.h"
#include "common/system/process.h"

#include <inttypes.h>
#include <sys/random.h>
#include <unistd.h>

enum { CRASHES_TO_SET_ASIDE = 2 };

typedef struct {
    gb_store *store;
    const char *directory;
    char *marker;    /* the file that the operator makes, to go on from the last good state */
    bool recovering; /* it is there */
    bool gave_up;    /* records that may have been acknowledged */
    gb_positions snapshots, segments;
} startup;

static void startup_free(startup *run)
{
    free(run->marker);
    gb_positions_free(&run->snapshots);
    gb_positions_free(&run->segments);
}

/* Starts a segment with a snapshot of the present state before it. */
static gb_status begin_afresh(gb_store *store, uint64_t position, gb_error *err)
{
    gb_journal_close(&store->journal);
    gb_bookmarks_release(&store->bookmarks);
    GB_TRY(gb_store_begin_segment(store, position, err));
    const gb_snapshot snapshot = gb_store_describe_snapshot(store);
    GB_TRY(gb_snapshot_save(&snapshot, err));
    store->snapshot_position = position;
    store->snapshot_records = store->journal.synced_records = snapshot.records;
    store->backlog = (gb_backlog){0};
    return GB_OK;
}

/* A first start that was cut short leaves at most an empty first segment. */
static bool is_new(const startup *run)
{
    const gb_positions *segments = &run->segments;
    return run->snapshots.count == 0 &&
           (segments->count == 0 ||
            (segments->count == 1 && segments->at[0] == 0 &&
             gb_dir_file_bytes(run->directory, GB_JOURNAL, 0) <= GB_EMPTY_SEGMENT_BYTES));
}

static gb_status set_up_new(const startup *run, gb_error *err)
{
    gb_store *store = run->store;
    if (getentropy(&store->journal.salt, sizeof store->journal.salt) != 0)
        return gb_fail_errno(err, "can't get random bytes");
    if (run->recovering)
        unlink(run->marker);
    GB_TRY(gb_copy_id_forget(run->directory, err));
    GB_TRY(gb_crash_notes_open(run->directory, UINT64_MAX, &store->crashes, err));
    return begin_afresh(store, 0, err);
}

/* A long path must not push the advice out of the error. */
static const char *marker_to_quote(const startup *run, const gb_error *err)
{
    enum { ADVICE_BYTES = 120 };
    const bool fits = strlen(err->text) + strlen(run->marker) + ADVICE_BYTES < sizeof err->text;
    return fits ? run->marker : "DATA_DIR/recover";
}

/* Adds the way to go on to the damage in `err`, given that so many snapshots may still be good. */
static gb_status advise(const startup *run, size_t snapshots_left, gb_error *err)
{
    if (snapshots_left == 0)
        return gb_fail(err, GB_MALFORMED,
                       "%s. Nothing was changed. No good snapshot is left: move the directory "
                       "away, start empty and restore a checkpoint",
                       err->text);
    return gb_fail(err, GB_MALFORMED,
                   "%s. Nothing was changed. To go on from the last good state, run `touch %s` and "
                   "start again",
                   err->text, marker_to_quote(run, err));
}

/* A load can't be undone, so recovery checks a snapshot before it takes it. */
static gb_status choose_snapshot(const startup *run, size_t *index, gb_error *err)
{
    gb_error_set(err, GB_MALFORMED, "%s has a journal, but its snapshot is missing",
                 run->directory);
    for (*index = run->snapshots.count; (*index)-- > 0;) {
        GB_AUTO(gb_free)
        char *path = gb_dir_path(run->directory, GB_SNAPSHOT, run->snapshots.at[*index]);
        const gb_status status = run->recovering ? gb_stream_file_verify(path, err) : GB_OK;
        if (status != GB_MALFORMED)
            return status;
        gb_log(GB_LOG_WARNING, "recovering: %s", err->text);
    }
    return advise(run, 0, err);
}

static gb_status load_snapshot(const startup *run, gb_error *err)
{
    size_t index;
    GB_TRY(choose_snapshot(run, &index, err));
    gb_snapshot snapshot = {&run->store->options, .position = run->snapshots.at[index],
                            .history = &run->store->history};
    const gb_status status = gb_snapshot_load(&snapshot, err);
    run->store->journal.salt = snapshot.salt;
    run->store->snapshot_position = snapshot.position;
    run->store->snapshot_records = run->store->journal.records = snapshot.records;
    return status == GB_MALFORMED ? advise(run, run->recovering ? 0 : index, err) : status;
}

/* A record with others after it was once applied in full, and may have been acknowledged. Only the
 * operator can give that one up. */
static bool must_set_aside(startup *run, const gb_frame_reader *reader)
{
    const gb_crash_count crashes = gb_crash_notes_count(run->store->crashes, &reader->frame);
    if (crashes.all < CRASHES_TO_SET_ASIDE)
        return false;
    const bool set_aside = run->recovering || crashes.as_last >= CRASHES_TO_SET_ASIDE;
    run->gave_up |= set_aside && crashes.as_last < CRASHES_TO_SET_ASIDE;
    GB_AUTO(gb_free)
    char *outcome = set_aside ? gb_strdup("and is set aside")
                              : gb_format("but may have been acknowledged. To give it up, run "
                                          "`touch %s` and start again",
                                          run->marker);
    gb_log(GB_LOG_ERROR, "the record at byte %" PRIu64 " of %s crashed the service %u times, %s",
           reader->frame_at, reader->path, crashes.all, outcome);
    return set_aside;
}

static gb_status offer(const startup *run, const gb_frame_reader *reader, gb_msg *record,
                       bool set_aside, gb_error *err)
{
    if (gb_store_replay(run->store, reader->frame.kind, record, set_aside, err) == GB_OK)
        return GB_OK;
    return gb_explain(err, "can't replay the record at byte %" PRIu64 " of %s", reader->frame_at,
                      reader->path);
}

static void enter_segment(void *context, uint64_t base)
{
    gb_store *store = ((startup *)context)->store;
    gb_bookmarks_offer(&store->bookmarks,
                       (gb_bookmark){store->journal.records, base + GB_EMPTY_SEGMENT_BYTES, base});
}

static gb_status apply_record(void *context, const gb_frame_reader *reader, gb_msg *record,
                              bool last, gb_error *err)
{
    startup *run = context;
    gb_store *store = run->store;
    bool set_aside = must_set_aside(run, reader);
    const double began = gb_now_seconds();
    gb_crash_notes_arm(store->crashes, &reader->frame, last);
    const gb_status status = offer(run, reader, record, set_aside, err);
    gb_crash_notes_disarm();
    if (status != GB_OK && !run->recovering)
        return gb_fail(err, status,
                       "%s. Start the service as it ran before, and stop it with SIGTERM; or give "
                       "such records up with `touch %s`",
                       err->text, marker_to_quote(run, err));
    if (status != GB_OK) {
        gb_log(GB_LOG_WARNING, "recovering: %s; it is set aside", err->text);
        set_aside = run->gave_up = true;
        GB_TRY(offer(run, reader, record, true, err));
    }
    gb_bookmarks_offer(&store->bookmarks, (gb_bookmark){store->journal.records++,
                                                        reader->frame.position, reader->base});
    store->replayed++;
    store->set_aside += set_aside;
    store->backlog.records++;
    store->backlog.bytes += sizeof reader->frame + reader->frame.size;
    store->backlog.apply_seconds += gb_now_seconds() - began;
    return GB_OK;
}

/* Saves the state past every position in use before it touches an old file, so that a recovery
 * which is cut short can be run again. */
static gb_status finish_recovery(const startup *run, gb_error *err)
{
    uint64_t position = run->snapshots.at[run->snapshots.count - 1];
    for (size_t i = 0; i < run->segments.count; i++) {
        const uint64_t base = run->segments.at[i];
        position = GB_MAX(position, base + gb_dir_file_bytes(run->directory, GB_JOURNAL, base));
    }
    position += GB_EMPTY_SEGMENT_BYTES;
    GB_TRY(begin_afresh(run->store, position, err));
    GB_AUTO(gb_free) char *folder = gb_dir_path(run->directory, GB_DAMAGED, position);
    GB_TRY(gb_dir_move_aside(run->directory, position, folder, err));
    if (unlink(run->marker) != 0)
        return gb_fail_errno(err, "can't remove %s", run->marker);
    gb_log(GB_LOG_WARNING, "recovered the last good state; the old files are now in %s", folder);
    return gb_sync_parent(run->marker, err);
}

/* What is left is no longer the copy that the others know, nor the start of their journal. */
static gb_status note_loss(gb_store *store, gb_error *err)
{
    if (store->options.note_loss)
        store->options.note_loss(store->options.context);
    if (store->history.count)
        store->history.epochs[store->history.count - 1].token = gb_random_id();
    return gb_copy_id_forget(store->options.directory, err);
}

static gb_status resume(startup *run, gb_error *err)
{
    gb_store *store = run->store;
    const double began = gb_now_seconds();
    GB_TRY(load_snapshot(run, err));
    const double loaded = gb_now_seconds();
    GB_TRY(gb_crash_notes_open(run->directory, run->snapshots.at[0], &store->crashes, err));
    gb_replay replay = {run, apply_record, enter_segment};
    GB_TRY(gb_replay_journal(&store->journal, store->snapshot_position, &replay, err));
    if (replay.damage.code != GB_OK && !run->recovering) {
        *err = replay.damage;
        return advise(run, run->snapshots.count, err);
    }
    if (replay.damage.code != GB_OK)
        gb_log(GB_LOG_WARNING, "recovering: %s; the records from there on are lost",
               replay.damage.text);
    gb_log(GB_LOG_INFO, "loaded the snapshot in %.3f s, and replayed %" PRIu64 " records in %.3f s",
           loaded - began, store->replayed, gb_now_seconds() - loaded);
    if (run->gave_up || replay.damage.code != GB_OK)
        GB_TRY(note_loss(store, err));
    return run->recovering ? finish_recovery(run, err) : GB_OK;
}

gb_status gb_store_start_up(gb_store *store, gb_error *err)
{
    const char *directory = store->options.directory;
    GB_AUTO(startup_free) startup run = {store, directory, gb_format("%s/recover", directory)};
    run.recovering = access(run.marker, F_OK) == 0;
    GB_TRY(gb_intake_finish_install(directory, err));
    GB_TRY(gb_dir_list(directory, GB_SNAPSHOT, &run.snapshots, err));
    GB_TRY(gb_dir_list(directory, GB_JOURNAL, &run.segments, err));
    GB_TRY(is_new(&run) ? set_up_new(&run, err) : resume(&run, err));
    store->snapshot_bytes = gb_dir_file_bytes(directory, GB_SNAPSHOT, store->snapshot_position);
    GB_AUTO(gb_free) char *draft = gb_dir_draft_path(directory, GB_SNAPSHOT);
    unlink(draft);
    /* A killed service may have renamed the snapshot, on which all now rests, without a sync. */
    return gb_sync_parent(draft, err);
}

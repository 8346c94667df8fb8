#include "common/storage/journal.h"

#include "common/storage/data_dir.h"
#include "common/system/cpu.h"
#include "common/system/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    int fd;
    char *path;
    uint64_t base, end;
} full_segment;

gb_journal gb_journal_make(const char *directory, bool syncs)
{
    return (gb_journal){
        .directory = directory, .boot = (uint32_t)gb_machine_id(), .syncs = syncs, .fd = -1};
}

static gb_status lasting_failure(const gb_journal *journal, gb_error *err)
{
    if (journal->failure.code == GB_OK)
        return GB_OK;
    return gb_fail(err, GB_IO_ERROR, "%s", journal->failure.text);
}

static gb_frame stamped(const gb_journal *journal, gb_frame frame, uint64_t position)
{
    frame.position = position;
    frame.synced = journal->synced;
    frame.boot = journal->boot;
    gb_frame_seal(&frame, journal->salt);
    return frame;
}

static void close_segment(void *item)
{
    full_segment *segment = item;
    close(segment->fd);
    free(segment->path);
    free(segment);
}

/* The mark shows that a later segment is missing, should it ever be, so in a journal that syncs it
 * must not reach the disk before that segment's name. Nothing else depends on it, and a full disk
 * may leave it out. */
static void mark_ends(const gb_journal *journal, gb_list *segments)
{
    for (size_t i = 0; i < segments->count && journal->failure.code == GB_OK; i++) {
        const full_segment *segment = segments->items[i];
        const gb_frame end = stamped(journal, (gb_frame){.type = GB_FRAME_END}, segment->end);
        gb_error ignored;
        gb_write_at(segment->fd, segment->path, &end, sizeof end, segment->end - segment->base,
                    &ignored);
    }
    gb_list_clear(segments, close_segment);
}

static gb_status sync_file(int fd, const char *path, gb_error *err)
{
    return fdatasync(fd) == 0 ? GB_OK : gb_fail_errno(err, "can't sync %s", path);
}

static gb_status sync_files(const gb_journal_sync *sync, gb_error *err)
{
    for (size_t i = 0; i < sync->full_segments.count; i++) {
        const full_segment *segment = sync->full_segments.items[i];
        GB_TRY(sync_file(segment->fd, segment->path, err));
    }
    GB_TRY(sync_file(sync->fd, sync->path, err));
    return sync->full_segments.count ? gb_sync_parent(sync->path, err) : GB_OK;
}

static void run_sync(void *context)
{
    gb_journal_sync *sync = context;
    sync->outcome.code = sync_files(sync, &sync->outcome);
}

static void prepare_sync(gb_journal *journal)
{
    journal->sync = (gb_journal_sync){journal->end, journal->full_segments, journal->fd,
                                      journal->path, journal->records};
    journal->full_segments = (gb_list){0};
}

/* After a failed sync the kernel may have dropped the data, and a second one would succeed. */
static void conclude_sync(gb_journal *journal)
{
    gb_journal_sync *sync = &journal->sync;
    if (sync->outcome.code != GB_OK) {
        journal->failure = sync->outcome;
    } else if (journal->syncs) { /* or else earlier segments may not be synced */
        journal->synced = GB_MAX(journal->synced, sync->end);
        journal->synced_records = GB_MAX(journal->synced_records, sync->records);
    }
    mark_ends(journal, &sync->full_segments);
    sync->end = 0;
}

static void collect_sync(gb_journal *journal, bool wait)
{
    if (journal->sync.end && gb_syncer_collect(journal->syncer, wait))
        conclude_sync(journal);
}

/* Never beside the thread's sync, since the kernel would tell only one of them of an error. */
static void sync_now(gb_journal *journal)
{
    collect_sync(journal, true);
    if (journal->failure.code != GB_OK)
        return;
    prepare_sync(journal);
    run_sync(&journal->sync);
    conclude_sync(journal);
}

gb_status gb_journal_commit(gb_journal *journal, gb_error *err)
{
    collect_sync(journal, true);
    if (journal->syncs && journal->synced < journal->end)
        sync_now(journal);
    return lasting_failure(journal, err);
}

void gb_journal_start_sync(gb_journal *journal, uint64_t records)
{
    if (!journal->syncs || records <= journal->synced_records || journal->sync.end ||
        journal->failure.code != GB_OK)
        return;
    if (!journal->syncer)
        journal->syncer = gb_syncer_new();
    prepare_sync(journal);
    gb_syncer_start(journal->syncer, run_sync, &journal->sync);
}

gb_status gb_journal_collect_sync(gb_journal *journal, gb_error *err)
{
    collect_sync(journal, false);
    return lasting_failure(journal, err);
}

void gb_journal_note_snapshot(gb_journal *journal)
{
    /* A sync under way may be using one of the segments, and the next one will see to them. */
    if (!journal->syncs || journal->sync.end)
        return;
    journal->synced = GB_MAX(journal->synced, journal->base);
    journal->synced_records = GB_MAX(journal->synced_records, journal->base_records);
    mark_ends(journal, &journal->full_segments);
}

void gb_journal_close(gb_journal *journal)
{
    collect_sync(journal, true);
    gb_syncer_destroy(&journal->syncer);
    gb_list_clear(&journal->full_segments, close_segment);
    if (journal->fd >= 0)
        close(journal->fd);
    journal->fd = -1;
    gb_free(&journal->path);
}

static gb_status write_opening(const gb_journal *journal, int fd, const char *path, uint64_t base,
                               gb_error *err)
{
    const gb_preamble preamble = gb_preamble_of(GB_JOURNAL_MAGIC, GB_LATEST_FORMAT);
    const gb_frame start =
        stamped(journal, (gb_frame){.type = GB_FRAME_START}, base + sizeof preamble);
    const gb_bytes pieces[] = {{&preamble, sizeof preamble}, {&start, sizeof start}};
    return gb_write_pieces(fd, path, pieces, GB_COUNT(pieces), 0, err);
}

gb_status gb_journal_resume(gb_journal *journal, uint64_t base, uint64_t end, gb_error *err)
{
    struct stat info;
    journal->path = gb_dir_path(journal->directory, GB_JOURNAL, base);
    journal->fd = open(journal->path, O_WRONLY | O_CLOEXEC);
    if (journal->fd < 0 || fstat(journal->fd, &info) != 0)
        return gb_fail_errno(err, "can't write %s", journal->path);
    const bool has_opening = end - base >= GB_EMPTY_SEGMENT_BYTES;
    const bool cut = !has_opening || (uint64_t)info.st_size > end - base;
    if (cut && ftruncate(journal->fd, (off_t)(end - base)) != 0)
        return gb_fail_errno(err, "can't shorten %s", journal->path);
    if (!has_opening)
        GB_TRY(write_opening(journal, journal->fd, journal->path, base, err));
    journal->base = base;
    journal->end = GB_MAX(end, base + GB_EMPTY_SEGMENT_BYTES);
    /* What was replayed can now be acknowledged to a retry, and what was cut must stay gone. */
    if (cut || journal->syncs) {
        GB_TRY(gb_sync_parent(journal->path, err));
        sync_now(journal);
    }
    return lasting_failure(journal, err);
}

/* It waits for no sync. The next one covers the old segment, the new one and its name. */
gb_status gb_journal_begin_segment(gb_journal *journal, uint64_t base, gb_error *err)
{
    GB_TRY(lasting_failure(journal, err));
    GB_AUTO(gb_free) char *draft = gb_dir_draft_path(journal->directory, GB_JOURNAL);
    GB_AUTO(gb_free) char *path = gb_dir_path(journal->directory, GB_JOURNAL, base);
    int fd;
    GB_TRY(gb_dir_open_draft(draft, &fd, err));
    gb_status status = write_opening(journal, fd, draft, base, err);
    if (status == GB_OK && rename(draft, path) != 0)
        status = gb_fail_errno(err, "can't write %s", path);
    if (status != GB_OK) {
        close(fd);
        unlink(draft);
        return status;
    }
    if (journal->fd >= 0) {
        full_segment *full = gb_alloc(1, sizeof *full);
        *full = (full_segment){journal->fd, journal->path, journal->base, journal->end};
        gb_list_append(&journal->full_segments, full);
    }
    if (!journal->syncs)
        mark_ends(journal, &journal->full_segments);
    journal->fd = fd;
    journal->path = GB_MOVE(path);
    journal->base = base;
    journal->end = base + GB_EMPTY_SEGMENT_BYTES;
    journal->base_records = journal->records;
    return GB_OK;
}

static void cut_back(gb_journal *journal, uint64_t position)
{
    journal->end = position;
    if (ftruncate(journal->fd, (off_t)(position - journal->base)) != 0)
        gb_fail_errno(&journal->failure, "can't shorten %s", journal->path);
    /* Otherwise a power loss could bring the old bytes back, or mix them with the next record. */
    if (journal->syncs)
        sync_now(journal);
}

gb_status gb_journal_append(gb_journal *journal, gb_framed record, gb_frame *written, gb_error *err)
{
    GB_TRY(lasting_failure(journal, err));
    *written = stamped(journal, record.header, journal->end);
    record.pieces[0] = (gb_bytes){written, sizeof *written};
    const gb_status status = gb_write_pieces(journal->fd, journal->path, record.pieces,
                                             record.count, journal->end - journal->base, err);
    if (status != GB_OK) {
        cut_back(journal, journal->end);
        return status;
    }
    journal->end += sizeof *written + written->size;
    journal->records++;
    return GB_OK;
}

void gb_journal_retract(gb_journal *journal, uint64_t position)
{
    journal->records--;
    cut_back(journal, position);
}

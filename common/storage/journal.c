#include "common/storage/journal.h"
#include "common/cpu.h"

#include "common/file.h"
#include "common/storage/data_dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

gb_journal gb_journal_make(const char *directory, bool sync_always)
{
    return (gb_journal){.directory = directory,
                        .boot = (uint32_t)gb_machine_id(),
                        .sync_always = sync_always,
                        .fd = -1};
}

void gb_journal_close(gb_journal *journal)
{
    if (journal->fd >= 0)
        close(journal->fd);
    journal->fd = -1;
    gb_free(&journal->path);
}

static gb_status lasting_failure(const gb_journal *journal, gb_error *err)
{
    if (journal->failure.code == GB_OK)
        return GB_OK;
    return gb_fail(err, GB_IO_ERROR, "%s", journal->failure.text);
}

/* After a failed sync the kernel may have dropped the data, and a second one would succeed. */
static void sync_segment(gb_journal *journal)
{
    if (journal->failure.code != GB_OK)
        return;
    if (fdatasync(journal->fd) != 0)
        gb_fail_errno(&journal->failure, "can't sync %s", journal->path);
    else if (journal->sync_always) /* or else earlier segments may not be synced */
        journal->synced = journal->end;
}

gb_status gb_journal_commit(gb_journal *journal, gb_error *err)
{
    if (journal->sync_always && journal->synced < journal->end)
        sync_segment(journal);
    return lasting_failure(journal, err);
}

static gb_frame stamped(const gb_journal *journal, gb_frame frame, uint64_t position)
{
    frame.position = position;
    frame.synced = journal->synced;
    frame.boot = journal->boot;
    gb_frame_seal(&frame, journal->salt);
    return frame;
}

static gb_status write_opening(const gb_journal *journal, int fd, const char *path, uint64_t base,
                               gb_error *err)
{
    const gb_preamble preamble = gb_preamble_of(GB_JOURNAL_MAGIC);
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
    if (cut || journal->sync_always) {
        GB_TRY(gb_sync_parent(journal->path, err));
        sync_segment(journal);
    }
    return lasting_failure(journal, err);
}

/* The mark shows that a later segment is missing, should it ever be. Nothing else depends on it, so
 * a full disk may leave it out. */
static void mark_end(gb_journal *journal)
{
    gb_error ignored;
    const gb_frame end = stamped(journal, (gb_frame){.type = GB_FRAME_END}, journal->end);
    gb_write_at(journal->fd, journal->path, &end, sizeof end, journal->end - journal->base,
                &ignored);
}

gb_status gb_journal_begin_segment(gb_journal *journal, uint64_t base, gb_error *err)
{
    GB_TRY(gb_journal_commit(journal, err));
    GB_AUTO(gb_free) char *draft = gb_dir_draft_path(journal->directory, GB_JOURNAL);
    GB_AUTO(gb_free) char *path = gb_dir_path(journal->directory, GB_JOURNAL, base);
    int fd;
    GB_TRY(gb_dir_open_draft(draft, &fd, err));
    gb_status status = write_opening(journal, fd, draft, base, err);
    if (status == GB_OK && ((journal->sync_always && fdatasync(fd) != 0) || rename(draft, path)))
        status = gb_fail_errno(err, "can't write %s", path);
    if (status != GB_OK) {
        close(fd);
        unlink(draft);
        return status;
    }
    if (journal->sync_always)
        gb_sync_parent(path, &journal->failure);
    if (journal->fd >= 0 && journal->failure.code == GB_OK)
        mark_end(journal);
    gb_journal_close(journal);
    journal->fd = fd;
    journal->path = GB_MOVE(path);
    journal->base = base;
    journal->end = base + GB_EMPTY_SEGMENT_BYTES;
    if (journal->sync_always)
        journal->synced = journal->end;
    return lasting_failure(journal, err);
}

gb_status gb_journal_append(gb_journal *journal, uint8_t kind, gb_msg *record, gb_frame *written,
                            gb_error *err)
{
    GB_TRY(lasting_failure(journal, err));
    gb_framed framed = gb_frame_message(record);
    framed.header.kind = kind;
    *written = stamped(journal, framed.header, journal->end);
    framed.pieces[0] = (gb_bytes){written, sizeof *written};
    const gb_status status = gb_write_pieces(journal->fd, journal->path, framed.pieces,
                                             framed.count, journal->end - journal->base, err);
    if (status == GB_OK)
        journal->end += sizeof *written + written->size;
    else
        gb_journal_rewind(journal, journal->end);
    return status;
}

void gb_journal_rewind(gb_journal *journal, uint64_t position)
{
    journal->end = position;
    if (ftruncate(journal->fd, (off_t)(position - journal->base)) != 0)
        gb_fail_errno(&journal->failure, "can't shorten %s", journal->path);
    /* Otherwise a power loss could bring the old bytes back, or mix them with the next record. */
    if (journal->sync_always)
        sync_segment(journal);
}

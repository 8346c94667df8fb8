#include "common/storage/replay.h"

#include "common/storage/torn_tail.h"
#include "common/system/log.h"

#include <inttypes.h>
#include <unistd.h>

static gb_status missing(const gb_journal *journal, uint64_t base, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_dir_path(journal->directory, GB_JOURNAL, base);
    return gb_fail(err, GB_MALFORMED, "%s is missing", path);
}

/* Replays the first of `segments`. `*sound` follows the position up to which all is well. A fault
 * in the file goes to `replay->damage`. */
static gb_status replay_segment(const gb_journal *journal, gb_positions segments, gb_replay *replay,
                                uint64_t *sound, gb_error *err)
{
    const uint64_t base = segments.at[0];
    GB_AUTO(gb_free) char *path = gb_dir_path(journal->directory, GB_JOURNAL, base);
    GB_AUTO_FRAME_READER *reader = NULL;
    GB_TRY(gb_frame_reader_open(path, &reader, err));
    reader->base = base;
    reader->salt = journal->salt;
    const uint64_t length = segments.count > 1 ? segments.at[1] - base : reader->size;

    gb_status status = gb_preamble_check(reader->fd, path, GB_JOURNAL_MAGIC, err);
    if (status == GB_OK && (status = gb_frame_next(reader, err)) == GB_MALFORMED &&
        reader->size >= GB_EMPTY_SEGMENT_BYTES)
        gb_frame_damaged(reader, "its first frame is wrong, or from another data directory", err);
    while (status == GB_OK && (*sound = base + reader->offset) < base + length) {
        GB_AUTO_MSG *record = NULL;
        status = gb_frame_next(reader, err);
        if (status == GB_OK)
            status = reader->frame.type == GB_FRAME_END
                         ? missing(journal, *sound, err)
                         : gb_frame_read_message(reader, &record, err);
        if (status == GB_OK)
            GB_TRY(replay->apply(replay->context, reader, record,
                                 segments.count == 1 && reader->offset == length, err));
    }
    if (status == GB_OK && reader->offset > length)
        status = gb_frame_damaged(reader, "the next segment begins inside this frame", err);
    if (status != GB_MALFORMED)
        return status;
    replay->damage = *err;
    return GB_OK;
}

static gb_status cut_tail(gb_journal *journal, gb_positions segments, uint64_t sound, gb_error *err)
{
    uint64_t bytes = 0;
    for (size_t i = segments.count; i-- > 0;) {
        GB_AUTO(gb_free) char *path = gb_dir_path(journal->directory, GB_JOURNAL, segments.at[i]);
        bytes += gb_dir_file_bytes(journal->directory, GB_JOURNAL, segments.at[i]);
        if (i > 0 && unlink(path) != 0)
            return gb_fail_errno(err, "can't remove %s", path);
    }
    const uint64_t offset = sound - segments.at[0];
    GB_TRY(gb_journal_resume(journal, segments.at[0], sound, err));
    gb_log(GB_LOG_WARNING,
           "%s has a torn tail, as a kill or a power loss leaves: cut off %" PRIu64
           " bytes at byte %" PRIu64,
           journal->path, bytes - offset, offset);
    return GB_OK;
}

/* An earlier run may have left any segment unsynced. */
static gb_status sync_segment(const gb_journal *journal, uint64_t base, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_dir_path(journal->directory, GB_JOURNAL, base);
    GB_AUTO_FRAME_READER *reader = NULL;
    GB_TRY(gb_frame_reader_open(path, &reader, err));
    return fdatasync(reader->fd) == 0 ? GB_OK : gb_fail_errno(err, "can't sync %s", path);
}

gb_status gb_replay_journal(gb_journal *journal, uint64_t from, gb_replay *replay, gb_error *err)
{
    GB_AUTO_POSITIONS all = {0};
    GB_TRY(gb_dir_list(journal->directory, GB_JOURNAL, &all, err));
    gb_positions left = all;
    for (; left.count > 0 && left.at[0] < from; left.at++)
        left.count--;
    if (left.count == 0 || left.at[0] != from) {
        missing(journal, from, &replay->damage);
        return GB_OK;
    }
    uint64_t sound = from;
    for (;; left.at++, left.count--) {
        journal->base_records = journal->records;
        replay->enter(replay->context, left.at[0]);
        GB_TRY(replay_segment(journal, left, replay, &sound, err));
        if (replay->damage.code != GB_OK)
            break;
        if (left.count == 1)
            return gb_journal_resume(journal, left.at[0], sound, err);
        if (journal->syncs)
            GB_TRY(sync_segment(journal, left.at[0], err));
    }
    bool torn;
    GB_TRY(gb_tail_is_torn(journal, left, sound, &torn, err));
    if (!torn)
        return GB_OK;
    replay->damage.code = GB_OK;
    return cut_tail(journal, left, sound, err);
}

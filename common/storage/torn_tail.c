#include "common/storage/torn_tail.h"

#include "common/storage/frame_reader.h"

enum { SECTOR_BYTES = 512 };

typedef struct {
    const gb_journal *journal;
    uint64_t fault;
    bool frame_follows;
    bool was_whole; /* a later frame shows that the bytes at `fault` had been stored */
} evidence;

static gb_status open_segment(const gb_journal *journal, uint64_t base, gb_frame_reader **reader,
                              gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_dir_path(journal->directory, GB_JOURNAL, base);
    return gb_frame_reader_open(path, reader, err);
}

/* Only a power loss stores writes out of order, and then only those that weren't synced. */
static gb_status search_later_frames(evidence *found, uint64_t base, gb_error *err)
{
    const gb_journal *journal = found->journal;
    GB_AUTO_FRAME_READER *reader = NULL;
    GB_TRY(open_segment(journal, base, &reader, err));
    uint64_t offset = found->fault > base ? found->fault - base : 0;
    while (!found->was_whole && offset + sizeof(gb_frame) <= reader->size) {
        gb_frame frame;
        GB_TRY(gb_frame_peek(reader, &frame, sizeof frame, offset, err));
        if (!gb_frame_is_valid(&frame, base + offset, journal->salt)) {
            offset++;
            continue;
        }
        const bool same_boot = frame.boot != 0 && frame.boot == journal->boot;
        if (frame.position > found->fault) {
            found->frame_follows = true;
            found->was_whole = same_boot || frame.synced > found->fault;
        } else if (frame.type == GB_FRAME_END) { /* the segment that it promises is gone */
            found->was_whole = same_boot || frame.synced >= found->fault;
        }
        offset += sizeof frame + GB_MIN(frame.size, reader->size);
    }
    return GB_OK;
}

/* Whether a sector between the offsets reads as zeros, as one does that was never written. */
static gb_status find_blank(gb_frame_reader *reader, uint64_t from, uint64_t to, bool *blank,
                            gb_error *err)
{
    static const char zeros[SECTOR_BYTES];
    *blank = false;
    while (from < to && !*blank) {
        char sector[SECTOR_BYTES];
        const size_t size = GB_MIN(SECTOR_BYTES - from % SECTOR_BYTES, reader->size - from);
        GB_TRY(gb_frame_peek(reader, sector, size, from, err));
        *blank = memcmp(sector, zeros, size) == 0;
        from += size;
    }
    return GB_OK;
}

static gb_status looks_unfinished(const evidence *found, uint64_t base, bool *torn, gb_error *err)
{
    GB_AUTO_FRAME_READER *reader = NULL;
    GB_TRY(open_segment(found->journal, base, &reader, err));
    const uint64_t offset = found->fault - base;
    gb_frame frame;
    *torn = true;
    if (offset < GB_EMPTY_SEGMENT_BYTES)
        return reader->size < GB_EMPTY_SEGMENT_BYTES ? GB_OK : find_blank(reader, 0, 1, torn, err);
    if (offset + sizeof frame > reader->size)
        return GB_OK;
    GB_TRY(gb_frame_peek(reader, &frame, sizeof frame, offset, err));
    const uint64_t payload_at = offset + sizeof frame, left = reader->size - payload_at;
    if (gb_frame_is_valid(&frame, found->fault, found->journal->salt)) {
        if (frame.type == GB_FRAME_END || frame.size > left)
            return GB_OK;
        return find_blank(reader, payload_at, payload_at + frame.size, torn, err);
    }
    const bool was_a_header = frame.position == found->fault || frame.size == left;
    if (!was_a_header && !found->frame_follows)
        return GB_OK; /* stale blocks, which some file systems expose */
    return find_blank(reader, offset, payload_at, torn, err);
}

gb_status gb_tail_is_torn(const gb_journal *journal, gb_positions segments, uint64_t fault,
                          bool *torn, gb_error *err)
{
    evidence found = {journal, fault};
    for (size_t i = 0; i < segments.count && !found.was_whole; i++)
        GB_TRY(search_later_frames(&found, segments.at[i], err));
    *torn = false;
    return found.was_whole ? GB_OK : looks_unfinished(&found, segments.at[0], torn, err);
}

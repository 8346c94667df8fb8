#include "common/storage/frame_reader.h"

#include "common/system/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_AHEAD = 16 << 10 };

gb_status gb_frame_reader_open(const char *path, gb_frame_reader **reader, gb_error *err)
{
    GB_AUTO_FRAME_READER *fresh = gb_alloc(1, sizeof *fresh);
    struct stat info;
    fresh->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fresh->fd < 0 || fstat(fresh->fd, &info) != 0)
        return gb_fail_errno(err, "can't read %s", path);
    posix_fadvise(fresh->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    fresh->path = gb_strdup(path);
    fresh->size = (uint64_t)info.st_size;
    fresh->offset = sizeof(gb_preamble);
    fresh->ahead = gb_alloc(READ_AHEAD, 1);
    *reader = GB_MOVE(fresh);
    return GB_OK;
}

void gb_frame_reader_destroy(gb_frame_reader **readerp)
{
    gb_frame_reader *reader = *readerp;
    if (!reader)
        return;
    if (reader->fd >= 0)
        close(reader->fd);
    free(reader->path);
    free(reader->ahead);
    free(reader->payload);
    gb_free(readerp);
}

gb_status gb_frame_peek(gb_frame_reader *reader, void *data, size_t size, uint64_t offset,
                        gb_error *err)
{
    if (size >= READ_AHEAD || offset + size > reader->size)
        return gb_read_at(reader->fd, reader->path, data, size, offset, err);
    if (offset < reader->ahead_at || offset + size > reader->ahead_end) {
        const size_t wanted = GB_MIN(READ_AHEAD, reader->size - offset);
        reader->ahead_end = 0;
        GB_TRY(gb_read_at(reader->fd, reader->path, reader->ahead, wanted, offset, err));
        reader->ahead_at = offset;
        reader->ahead_end = offset + wanted;
    }
    memcpy(data, reader->ahead + (offset - reader->ahead_at), size);
    return GB_OK;
}

static gb_status take(gb_frame_reader *reader, void *data, size_t size, gb_error *err)
{
    GB_TRY(gb_frame_peek(reader, data, size, reader->offset, err));
    reader->offset += size;
    return GB_OK;
}

gb_status gb_frame_damaged(const gb_frame_reader *reader, const char *how, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "%s is damaged at byte %" PRIu64 ": %s", reader->path,
                   reader->frame_at, how);
}

static gb_status truncated(const gb_frame_reader *reader, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "%s is truncated at byte %" PRIu64, reader->path,
                   reader->size);
}

gb_status gb_frame_next(gb_frame_reader *reader, gb_error *err)
{
    reader->frame_at = reader->offset;
    if (reader->offset + sizeof reader->frame > reader->size)
        return truncated(reader, err);
    GB_TRY(take(reader, &reader->frame, sizeof reader->frame, err));
    if (!gb_frame_is_valid(&reader->frame, reader->base + reader->frame_at, reader->salt))
        return gb_frame_damaged(reader, "a frame's header doesn't match its checksum", err);
    return reader->frame.size > reader->size - reader->offset ? truncated(reader, err) : GB_OK;
}

static gb_status make_room_for_payload(gb_frame_reader *reader, gb_error *err)
{
    if (reader->payload && reader->frame.size <= reader->payload_capacity)
        return GB_OK;
    free(reader->payload);
    reader->payload_capacity = GB_MAX(reader->frame.size, READ_AHEAD);
    reader->payload = malloc(reader->payload_capacity);
    return reader->payload ? GB_OK : gb_fail_errno(err, "can't read %s", reader->path);
}

gb_status gb_frame_read_message(gb_frame_reader *reader, gb_msg **msg, gb_error *err)
{
    GB_TRY(make_room_for_payload(reader, err));
    GB_TRY(take(reader, reader->payload, reader->frame.size, err));
    if (gb_frame_decode(&reader->frame, reader->payload, msg, err) != GB_OK)
        return gb_frame_damaged(reader, err->text, err);
    return GB_OK;
}

gb_status gb_frame_read_block(gb_frame_reader *reader, void *data, gb_error *err)
{
    if (!data) {
        GB_TRY(make_room_for_payload(reader, err));
        data = reader->payload;
    }
    GB_TRY(take(reader, data, reader->frame.size, err));
    if (gb_checksum(data, reader->frame.size, 0) != reader->frame.payload_check)
        return gb_frame_damaged(reader, GB_WRONG_PAYLOAD, err);
    return GB_OK;
}

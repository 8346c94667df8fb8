#include "common/storage/frame.h"

#include "common/system/file.h"

#include <errno.h>
#include <sys/uio.h>
#ifdef GB_HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

_Static_assert(sizeof(gb_preamble) == 16 && sizeof(gb_frame) == 48, "these are stored as they are");

uint64_t gb_checksum(const void *data, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size, seed);
}

static uint32_t preamble_checksum(const gb_preamble *preamble)
{
    return (uint32_t)gb_checksum(preamble, offsetof(gb_preamble, check), 0);
}

gb_preamble gb_preamble_of(const char magic[8], uint32_t version)
{
    gb_preamble preamble = {.version = version};
    memcpy(preamble.magic, magic, sizeof preamble.magic);
    preamble.check = preamble_checksum(&preamble);
    return preamble;
}

gb_status gb_preamble_check(int fd, const char *path, const char magic[8], gb_error *err)
{
    gb_preamble found;
    GB_TRY(gb_read_at(fd, path, &found, sizeof found, 0, err));
    if (memcmp(found.magic, magic, sizeof found.magic) != 0)
        return gb_fail(err, GB_MALFORMED, "%s is damaged at byte 0: it doesn't begin with %.8s",
                       path, magic);
    if (found.check != preamble_checksum(&found))
        return gb_fail(err, GB_MALFORMED,
                       "%s is damaged at byte 8: format version %u doesn't match its checksum",
                       path, found.version);
    if (found.version < GB_FIRST_FORMAT || found.version > GB_LATEST_FORMAT)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "%s has format version %u, and gradbus " GB_VERSION
                       " reads up to version %d: use the release that wrote it, or a later one",
                       path, found.version, GB_LATEST_FORMAT);
    return GB_OK;
}

gb_framed gb_frame_message(gb_msg *msg)
{
    const gb_bytes *parts;
    const size_t count = gb_msg_encode(msg, &parts);
    uint64_t *sizes = gb_msg_scratch(msg, count * sizeof *sizes);
    gb_framed framed = {.header = {.type = GB_FRAME_MESSAGE, .parts = (uint32_t)count},
                        .pieces = gb_msg_scratch(msg, (count + 2) * sizeof(gb_bytes)),
                        .count = count + 2};
    framed.pieces[1] = (gb_bytes){sizes, count * sizeof *sizes};
    for (size_t i = 0; i < count; i++) {
        sizes[i] = parts[i].size;
        framed.pieces[i + 2] = parts[i];
    }
    for (size_t i = 1; i < framed.count; i++) {
        const gb_bytes piece = framed.pieces[i];
        framed.header.size += piece.size;
        framed.header.payload_check =
            gb_checksum(piece.data, piece.size, framed.header.payload_check);
    }
    return framed;
}

gb_status gb_frame_decode(const gb_frame *frame, const char *payload, gb_msg **msg, gb_error *err)
{
    uint64_t used = frame->parts * sizeof(uint64_t);
    if (frame->type != GB_FRAME_MESSAGE || frame->parts == 0 || used > frame->size)
        return gb_fail(err, GB_MALFORMED, "a message should come next");
    GB_AUTO(gb_free) gb_bytes *parts = gb_alloc(frame->parts, sizeof *parts);
    uint64_t check = gb_checksum(payload, used, 0);
    for (size_t i = 0; i < frame->parts; i++) {
        uint64_t size;
        memcpy(&size, payload + i * sizeof size, sizeof size);
        if (size > frame->size - used)
            return gb_fail(err, GB_MALFORMED, GB_WRONG_PAYLOAD);
        parts[i] = (gb_bytes){payload + used, size};
        check = gb_checksum(parts[i].data, size, check);
        used += size;
    }
    if (used != frame->size || check != frame->payload_check)
        return gb_fail(err, GB_MALFORMED, GB_WRONG_PAYLOAD);
    return gb_msg_decode(parts, frame->parts, msg, err);
}

static uint32_t header_checksum(const gb_frame *frame, uint64_t salt)
{
    return (uint32_t)gb_checksum(frame, offsetof(gb_frame, check), salt);
}

void gb_frame_seal(gb_frame *frame, uint64_t salt)
{
    frame->check = header_checksum(frame, salt);
}

bool gb_frame_is_valid(const gb_frame *frame, uint64_t position, uint64_t salt)
{
    return frame->position == position && frame->check == header_checksum(frame, salt);
}

gb_status gb_write_pieces(int fd, const char *path, const gb_bytes *pieces, size_t count,
                          uint64_t offset, gb_error *err)
{
    enum { AT_ONCE = 64 };
    size_t done = 0; /* bytes of pieces[0] that are written */
    while (count > 0) {
        struct iovec vectors[AT_ONCE];
        const size_t taken = GB_MIN(count, AT_ONCE);
        for (size_t i = 0; i < taken; i++) {
            const size_t skipped = i == 0 ? done : 0;
            vectors[i] = (struct iovec){(char *)pieces[i].data + skipped, pieces[i].size - skipped};
        }
        ssize_t put = pwritev(fd, vectors, (int)taken, (off_t)offset);
        if (put < 0 && errno == ESPIPE)
            put = writev(fd, vectors, (int)taken);
        if (put < 0 && errno != EINTR)
            return gb_fail_errno(err, "can't write %s", path);
        offset += (size_t)GB_MAX(put, 0);
        for (done += (size_t)GB_MAX(put, 0); count > 0 && done >= pieces->size; pieces++, count--)
            done -= pieces->size;
    }
    return GB_OK;
}

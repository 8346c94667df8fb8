#include "formats/sources/unpacker.h"

#include "common/base/memory.h"
#include "common/system/library.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    HEAD_BYTES = 512,
    BLOCK_BYTES = 4 << 20, /* each may be a request to a server */
};

struct gb_libarchive gb_libarchive;

#define SYMBOL(name) {"archive_" #name, &gb_libarchive.name},
static const gb_symbol symbols[] = {GB_LIBARCHIVE_FUNCTIONS(SYMBOL)};
static gb_library library = {"libarchive.so.13", "libarchive13", symbols, GB_COUNT(symbols)};

gb_status gb_is_plain_text(gb_stream *stream, bool *is_text, gb_error *err)
{
    gb_view head;
    GB_TRY(gb_stream_sample(stream, 0, HEAD_BYTES, &head, err));
    *is_text = true;
    for (size_t i = 0; i < GB_MIN(head.size, HEAD_BYTES); i++)
        *is_text &= (unsigned char)head.data[i] >= ' ' || isspace((unsigned char)head.data[i]);
    return GB_OK;
}

gb_status gb_unpacker_new(gb_stream *stream, gb_file *file, gb_unpacker **unpacker, gb_error *err)
{
    const char *name = file ? gb_file_name(file) : stream->name;
    GB_TRY(gb_library_load(&library, name, err));
    *unpacker = gb_alloc(1, sizeof **unpacker);
    **unpacker = (gb_unpacker){gb_allocated(gb_libarchive.read_new()), name, stream, file};
    return GB_OK;
}

void gb_unpacker_destroy(gb_unpacker **unpackerp)
{
    if (!*unpackerp)
        return;
    gb_libarchive.read_free((*unpackerp)->archive);
    free((*unpackerp)->block.data);
    gb_free(unpackerp);
}

static gb_status take_from_file(gb_unpacker *own, gb_view *some, gb_error *err)
{
    const uint64_t size = gb_file_size(own->file);
    if (!own->block.data)
        own->block.data = gb_alloc(BLOCK_BYTES, 1);
    if (own->offset < own->block_offset || own->offset - own->block_offset >= own->block.size) {
        own->block_offset = own->offset;
        own->block.size = GB_MIN(size - own->offset, BLOCK_BYTES);
        GB_TRY(gb_file_read_at(own->file, own->block.data, own->block.size, own->offset, err));
    }
    const size_t used = own->offset - own->block_offset;
    *some = (gb_view){own->block.data + used, own->block.size - used};
    return GB_OK;
}

static la_ssize_t feed(struct archive *archive, void *context, const void **data)
{
    (void)archive;
    gb_unpacker *own = context;
    gb_view some;
    gb_error err;
    if (own->failure.code != GB_OK)
        return ARCHIVE_FATAL;
    if ((own->file ? take_from_file(own, &some, &err) : gb_stream_take(own->stream, &some, &err)) !=
        GB_OK) {
        own->failure = err;
        return ARCHIVE_FATAL;
    }
    own->offset += some.size;
    *data = some.data;
    return (la_ssize_t)some.size;
}

static la_int64_t seek(struct archive *archive, void *context, la_int64_t distance, int whence)
{
    (void)archive;
    gb_unpacker *own = context;
    const uint64_t size = gb_file_size(own->file);
    const uint64_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? own->offset : size;
    if (from + (uint64_t)distance > size)
        return ARCHIVE_FATAL;
    own->offset = from + (uint64_t)distance;
    return (la_int64_t)own->offset;
}

bool gb_unpacker_open(gb_unpacker *unpacker)
{
    if (unpacker->file)
        gb_libarchive.read_set_seek_callback(unpacker->archive, seek);
    return gb_libarchive.read_open(unpacker->archive, unpacker, NULL, feed, NULL) == ARCHIVE_OK;
}

gb_status gb_unpacker_read(gb_unpacker *unpacker, gb_view *room, gb_error *err)
{
    const la_ssize_t got = gb_libarchive.read_data(unpacker->archive, room->data, room->size);
    if (got < 0 || unpacker->failure.code != GB_OK)
        return gb_unpacker_fail(unpacker, err);
    room->size = (size_t)got;
    return GB_OK;
}

gb_status gb_unpacker_fail(gb_unpacker *unpacker, gb_error *err)
{
    GB_TRY(gb_error_take(&unpacker->failure, err));
    const char *cause = gb_libarchive.error_string(unpacker->archive);
    return gb_fail_damaged(unpacker->name, cause ? cause : "it can't be unpacked", err);
}

gb_status gb_fail_damaged(const char *name, const char *cause, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED,
                   "%s is truncated or damaged (%.*s); copy or download it again", name,
                   (int)strcspn(cause, "\n"), cause);
}

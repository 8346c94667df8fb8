#include "formats/sources/decompress.h"

#include "common/base/memory.h"
#include "formats/sources/unpacker.h"

#include <zlib.h>

enum { MOST_LAYERS = 4 };

typedef struct {
    gb_stream stream;
    gb_unpacker *unpacker;
} filtered;

static gb_status read_filtered(gb_stream *stream, gb_view *room, gb_error *err)
{
    gb_unpacker *unpacker = ((filtered *)stream)->unpacker;
    if (gb_libarchive.format(unpacker->archive) == ARCHIVE_FORMAT_EMPTY)
        room->size = 0;
    else
        GB_TRY(gb_unpacker_read(unpacker, room, err));
    if (room->size > 0)
        return GB_OK;
    /* libarchive stops quietly at a later stream whose header is damaged. */
    gb_view rest;
    GB_TRY(gb_stream_peek(stream->below, 1, &rest, err));
    if (rest.size > 0 ||
        (uint64_t)gb_libarchive.filter_bytes(unpacker->archive, -1) != unpacker->offset)
        return gb_fail_damaged(stream->name, "other bytes follow the compressed data", err);
    return GB_OK;
}

static void release_filtered(gb_stream *stream)
{
    gb_unpacker_destroy(&((filtered *)stream)->unpacker);
}

/* libarchive skips gzip's checksum, and so would give wrong bytes for a damaged file. Its zlib
 * checks it when it is called directly. */
typedef struct {
    gb_stream stream;
    z_stream zlib;
} gzipped;

static gb_status read_gzipped(gb_stream *stream, gb_view *room, gb_error *err)
{
    z_stream *zlib = &((gzipped *)stream)->zlib;
    zlib->next_out = (Bytef *)room->data;
    zlib->avail_out = (uInt)room->size;
    while (zlib->avail_out == room->size) {
        gb_view packed;
        GB_TRY(gb_stream_peek(stream->below, 1, &packed, err));
        const bool between_members = zlib->total_in == 0;
        if (between_members && packed.size == 0)
            break;
        if (between_members && packed.data[0] == '\0') { /* tapes pad with zeros */
            stream->below->start++;
            continue;
        }
        zlib->next_in = (Bytef *)packed.data;
        zlib->avail_in = (uInt)packed.size;
        const int outcome = inflate(zlib, Z_NO_FLUSH);
        stream->below->start += packed.size - zlib->avail_in;
        if (outcome == Z_STREAM_END)
            inflateReset(zlib);
        else if (outcome != Z_OK)
            return gb_fail_damaged(stream->name, zlib->msg ? zlib->msg : "gzip data ends early",
                                   err);
    }
    room->size -= zlib->avail_out;
    return GB_OK;
}

static void release_gzipped(gb_stream *stream)
{
    inflateEnd(&((gzipped *)stream)->zlib);
}

static gb_stream *gunzip(gb_stream *packed)
{
    enum { GZIP_WRAPPER = 16 };
    gzipped *own = gb_stream_new(sizeof *own, packed->name, packed);
    gb_allocated(inflateInit2(&own->zlib, MAX_WBITS + GZIP_WRAPPER) == Z_OK ? own : NULL);
    own->stream.produce = read_gzipped;
    own->stream.release = release_gzipped;
    return &own->stream;
}

/* A libarchive that was built without a codec warns, and would run a program in its place. */
static void support_built_in_filters(struct archive *archive)
{
    int (*const supports[])(struct archive *) = {
        gb_libarchive.read_support_filter_gzip, gb_libarchive.read_support_filter_zstd,
        gb_libarchive.read_support_filter_xz, gb_libarchive.read_support_filter_bzip2,
        gb_libarchive.read_support_filter_lz4};
    struct archive *trial = gb_allocated(gb_libarchive.read_new());
    for (size_t i = 0; i < GB_COUNT(supports); i++)
        if (supports[i](trial) == ARCHIVE_OK)
            supports[i](archive);
    gb_libarchive.read_free(trial);
}

static gb_status add_layer(gb_stream **stream, gb_error *err)
{
    gb_stream *packed = *stream;
    bool is_text = false;
    GB_TRY(gb_is_plain_text(packed, &is_text, err));
    if (is_text)
        return GB_OK;
    GB_AUTO(gb_unpacker_destroy) gb_unpacker *unpacker = NULL;
    GB_TRY(gb_unpacker_new(packed, NULL, &unpacker, err));
    struct archive *archive = unpacker->archive;
    support_built_in_filters(archive);
    gb_libarchive.read_support_format_raw(archive);
    gb_libarchive.read_support_format_empty(archive);
    packed->can_rewind = true;
    struct archive_entry *entry;
    if (!gb_unpacker_open(unpacker) || gb_libarchive.read_next_header(archive, &entry) < ARCHIVE_OK)
        return gb_unpacker_fail(unpacker, err);

    const int filters = gb_libarchive.filter_count(archive) - 1; /* the last is the stream */
    if (filters == 0 || gb_libarchive.filter_code(archive, filters - 1) == ARCHIVE_FILTER_GZIP) {
        gb_stream_rewind(packed);
        *stream = filters == 0 ? packed : gunzip(packed);
        return GB_OK;
    }
    packed->can_rewind = false;
    filtered *own = gb_stream_new(sizeof *own, packed->name, packed);
    own->stream.produce = read_filtered;
    own->stream.release = release_filtered;
    own->unpacker = GB_MOVE(unpacker);
    *stream = &own->stream;
    return GB_OK;
}

gb_status gb_decompress(gb_stream **stream, gb_error *err)
{
    for (int layers = 0; layers <= MOST_LAYERS; layers++) {
        const gb_stream *before = *stream;
        GB_TRY(add_layer(stream, err));
        if (*stream == before)
            return GB_OK;
    }
    return gb_fail(err, GB_LIMIT_EXCEEDED, "%s is compressed more than %d times over",
                   (*stream)->name, MOST_LAYERS);
}

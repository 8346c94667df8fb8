#include "formats/text/decode.h"

#include "common/base/memory.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    gb_stream stream;
    iconv_t converter;
    char *encoding;
    uint64_t bytes_in, bytes_out;
} decoder;

static gb_status open_converter(const char *encoding, iconv_t *converter, gb_error *err)
{
    /* After a slash, iconv takes orders to drop or replace what it can't convert. */
    if (*encoding && !strchr(encoding, '/') &&
        (intptr_t)(*converter = iconv_open("UTF-8", encoding)) != -1)
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "there is no encoding '%.40s'; some are windows-1252, latin1, utf-16le, "
                   "shift_jis and gb18030",
                   encoding);
}

gb_status gb_encoding_check(const char *encoding, gb_error *err)
{
    if (!encoding)
        return GB_OK;
    iconv_t converter;
    GB_TRY(open_converter(encoding, &converter, err));
    iconv_close(converter);
    return GB_OK;
}

static gb_status convert(gb_stream *stream, gb_view *room, gb_error *err)
{
    decoder *own = (decoder *)stream;
    stream->below->can_rewind &= stream->end - stream->start == own->bytes_out;
    gb_view unused = *room;
    for (size_t least = 1; unused.size == room->size;) {
        gb_view from;
        GB_TRY(gb_stream_peek(stream->below, least, &from, err));
        gb_view rest = from;
        /* With no input, iconv gives up a letter that it held back for an accent to follow. */
        const bool failed = iconv(own->converter, from.size ? &rest.data : NULL, &rest.size,
                                  &unused.data, &unused.size) == (size_t)-1;
        stream->below->start += from.size - rest.size;
        own->bytes_in += from.size - rest.size;
        if (unused.size < room->size || from.size == 0)
            break; /* a fault further on comes first in a later call */
        if (failed && errno != EINVAL)
            return gb_fail(err, GB_MALFORMED,
                           "%s is read as %s, but byte %" PRIu64 " is not; it is damaged, or needs "
                           "another --encoding",
                           stream->name, own->encoding, own->bytes_in + 1);
        if (from.size < least)
            return gb_fail(err, GB_MALFORMED, "%s is truncated: it ends inside a %s character",
                           stream->name, own->encoding);
        least = rest.size + 1;
    }
    room->size -= unused.size;
    own->bytes_out += room->size;
    return GB_OK;
}

static void release(gb_stream *stream)
{
    iconv_close(((decoder *)stream)->converter);
    free(((decoder *)stream)->encoding);
}

static bool starts_with_mark(gb_view head, const char *encoding)
{
    iconv_t converter = NULL;
    if (open_converter(encoding, &converter, &(gb_error){0}) != GB_OK)
        return false;
    char first[GB_BYTE_ORDER_MARK_BYTES] = {0};
    iconv(converter, &head.data, &head.size, &(char *){first}, &(size_t){sizeof first});
    iconv_close(converter);
    return memcmp(first, GB_BYTE_ORDER_MARK, sizeof first) == 0;
}

gb_status gb_decode_text(gb_stream **stream, const char *encoding, gb_error *err)
{
    static const char *const unicode[] = {"UTF-16BE", "UTF-16LE", "UTF-32BE", "UTF-32LE", "UTF-8"};
    enum { LONGEST_MARK = 4 };
    gb_view head;
    GB_TRY(gb_stream_sample(*stream, 0, LONGEST_MARK, &head, err));
    head.size = GB_MIN(head.size, LONGEST_MARK);
    for (size_t i = 0; i < GB_COUNT(unicode); i++) /* UTF-32LE's mark starts as UTF-16LE's does */
        encoding = starts_with_mark(head, unicode[i]) ? unicode[i] : encoding;
    /* The readers check UTF-8 themselves, and can name the line. */
    if (!encoding || strcasecmp(encoding, "UTF-8") == 0 || strcasecmp(encoding, "UTF8") == 0)
        return GB_OK;

    iconv_t converter = NULL;
    GB_TRY(open_converter(encoding, &converter, err));
    (*stream)->can_rewind = true;
    decoder *own = gb_stream_new(sizeof *own, (*stream)->name, *stream);
    own->stream.produce = convert;
    own->stream.release = release;
    own->converter = converter;
    own->encoding = gb_strdup(encoding);
    *stream = &own->stream;
    return GB_OK;
}

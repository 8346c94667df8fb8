#include "formats/sources/download.h"

#include "common/base/memory.h"
#include "formats/sources/fetch.h"

#include <string.h>

enum { FURTHER_BYTES = 1 << 20 };

typedef struct {
    gb_stream stream;
    gb_source source;
    gb_http_request request; /* its `start` is the next byte to give */
    gb_response *http;
    uint64_t reply_offset; /* behind that, if the server knows no ranges */
    bool reply_gave_some;
    char *version; /* of the first reply, if the source has none */
} download;

static gb_status ask(download *own, gb_error *err)
{
    gb_http_request *request = &own->request;
    const gb_source *source = &own->source;
    if (request->end > 0 && request->start >= request->end)
        request->end = request->start + FURTHER_BYTES;
    request->end = source->version ? GB_MIN(request->end, source->size) : 0;
    GB_TRY(gb_fetch(source->path, NULL, *request, &own->http, err));

    const gb_http_headers *headers = gb_response_headers(own->http);
    const bool is_range = headers->status == GB_HTTP_PARTIAL;
    if (!source->version && request->start == 0) {
        gb_free(&own->version);
        own->version = gb_strdup(gb_fetch_version(headers));
    }
    const char *version = source->version ? source->version : own->version;
    if (!version || strcmp(gb_fetch_version(headers), version) != 0 ||
        headers->status == GB_HTTP_PAST_THE_END ||
        (is_range && source->version && headers->size != source->size))
        return gb_fail(err, GB_IO_ERROR, "%s changed while it was being read", request->name);
    own->reply_offset = is_range ? headers->start : 0;
    own->reply_gave_some = false;
    if (own->reply_offset > request->start)
        return gb_fail(err, GB_IO_ERROR,
                       "can't read %s: the server sent other bytes than were asked for",
                       request->name);
    return GB_OK;
}

static gb_status try_to_read(download *own, gb_view *room, gb_error *err)
{
    const uint64_t offset = own->request.start;
    for (;;) {
        if (!own->http)
            GB_TRY(ask(own, err));
        const uint64_t unwanted = offset - own->reply_offset;
        gb_view some = {room->data, unwanted ? GB_MIN(room->size, unwanted) : room->size};
        GB_TRY(gb_response_read(own->http, &some, err));
        own->reply_offset += some.size;
        if (some.size > 0 && unwanted)
            continue;
        const gb_http_headers *headers = gb_response_headers(own->http);
        const bool is_complete = !own->source.version && !unwanted && offset >= headers->size;
        if (some.size > 0 || is_complete) {
            own->reply_gave_some = true;
            *room = some;
            return GB_OK;
        }
        if (!own->reply_gave_some)
            return gb_fail(err, GB_UNAVAILABLE, "can't read %s: the download ends early",
                           own->request.name);
        gb_response_destroy(&own->http);
    }
}

static gb_status produce(gb_stream *stream, gb_view *room, gb_error *err)
{
    download *own = (download *)stream;
    const gb_source *source = &own->source;
    if (source->version)
        room->size = GB_MIN(room->size, source->size - GB_MIN(own->request.start, source->size));
    for (unsigned failures = 0; room->size > 0 && try_to_read(own, room, err) != GB_OK;) {
        gb_response_destroy(&own->http);
        if (err->code != GB_INTERRUPTED && own->request.start > 0 && own->version && !*own->version)
            return gb_fail(err, GB_IO_ERROR,
                           "the download of %s broke off, and can't be resumed safely, since the "
                           "server gives neither an ETag nor a date",
                           stream->name);
        GB_TRY(gb_fetch_retry(&failures, &own->request, err));
    }
    own->request.start += room->size;
    return GB_OK;
}

static void release(gb_stream *stream)
{
    download *own = (download *)stream;
    gb_response_destroy(&own->http);
    gb_source_release(&own->source);
    gb_free(&own->version);
}

gb_stream *gb_download(const gb_source *source, uint64_t offset, uint64_t likely_end,
                       gb_input_watcher watcher)
{
    download *own = gb_stream_new(sizeof *own, source->name, NULL);
    own->stream.produce = produce;
    own->stream.release = release;
    own->source = gb_source_copy(source);
    own->request = (gb_http_request){.name = own->stream.name,
                                     .start = offset,
                                     .end = likely_end,
                                     .follows_redirects = !source->no_redirects,
                                     .watcher = watcher};
    return &own->stream;
}

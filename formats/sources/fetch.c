#include "formats/sources/fetch.h"

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "formats/sources/s3.h"
#include "formats/sources/s3_reply.h"
#include "formats/sources/source.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { ATTEMPTS = 8, FIRST_WAIT_MS = 100, MOST_DOUBLINGS = 7, MOST_BODY_BYTES = 16 << 20 };

gb_status gb_fetch_body(gb_response *http, gb_view *body, gb_error *err)
{
    enum { STEP_BYTES = 64 << 10 };
    for (gb_view room = {.size = 1}; room.size > 0 && body->size < MOST_BODY_BYTES;
         body->size += room.size) {
        body->data = gb_resize(body->data, body->size + STEP_BYTES, 1);
        room = (gb_view){body->data + body->size, STEP_BYTES};
        GB_TRY(gb_response_read(http, &room, err));
    }
    return GB_OK;
}

static const char *advice_for(long status, const gb_http_request *request)
{
    if (status / 100 == 3)
        return request->is_s3 ? "; check AWS_REGION and AWS_ENDPOINT_URL"
                              : "; it redirects, so name the URL that it leads to";
    if (status != 401 && status != 403)
        return status == 404 ? ", so it isn't there" : "";
    if (!request->is_s3)
        return "; the URL needs credentials, or they are wrong or have expired";
    return request->key_id ? "; check the AWS credentials, and what they may read and list"
                           : "; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
}

/* Of the server's words only S3's code is shown, since the rest may repeat credentials. */
static gb_status refusal(gb_response *http, const gb_http_request *request, gb_error *err)
{
    GB_AUTO(gb_s3_reply_release) gb_s3_reply reply = {0};
    gb_view body = {0};
    const gb_status read = gb_fetch_body(http, &body, err);
    const bool has_code = read == GB_OK && gb_s3_reply_parse(body, &reply) && reply.error_code;
    free(body.data);
    if (read == GB_INTERRUPTED)
        return read;
    const long status = gb_response_headers(http)->status;
    const bool may_pass = status == 408 || status == 429 || (status >= 500 && status != 501) ||
                          (has_code && strcmp(reply.error_code, "RequestTimeout") == 0);
    const gb_status code = may_pass        ? GB_UNAVAILABLE
                           : status == 404 ? GB_NOT_FOUND
                           : status == 403 ? GB_PERMISSION_DENIED
                                           : GB_IO_ERROR;
    return gb_fail(err, code, "can't read %s: the server answers %ld%s%.40s%s", request->name,
                   status, has_code ? " " : "", has_code ? reply.error_code : "",
                   advice_for(status, request));
}

/* As a browser does with a URL that was typed. */
static char *with_spaces_escaped(const char *url)
{
    char *escaped = gb_alloc(3 * strlen(url) + 1, 1);
    for (char *end = escaped; *url; url++)
        end = *url == ' ' ? mempcpy(end, "%20", 3) : mempcpy(end, url, 1);
    return escaped;
}

gb_status gb_fetch(const char *path, const char *query, gb_http_request request, gb_response **http,
                   gb_error *err)
{
    GB_AUTO(gb_free) char *url = NULL;
    if (gb_is_s3(path)) {
        request.follows_redirects = false;
        GB_TRY(gb_s3_address(path, query, &url, &request, err));
    } else if (strncasecmp(path, "https://", 8) == 0 || strncasecmp(path, "http://", 7) == 0) {
        request.url = url = with_spaces_escaped(path);
    } else {
        return gb_fail(err, GB_UNSUPPORTED,
                       "can't read %s: a URL must start with s3://, https:// or http://",
                       request.name);
    }
    GB_AUTO(gb_response_destroy) gb_response *fresh = NULL;
    GB_TRY(gb_http_get(&request, &fresh, err));
    const gb_http_headers *headers = gb_response_headers(fresh);
    if (headers->status == GB_HTTP_OK || headers->status == GB_HTTP_PARTIAL ||
        headers->status == GB_HTTP_PAST_THE_END) {
        *http = GB_MOVE(fresh);
        return GB_OK;
    }
    if (request.is_s3 && gb_s3_learn_region(path, &request, headers->bucket_region))
        return gb_fetch(path, query, request, http, err);
    return refusal(fresh, &request, err);
}

gb_status gb_fetch_retry(unsigned *failures, const gb_http_request *request, gb_error *err)
{
    if (err->code != GB_UNAVAILABLE && err->code != GB_TIMEOUT)
        return err->code;
    const char *chosen = getenv("AWS_MAX_ATTEMPTS");
    const unsigned long attempts = chosen ? strtoul(chosen, NULL, 10) : 0;
    if (++*failures >= (attempts ? attempts : ATTEMPTS)) {
        const gb_error last = *err; /* callers take those two codes to be about the cluster */
        return gb_fail(err, GB_IO_ERROR, "%s (attempt %u)", last.text, *failures);
    }
    *err = (gb_error){0};
    const int64_t longest = (int64_t)FIRST_WAIT_MS << GB_MIN(*failures - 1, MOST_DOUBLINGS);
    const int64_t now = gb_now_ms();
    const int64_t until = now + longest - now % (longest / 2); /* workers shouldn't retry in step */
    for (int64_t left; (left = until - gb_now_ms()) > 0;) {
        GB_TRY(gb_input_watch(request->watcher, request->name, err));
        poll(NULL, 0, (int)GB_MIN(left, FIRST_WAIT_MS));
    }
    return GB_OK;
}

const char *gb_fetch_version(const gb_http_headers *headers)
{
    return *headers->etag ? headers->etag : headers->modified;
}

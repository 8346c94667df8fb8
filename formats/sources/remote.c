#include "formats/sources/remote.h"

#include "common/base/memory.h"
#include "formats/sources/fetch.h"
#include "formats/sources/s3.h"
#include "formats/sources/s3_reply.h"
#include "formats/sources/source.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Asks for the first byte, since a presigned URL allows no HEAD request. */
static gb_status probe(const char *url, const gb_http_request *request, gb_finder finder,
                       gb_error *err)
{
    GB_AUTO(gb_response_destroy) gb_response *http = NULL;
    GB_TRY(gb_fetch(url, NULL, *request, &http, err));
    char first = 0;
    gb_view body = {&first, 1};
    GB_TRY(gb_response_read(http, &body, err));
    const gb_http_headers *headers = gb_response_headers(http);
    const char *version = gb_fetch_version(headers);
    if (headers->status == GB_HTTP_PAST_THE_END || body.size == 0) {
        if (gb_is_s3(url)) /* some tools mark a folder with an empty object */
            return gb_fail(err, GB_NOT_FOUND, "%s is empty", request->name);
        finder.found(finder.context, url, version, 0);
        return GB_OK;
    }
    if (!gb_is_s3(url) && strncasecmp(headers->type, "text/html", 9) == 0 &&
        strchr("<\r\n ", first))
        return gb_fail(
            err, GB_UNSUPPORTED,
            "%s is a web page, such as a listing or a login form; name the URL of the file itself",
            request->name);
    const bool has_ranges = headers->status == GB_HTTP_PARTIAL && headers->size > 0 && *version;
    finder.found(finder.context, url, has_ranges ? version : NULL, has_ranges ? headers->size : 0);
    return GB_OK;
}

gb_status gb_remote_find(const char *url, gb_input_watcher watcher, gb_finder finder,
                         gb_error *no_file, gb_error *err)
{
    const bool is_s3 = gb_is_s3(url) && !gb_path_is_secret(url);
    if (is_s3 && (!url[gb_s3_key_offset(url)] || url[strlen(url) - 1] == '/')) {
        gb_error_set(no_file, GB_NOT_FOUND, "%s has no files of data", url);
        return GB_OK;
    }
    GB_AUTO(gb_free) char *name = gb_strdup(gb_input_name_of(url));
    const gb_http_request request = {name, .end = 1, .follows_redirects = true, .watcher = watcher};
    for (unsigned failures = 0; probe(url, &request, finder, err) != GB_OK;) {
        /* Keys that may list only some prefixes get 403 for what isn't there. */
        if (is_s3 && (err->code == GB_NOT_FOUND || err->code == GB_PERMISSION_DENIED)) {
            gb_error_take(err, no_file);
            return GB_OK;
        }
        GB_TRY(gb_fetch_retry(&failures, &request, err));
    }
    return GB_OK;
}

static gb_status fetch_page(const char *folder, const char *query, const gb_http_request *request,
                            gb_s3_reply *page, gb_error *err)
{
    GB_AUTO(gb_response_destroy) gb_response *http = NULL;
    GB_TRY(gb_fetch(folder, query, *request, &http, err));
    gb_view body = {0};
    gb_status status = gb_fetch_body(http, &body, err);
    gb_s3_reply_release(page);
    if (status == GB_OK && (!gb_s3_reply_parse(body, page) || page->error_code))
        status =
            gb_fail(err, GB_IO_ERROR, "can't list %s: the server's answer is not a listing of S3's",
                    request->name);
    free(body.data);
    return status;
}

static gb_status report_page(const char *folder, const char *pattern, const gb_s3_reply *page,
                             gb_finder finder, gb_error *err)
{
    const size_t base = strlen(folder);
    for (size_t i = 0; i < page->objects.count; i++) {
        const gb_s3_object *object = page->objects.items[i];
        GB_AUTO(gb_free)
        char *path = gb_format("%.*s%s", (int)gb_s3_key_offset(folder), folder, object->key);
        GB_TRY(gb_check_plain_folder(path, err));
        if (strncmp(path, folder, base) != 0 || path[strlen(path) - 1] == '/' ||
            gb_pattern_match(pattern, path + base) != GB_MATCH)
            continue;
        const char *version = object->etag ? gb_bare_etag(object->etag) : NULL;
        if (object->size == 0)
            finder.found(finder.context, path, "", 0);
        else
            finder.found(finder.context, path, version, version ? object->size : 0);
    }
    return GB_OK;
}

gb_status gb_remote_list(const char *folder, const char *pattern, gb_input_watcher watcher,
                         gb_finder finder, gb_error *err)
{
    GB_AUTO(gb_free)
    char *name = gb_format("%.*s%s", (int)strlen(folder) - !*pattern, folder, pattern);
    GB_AUTO(gb_free)
    char *prefix = gb_format("%s%.*s", folder + gb_s3_key_offset(folder),
                             (int)strcspn(pattern, GB_WILDCARDS "\\"), pattern);
    const gb_http_request request = {name, .watcher = watcher};
    GB_AUTO(gb_s3_reply_release) gb_s3_reply page = {0};
    do {
        GB_AUTO(gb_free) char *token = GB_MOVE(page.next_page);
        GB_AUTO(gb_free) char *query = gb_s3_listing_query(prefix, token);
        for (unsigned failures = 0; fetch_page(folder, query, &request, &page, err) != GB_OK;)
            GB_TRY(gb_fetch_retry(&failures, &request, err));
        if (token && page.next_page && strcmp(token, page.next_page) == 0)
            return gb_fail(err, GB_IO_ERROR, "can't list %s: the server repeats a page", name);
        GB_TRY(report_page(folder, pattern, &page, finder, err));
    } while (page.next_page);
    return GB_OK;
}

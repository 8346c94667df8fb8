/* Requests for an s3:// or http(s):// path: what a server's refusal means, and when to try again.
 */
#pragma once

#include "formats/sources/http.h"

enum { GB_HTTP_OK = 200, GB_HTTP_PARTIAL = 206, GB_HTTP_PAST_THE_END = 416 };

/* One try. `query` is as in gb_s3_address, and the request needs no URL. Succeeds with one of the
 * statuses above. What isn't there is GB_NOT_FOUND, and what is forbidden GB_PERMISSION_DENIED. */
gb_status gb_fetch(const char *path, const char *query, gb_http_request request, gb_response **http,
                   gb_error *err);

/* Reads the rest of a reply. The caller frees `body->data`, also after a failure. */
gb_status gb_fetch_body(gb_response *http, gb_view *body, gb_error *err);

/* Call it after a try that failed with `err`, and count from 0. Waits and returns GB_OK if there is
 * to be another. */
gb_status gb_fetch_retry(unsigned *failures, const gb_http_request *request, gb_error *err);

/* What tells one version of a file from another, or "". */
const char *gb_fetch_version(const gb_http_headers *headers);

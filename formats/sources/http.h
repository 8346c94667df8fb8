/* One GET request through libcurl, with no retries. Connections are kept for later requests. */
#pragma once

#include "formats/sources/stream.h"
#include "formats/sources/watcher.h"

typedef struct {
    const char *name; /* for errors, which never quote anything else in here */
    const char *url;
    uint64_t start, end; /* the bytes to ask for; an `end` of 0 is the file's */
    bool follows_redirects;
    bool is_s3;
    const char *region, *key_id, *secret, *token; /* with a `key_id`, it is signed as AWS does */
    gb_input_watcher watcher;
} gb_http_request;

typedef struct {
    long status;
    uint64_t start, size; /* of a range: where it starts, and the whole file's size */
    char etag[256], modified[64], type[64], bucket_region[64];
} gb_http_headers;

typedef struct gb_response gb_response;

/* Waits for the headers. GB_UNAVAILABLE and GB_TIMEOUT mean that another try may succeed. */
gb_status gb_http_get(const gb_http_request *request, gb_response **http, gb_error *err);
void gb_response_destroy(gb_response **httpp);

const gb_http_headers *gb_response_headers(const gb_response *http);

/* As a stream's `produce`. */
gb_status gb_response_read(gb_response *http, gb_view *room, gb_error *err);

/* Servers quote an ETag in some places and not in others. Edits it in place. */
char *gb_bare_etag(char *etag);

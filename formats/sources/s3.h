/* From an s3:// path and the AWS variables to a request. */
#pragma once

#include "formats/sources/http.h"

/* Where the key starts in s3://BUCKET/KEY. */
size_t gb_s3_key_offset(const char *path);

/* Sets the request's URL, which the caller frees, and its credentials. With `query`, the request is
 * for the bucket and not for the path's object. */
gb_status gb_s3_address(const char *path, const char *query, char **url, gb_http_request *request,
                        gb_error *err);

/* The query for a page of the keys that start with `prefix`. `page` is NULL for the first. */
char *gb_s3_listing_query(const char *prefix, const char *page);

/* Remembers where a server says that the path's bucket is. False if that is nothing new. */
bool gb_s3_learn_region(const char *path, const gb_http_request *request, const char *region);

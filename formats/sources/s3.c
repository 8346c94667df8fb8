#include "formats/sources/s3.h"

#include "common/base/list.h"
#include "common/base/memory.h"
#include "formats/sources/source.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define UNRESERVED HOST_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._~"

typedef struct {
    char *bucket, *region;
} location;

/* Sorted, and never freed, so requests may borrow from it. */
static gb_list locations;
static pthread_mutex_t locations_lock = PTHREAD_MUTEX_INITIALIZER;

static bool consists_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

static char *bucket_of(const char *path)
{
    const char *bucket = strstr(path, "://") + 3;
    return gb_allocated(strndup(bucket, strcspn(bucket, "/")));
}

size_t gb_s3_key_offset(const char *path)
{
    const char *slash = strchr(strstr(path, "://") + 3, '/');
    return slash ? (size_t)(slash - path) + 1 : strlen(path);
}

/* In the one way that signatures allow. */
static char *escape(const char *text, const char *kept)
{
    char *escaped = gb_alloc(3 * strlen(text) + 1, 1);
    for (char *end = escaped; *text; text++)
        end += snprintf(end, sizeof "%XX", strchr(kept, *text) ? "%c" : "%%%02X", (uint8_t)*text);
    return escaped;
}

char *gb_s3_listing_query(const char *prefix, const char *page)
{
    GB_AUTO(gb_free) char *escaped_prefix = escape(prefix, UNRESERVED);
    GB_AUTO(gb_free) char *escaped_page = escape(page ? page : "", UNRESERVED);
    /* Sorted by name, since older versions of libcurl sign it as it stands. */
    return gb_format("%s%s%slist-type=2&prefix=%s", page ? "continuation-token=" : "", escaped_page,
                     page ? "&" : "", escaped_prefix);
}

/* The first that is set and not empty. `other` may be NULL. */
static const char *variable(const char *name, const char *other)
{
    const char *value = getenv(name);
    return value && *value ? value : other ? variable(other, NULL) : NULL;
}

static const char *region_of(const char *bucket)
{
    pthread_mutex_lock(&locations_lock);
    const location *known = gb_list_find(&locations, bucket, gb_compare_name);
    pthread_mutex_unlock(&locations_lock);
    const char *region = known ? known->region : variable("AWS_REGION", "AWS_DEFAULT_REGION");
    return region ? region : "us-east-1";
}

bool gb_s3_learn_region(const char *path, const gb_http_request *request, const char *region)
{
    if (!consists_of(region, HOST_LETTERS) || strcmp(region, request->region) == 0)
        return false;
    GB_AUTO(gb_free) char *bucket = bucket_of(path);
    pthread_mutex_lock(&locations_lock);
    if (!gb_list_find(&locations, bucket, gb_compare_name)) {
        location *fresh = gb_alloc(1, sizeof *fresh);
        *fresh = (location){gb_strdup(bucket), gb_strdup(region)};
        gb_list_insert_sorted(&locations, bucket, gb_compare_name, fresh);
    }
    pthread_mutex_unlock(&locations_lock);
    return strcmp(region_of(bucket), request->region) != 0;
}

static gb_status set_credentials(gb_http_request *request, gb_error *err)
{
    request->key_id = variable("AWS_ACCESS_KEY_ID", NULL);
    request->secret = variable("AWS_SECRET_ACCESS_KEY", NULL);
    request->token = variable("AWS_SESSION_TOKEN", NULL);
    if (!request->key_id != !request->secret)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
    const char *const values[] = {request->key_id, request->secret, request->token};
    for (size_t i = 0; i < GB_COUNT(values); i++)
        if (values[i] && strpbrk(values[i], "\r\n"))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "one of the AWS credentials has a line end in it");
    return GB_OK;
}

static gb_status bucket_url(const char *bucket, const char *region, char **url, gb_error *err)
{
    const char *endpoint = variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    if (!consists_of(bucket, UNRESERVED) || *bucket == '.')
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%.70s' is not the name of a bucket", bucket);
    if (!consists_of(region, UNRESERVED))
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%.70s' is not the name of a region", region);
    if (endpoint && strncasecmp(endpoint, "https://", 8) != 0 &&
        strncasecmp(endpoint, "http://", 7) != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "AWS_ENDPOINT_URL must start with https:// or http://");
    const char *domain = strncmp(region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
    if (endpoint)
        *url =
            gb_format("%s%s%s", endpoint, endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", bucket);
    else if (consists_of(bucket, HOST_LETTERS))
        *url = gb_format("https://%s.s3.%s.%s/", bucket, region, domain);
    else /* no certificate covers a name with dots */
        *url = gb_format("https://s3.%s.%s/%s", region, domain, bucket);
    return GB_OK;
}

gb_status gb_s3_address(const char *path, const char *query, char **url, gb_http_request *request,
                        gb_error *err)
{
    if (gb_path_is_secret(path))
        return gb_fail(
            err, GB_INVALID_ARGUMENT,
            "%s can't carry credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            gb_input_name_of(path));
    GB_AUTO(gb_free) char *bucket = bucket_of(path);
    GB_AUTO(gb_free) char *key = escape(path + gb_s3_key_offset(path), UNRESERVED "/");
    GB_AUTO(gb_free) char *base = NULL;
    request->is_s3 = true;
    request->region = region_of(bucket);
    if (set_credentials(request, err) != GB_OK ||
        bucket_url(bucket, request->region, &base, err) != GB_OK)
        return gb_explain(err, "can't read %s", request->name);
    request->url = *url =
        query ? gb_format("%s?%s", base, query)
              : gb_format("%s%s%s", base, base[strlen(base) - 1] == '/' ? "" : "/", key);
    return GB_OK;
}

#include "formats/sources/http.h"

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/base/memory.h"
#include "common/system/libcurl.h"
#include "common/system/process.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { WATCH_MS = 100, CONNECT_SECONDS = 10, SILENCE_SECONDS = 30, RECEIVE_BYTES = 128 << 10 };

/* Each holds open connections, and serves one request at a time. */
static gb_list idle_clients;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;

struct gb_response {
    char *name;
    gb_input_watcher watcher;
    CURLM *client;
    CURL *transfer;
    struct curl_slist *sent;
    gb_http_headers headers;
    char *body; /* what has come and was not read; nothing more is received until it has been */
    size_t start, end, capacity;
    bool done;
    CURLcode outcome;
};

char *gb_bare_etag(char *etag)
{
    const char *inside = etag + (strncmp(etag, "W/", 2) == 0 ? 2 : 0);
    inside += *inside == '"';
    const size_t size = strcspn(inside, "\"");
    memmove(etag, inside, size);
    etag[size] = '\0';
    return etag;
}

static size_t hear_header(char *data, size_t one, size_t size, void *context)
{
    gb_http_headers *headers = context;
    GB_AUTO(gb_free) char *line = gb_allocated(strndup(data, one * size));
    line[strcspn(line, "\r\n")] = '\0';
    if (strncmp(line, "HTTP/", 5) == 0) /* after a redirect, too */
        *headers = (gb_http_headers){0};
    char *value = strchr(line, ':');
    if (!value)
        return size;
    *value++ = '\0';
    value += strspn(value, " \t");
    if (strcasecmp(line, "ETag") == 0)
        snprintf(headers->etag, sizeof headers->etag, "%s", gb_bare_etag(value));
    if (strcasecmp(line, "Last-Modified") == 0)
        snprintf(headers->modified, sizeof headers->modified, "%s", value);
    if (strcasecmp(line, "Content-Type") == 0)
        snprintf(headers->type, sizeof headers->type, "%s", value);
    if (strcasecmp(line, "x-amz-bucket-region") == 0)
        snprintf(headers->bucket_region, sizeof headers->bucket_region, "%s", value);
    if (strcasecmp(line, "Content-Range") == 0 && strchr(value, '/')) {
        headers->start = strtoull(value + strcspn(value, " "), NULL, 10);
        headers->size = strtoull(strchr(value, '/') + 1, NULL, 10);
    }
    return size;
}

static size_t hear_body(char *data, size_t one, size_t size, void *context)
{
    gb_response *http = context;
    if (http->capacity - http->end <= one * size) {
        http->capacity = 2 * (http->end + size) + 1;
        http->body = gb_resize(http->body, http->capacity, 1);
    }
    memcpy(http->body + http->end, data, size);
    http->end += size;
    return size;
}

#define SET(option, value) gb_curl.easy_setopt(http->transfer, CURLOPT_##option, value)

static void send_header(gb_response *http, const char *name, const char *value)
{
    GB_AUTO(gb_free) char *line = gb_format("%s: %s", name, value);
    http->sent = gb_allocated(gb_curl.slist_append(http->sent, line));
    SET(HTTPHEADER, http->sent);
}

static void sign(gb_response *http, const gb_http_request *request)
{
    GB_AUTO(gb_free) char *scope = gb_format("aws:amz:%s:s3", request->region);
    SET(AWS_SIGV4, scope);
    SET(USERNAME, request->key_id);
    SET(PASSWORD, request->secret);
    /* S3 demands the hash of the empty body, which libcurl sends only from version 8 on. */
    send_header(http, "x-amz-content-sha256",
                "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    if (request->token)
        send_header(http, "x-amz-security-token", request->token);
}

static void follow_redirects(gb_response *http, const char *url)
{
    const bool is_secure = strncasecmp(url, "https:", 6) == 0;
    SET(FOLLOWLOCATION, 1L);
    SET(MAXREDIRS, 10L);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    SET(REDIR_PROTOCOLS_STR, is_secure ? "https" : "http,https");
#else
    SET(REDIR_PROTOCOLS, (long)(CURLPROTO_HTTPS | (is_secure ? 0 : CURLPROTO_HTTP)));
#endif
}

static void configure(gb_response *http, const gb_http_request *request)
{
    SET(URL, request->url);
    SET(PATH_AS_IS, (long)request->is_s3);
    SET(USERAGENT, "gradbus/" GB_VERSION);
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1); /* so that TCP holds back what isn't read */
    SET(NOSIGNAL, 1L);
    SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    SET(BUFFERSIZE, (long)RECEIVE_BYTES);
    SET(HEADERFUNCTION, hear_header);
    SET(HEADERDATA, &http->headers);
    SET(WRITEFUNCTION, hear_body);
    SET(WRITEDATA, http);
    const char *const bundles[] = {gb_curl_trusted_certificates(),
                                   request->is_s3 ? getenv("AWS_CA_BUNDLE") : NULL};
    for (size_t i = 0; i < GB_COUNT(bundles); i++)
        if (bundles[i] && *bundles[i])
            SET(CAINFO, bundles[i]);
    GB_AUTO(gb_free)
    char *range = request->end ? gb_format("%" PRIu64 "-%" PRIu64, request->start, request->end - 1)
                               : gb_format("%" PRIu64 "-", request->start);
    if (request->start || request->end)
        SET(RANGE, range);
    if (request->follows_redirects)
        follow_redirects(http, request->url);
    if (request->key_id)
        sign(http, request);
}

/* libcurl's longer messages may quote parts of the URL, so only its fixed ones are shown. */
static gb_status failure(const gb_response *http, gb_error *err)
{
    gb_status code = GB_IO_ERROR;
    const char *advice = "";
    switch (http->outcome) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
        code = GB_UNAVAILABLE;
        break;
    case CURLE_PEER_FAILED_VERIFICATION:
        advice = "; to trust a private authority, set SSL_CERT_FILE to its certificate";
        break;
    case CURLE_SSL_CACERT_BADFILE:
        advice = "; install ca-certificates, or set SSL_CERT_FILE to a file of certificates";
        break;
    case CURLE_UNSUPPORTED_PROTOCOL:
        advice = "; the server speaks no HTTP, or redirects to a protocol that is less safe";
        break;
    default:
        break;
    }
    return gb_fail(err, code, "can't read %s: %s%s", http->name,
                   gb_curl.easy_strerror(http->outcome), advice);
}

/* Until there is some of the body, or it is complete. */
static gb_status receive(gb_response *http, gb_error *err)
{
    const int64_t deadline = gb_now_ms() + (int64_t)SILENCE_SECONDS * 1000;
    for (bool waits = false; http->start == http->end && !http->done; waits = true) {
        GB_TRY(http->watcher.carry_on ? gb_input_watch(http->watcher, http->name, err)
                                      : gb_check_interrupt(NULL, err));
        if (gb_now_ms() > deadline)
            return gb_fail(err, GB_TIMEOUT, "can't read %s: the server was silent for %d s",
                           http->name, SILENCE_SECONDS);
        int count = 0;
        http->start = http->end = 0;
        if ((waits && gb_curl.multi_poll(http->client, NULL, 0, WATCH_MS, NULL) != CURLM_OK) ||
            gb_curl.multi_perform(http->client, &count) != CURLM_OK)
            return gb_fail(err, GB_IO_ERROR, "can't read %s: libcurl failed", http->name);
        const CURLMsg *message = gb_curl.multi_info_read(http->client, &count);
        http->done = message != NULL;
        http->outcome = message ? message->data.result : CURLE_OK;
    }
    return http->start == http->end && http->outcome != CURLE_OK ? failure(http, err) : GB_OK;
}

gb_status gb_http_get(const gb_http_request *request, gb_response **http, gb_error *err)
{
    GB_TRY(gb_curl_load(request->name, err));
    GB_AUTO(gb_response_destroy) gb_response *fresh = gb_alloc(1, sizeof *fresh);
    pthread_mutex_lock(&idle_lock);
    CURLM *client = idle_clients.count ? gb_list_remove_at(&idle_clients, idle_clients.count - 1)
                                       : gb_allocated(gb_curl.multi_init());
    pthread_mutex_unlock(&idle_lock);
    *fresh = (gb_response){gb_strdup(request->name), request->watcher, client,
                           gb_allocated(gb_curl.easy_init())};
    configure(fresh, request);
    gb_curl.multi_add_handle(client, fresh->transfer);
    GB_TRY(receive(fresh, err));
    gb_curl.easy_getinfo(fresh->transfer, CURLINFO_RESPONSE_CODE, &fresh->headers.status);
    *http = GB_MOVE(fresh);
    return GB_OK;
}

void gb_response_destroy(gb_response **httpp)
{
    gb_response *http = *httpp;
    if (!http)
        return;
    gb_curl.multi_remove_handle(http->client, http->transfer);
    gb_curl.easy_cleanup(http->transfer);
    gb_curl.slist_free_all(http->sent);
    pthread_mutex_lock(&idle_lock);
    gb_list_append(&idle_clients, http->client);
    pthread_mutex_unlock(&idle_lock);
    free(http->body);
    free(http->name);
    gb_free(httpp);
}

const gb_http_headers *gb_response_headers(const gb_response *http)
{
    return &http->headers;
}

gb_status gb_response_read(gb_response *http, gb_view *room, gb_error *err)
{
    GB_TRY(receive(http, err));
    room->size = GB_MIN(room->size, http->end - http->start);
    if (room->size > 0)
        memcpy(room->data, http->body + http->start, room->size);
    http->start += room->size;
    return GB_OK;
}

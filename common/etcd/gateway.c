#include "common/etcd/gateway.h"

#include "common/etcd/messages.h"
#include "common/system/libcurl.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The time allowed starts short, to leave a dead connection soon, and grows for a slow member. */
enum { FIRST_TIMEOUT_MS = 2000, MOST_TIMEOUT_MS = 8000, POLL_MS = 1000 };
enum { MOST_REPLY_BYTES = 1 << 20 };

struct gb_gateway {
    const gb_etcd_options *options;
    char *url;
    CURLM *client; /* keeps the connection */
    CURL *transfer;
    long timeout_ms;
    atomic_bool interrupted;
    bool logged_in;
    char *token; /* NULL also if etcd has authentication off */
    char *body;
    size_t size;
    char failure[CURL_ERROR_SIZE];
};

static size_t hear_body(char *data, size_t one, size_t size, void *context)
{
    gb_gateway *gateway = context;
    if (gateway->size + one * size > MOST_REPLY_BYTES)
        return 0;
    gateway->body = gb_resize(gateway->body, gateway->size + size + 1, 1);
    memcpy(gateway->body + gateway->size, data, size);
    gateway->size += size;
    gateway->body[gateway->size] = '\0';
    return size;
}

#define SET(option, value) gb_curl.easy_setopt(gateway->transfer, CURLOPT_##option, value)

/* The files are read again for each connection, so they can be renewed in place. */
static void set_up_tls(gb_gateway *gateway)
{
    const gb_etcd_options *options = gateway->options;
    const char *trusted = options->ca ? options->ca : gb_curl_trusted_certificates();
    if (trusted)
        SET(CAINFO, trusted);
    if (options->ca)
        SET(CAPATH, (char *)NULL);
    SET(SSLCERT, options->certificate);
    SET(SSLKEY, options->key);
    SET(KEYPASSWD, ""); /* or OpenSSL would ask at the terminal */
    SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    SET(SSL_SESSIONID_CACHE, 0L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    SET(CA_CACHE_TIMEOUT, 0L);
#endif
}

gb_gateway *gb_gateway_new(const gb_etcd_options *options, const char *url)
{
    gb_gateway *gateway = gb_alloc(1, sizeof *gateway);
    *gateway = (gb_gateway){options, gb_strdup(url), gb_allocated(gb_curl.multi_init()),
                            gb_allocated(gb_curl.easy_init()), FIRST_TIMEOUT_MS};
    SET(NOSIGNAL, 1L);
    SET(PROXY, ""); /* http_proxy is for the web, and must not get the password */
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(DNS_CACHE_TIMEOUT, 0L); /* a member that restarts may have another address */
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    SET(QUICK_EXIT, 1L); /* giving up doesn't wait for the resolver */
#endif
    SET(ERRORBUFFER, gateway->failure);
    SET(WRITEFUNCTION, hear_body);
    SET(WRITEDATA, gateway);
    set_up_tls(gateway);
    return gateway;
}

void gb_gateway_destroy(gb_gateway **gatewayp)
{
    gb_gateway *gateway = *gatewayp;
    if (!gateway)
        return;
    gb_curl.easy_cleanup(gateway->transfer);
    gb_curl.multi_cleanup(gateway->client);
    free(gateway->url);
    free(gateway->token);
    free(gateway->body);
    gb_free(gatewayp);
}

void gb_gateway_interrupt(gb_gateway *gateway, bool interrupted)
{
    gateway->interrupted = interrupted;
    if (interrupted)
        gb_curl.multi_wakeup(gateway->client);
}

static CURLcode perform(gb_gateway *gateway)
{
    CURLcode outcome = CURLE_ABORTED_BY_CALLBACK;
    if (gb_curl.multi_add_handle(gateway->client, gateway->transfer) != CURLM_OK)
        return CURLE_OUT_OF_MEMORY;
    int count;
    while (!gateway->interrupted && gb_curl.multi_perform(gateway->client, &count) == CURLM_OK) {
        const CURLMsg *done = gb_curl.multi_info_read(gateway->client, &count);
        if (done) {
            outcome = done->data.result;
            break;
        }
        gb_curl.multi_poll(gateway->client, NULL, 0, POLL_MS, NULL);
    }
    gb_curl.multi_remove_handle(gateway->client, gateway->transfer);
    return outcome;
}

static gb_status explain_failure(const gb_gateway *gateway, CURLcode outcome, gb_error *err)
{
    const char *why = *gateway->failure ? gateway->failure : gb_curl.easy_strerror(outcome);
    const bool is_secure = gateway->url[strlen("http")] != ':';
    if (outcome == CURLE_ABORTED_BY_CALLBACK)
        return gb_fail(err, GB_INTERRUPTED, "interrupted");
    /* libcurl's sentences for these have times in them, so each would be logged as news. */
    if (outcome == CURLE_COULDNT_CONNECT || outcome == CURLE_OPERATION_TIMEDOUT)
        return gb_fail(err, GB_UNAVAILABLE, "%s",
                       outcome == CURLE_COULDNT_CONNECT ? "can't connect" : "no answer in time");
    if (outcome == CURLE_PEER_FAILED_VERIFICATION)
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "its certificate can't be trusted; check the host's name and --etcd-ca (%s)",
                       why);
    if (outcome == CURLE_SSL_CACERT_BADFILE)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--etcd-ca must have certificates as PEM (%s)",
                       why);
    if (outcome == CURLE_SSL_CERTPROBLEM)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--etcd-cert and --etcd-key must be a pair, as PEM with no passphrase (%s)",
                       why);
    /* In TLS 1.3 a server's verdict comes after the handshake, so it has no code of its own. */
    if (strstr(why, "alert") && (strstr(why, "certificate") || strstr(why, "unknown ca")))
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "it wants a client certificate that it trusts, in --etcd-cert (%s)", why);
    if (outcome == CURLE_WRITE_ERROR)
        return gb_fail(err, GB_MALFORMED, "its reply is over the limit of %d bytes",
                       MOST_REPLY_BYTES);
    if (outcome == CURLE_SSL_CONNECT_ERROR)
        return gb_fail(err, GB_UNAVAILABLE, "%s; if it has no TLS, use http://", why);
    if (!is_secure && (outcome == CURLE_GOT_NOTHING || outcome == CURLE_RECV_ERROR ||
                       outcome == CURLE_UNSUPPORTED_PROTOCOL))
        return gb_fail(err, GB_UNAVAILABLE, "%s; if it has TLS, use https://", why);
    return gb_fail(err, GB_UNAVAILABLE, "%s", why);
}

static struct curl_slist *headers_for(const gb_gateway *gateway)
{
    GB_AUTO(gb_free)
    char *token = gb_format("Authorization: %s", gateway->token ? gateway->token : "");
    /* With the third, a member that is cut off from the others refuses rather than hangs. */
    const char *const lines[] = {"Content-Type: application/json",
                                 "Expect:", "Grpc-Metadata-hasleader: true", token};
    struct curl_slist *headers = NULL;
    for (size_t i = 0; i < GB_COUNT(lines) - !gateway->token; i++)
        headers = gb_allocated(gb_curl.slist_append(headers, lines[i]));
    return headers;
}

static void log_out(gb_gateway *gateway)
{
    gateway->logged_in = false;
    gb_free(&gateway->token);
}

static gb_status post(gb_gateway *gateway, const char *path, const char *request, gb_msg **reply,
                      gb_error *err)
{
    GB_AUTO(gb_free) char *url = gb_format("%s/v3/%s", gateway->url, path);
    struct curl_slist *headers = headers_for(gateway);
    SET(URL, url);
    SET(HTTPHEADER, headers);
    SET(POSTFIELDS, request);
    SET(TIMEOUT_MS, gateway->timeout_ms);
    gateway->size = 0;
    gateway->failure[0] = '\0';
    const CURLcode outcome = perform(gateway);
    gb_curl.slist_free_all(headers);
    if (outcome == CURLE_OPERATION_TIMEDOUT)
        gateway->timeout_ms = GB_MIN(2 * gateway->timeout_ms, MOST_TIMEOUT_MS);
    /* Some releases of etcd answer a token that has expired by hanging up. */
    if (outcome == CURLE_GOT_NOTHING || outcome == CURLE_OPERATION_TIMEDOUT)
        log_out(gateway);
    if (outcome != CURLE_OK)
        return explain_failure(gateway, outcome, err);
    long status = 0;
    gb_curl.easy_getinfo(gateway->transfer, CURLINFO_RESPONSE_CODE, &status);
    return gb_etcd_parse_reply(status, gateway->size ? gateway->body : "", reply, err);
}

static gb_status log_in(gb_gateway *gateway, gb_error *err)
{
    const char *user = gateway->options->user;
    if (!user || gateway->logged_in)
        return GB_OK;
    GB_AUTO(gb_free) char *password = NULL;
    GB_TRY(gb_etcd_read_password(gateway->options, &password, err));
    GB_AUTO(gb_free) char *request = gb_etcd_login_request(user, password);
    GB_AUTO_MSG *reply = NULL;
    gb_status status = post(gateway, "auth/authenticate", request, &reply, err);
    if (status == GB_OK)
        status = gb_etcd_token_of(gb_root(reply), &gateway->token, err);
    /* With authentication off it goes on, so that it can be turned on under a running cluster. */
    gateway->logged_in = status == GB_OK || status == GB_UNSUPPORTED;
    if (gateway->logged_in)
        return GB_OK;
    const bool is_padded = *password && strchr(" \t", password[strlen(password) - 1]);
    return gb_explain(err, "logging in as %s%s", user,
                      is_padded ? ", with a password that ends in a space" : "");
}

gb_status gb_gateway_call(gb_gateway *gateway, const char *path, const char *request,
                          gb_msg **reply, gb_error *err)
{
    for (;;) {
        const bool had_logged_in = gateway->logged_in;
        GB_TRY(log_in(gateway, err));
        const gb_status status = post(gateway, path, request, reply, err);
        if (status == GB_OK)
            gateway->timeout_ms = FIRST_TIMEOUT_MS;
        if (status == GB_OK || status == GB_UNAVAILABLE || status == GB_INTERRUPTED)
            return status;
        /* Any refusal may come from a token that has expired, or is older than the user's roles. */
        log_out(gateway);
        if (had_logged_in)
            continue;
        if (status == GB_SESSION_EXPIRED)
            err->code = gateway->options->user ? GB_UNAVAILABLE : GB_PERMISSION_DENIED;
        return err->code;
    }
}

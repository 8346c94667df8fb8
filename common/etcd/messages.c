#include "common/etcd/messages.h"

#include "common/replication/group.h"
#include "common/system/json.h"
#include "protocol/reader.h"

#include <czmq.h>
#include <inttypes.h>

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

enum { FORMAT_VERSION = 1 };
enum { HTTP_OK = 200, HTTP_NOT_FOUND = 404, HTTP_TIMEOUT = 408, HTTP_TOO_MANY = 429 };

static void put_bytes(gb_node parent, const char *field, const char *text)
{
    GB_AUTO(zarmour_destroy) zarmour_t *base64 = gb_allocated(zarmour_new());
    GB_AUTO(gb_free) char *encoded = zarmour_encode(base64, (const byte *)text, strlen(text));
    gb_put_str(parent, field, gb_allocated(encoded));
}

static gb_node add_operation(gb_node list, const char *kind, const char *key)
{
    const gb_node operation = gb_put_map(gb_put_map(list, NULL), kind);
    put_bytes(operation, "key", key);
    return operation;
}

static gb_node add_comparison(gb_node request, const char *key, const char *target,
                              const char *result)
{
    const gb_node comparison = gb_put_map(gb_put_list(request, "compare"), NULL);
    put_bytes(comparison, "key", key);
    gb_put_str(comparison, "target", target);
    gb_put_str(comparison, "result", result);
    return comparison;
}

char *gb_etcd_login_request(const char *user, const char *password)
{
    GB_AUTO_MSG *request = gb_msg_new();
    gb_put_str(gb_root(request), "name", user);
    gb_put_str(gb_root(request), "password", password);
    return gb_json_text(gb_root(request));
}

/* Without `serializable`, a read is linearizable: the member checks with a majority first. */
char *gb_etcd_read_request(const char *key)
{
    GB_AUTO_MSG *request = gb_msg_new();
    put_bytes(gb_root(request), "key", key);
    return gb_json_text(gb_root(request));
}

/* It compares values, since revisions start over when etcd is wiped or restored. */
char *gb_etcd_swap_request(const char *key, const char *before, const char *value)
{
    GB_AUTO_MSG *request = gb_msg_new();
    const gb_node root = gb_root(request);
    if (before)
        put_bytes(add_comparison(root, key, "VALUE", "EQUAL"), "value", before);
    else
        gb_put_str(add_comparison(root, key, "CREATE", "EQUAL"), "create_revision", "0");
    const gb_node success = gb_put_list(root, "success");
    put_bytes(add_operation(success, "request_put", key), "value", value);
    add_operation(success, "request_range", key);
    add_operation(gb_put_list(root, "failure"), "request_range", key);
    return gb_json_text(root);
}

char *gb_etcd_permission_request(const char *key)
{
    GB_AUTO_MSG *request = gb_msg_new();
    const gb_node root = gb_root(request);
    gb_put_str(add_comparison(root, key, "CREATE", "LESS"), "create_revision", "0");
    add_operation(gb_put_list(root, "success"), "request_put", key);
    return gb_json_text(root);
}

/* etcd's codes are too coarse to tell these apart, and differ between its versions. */
static gb_status explain_refusal(long http_status, const char *text, gb_error *err)
{
    static const struct {
        const char *words;
        gb_status code;
        const char *advice;
    } known[] = {
        {"invalid auth token", GB_SESSION_EXPIRED, ""},
        {"revision of auth store is old", GB_SESSION_EXPIRED, ""},
        {"revision in header is old", GB_SESSION_EXPIRED, ""},
        {"user name is empty", GB_SESSION_EXPIRED, "; give --etcd-user and a password"},
        {"authentication is not enabled", GB_UNSUPPORTED, ""},
        {"authentication failed", GB_PERMISSION_DENIED, ""},
        {"permission denied", GB_PERMISSION_DENIED, "; the user must read and write that key"},
        {"CommonName", GB_PERMISSION_DENIED,
         "; with authentication on, etcd's gateway takes only a client certificate without one"},
        {"HTTP request to an HTTPS server", GB_INVALID_ARGUMENT, " Use https://"},
    };
    const int shown = (int)GB_MIN(strcspn(text, "\r\n"), 200);
    for (size_t i = 0; i < GB_COUNT(known); i++)
        if (strstr(text, known[i].words))
            return gb_fail(err, known[i].code, "%.*s%s", shown, text, known[i].advice);
    if (http_status == HTTP_NOT_FOUND)
        return gb_fail(err, GB_NOT_FOUND,
                       "it has no /v3/ (HTTP 404); that must be the client URL of etcd 3.4 or "
                       "later, with its gRPC gateway on");
    const bool passes =
        http_status >= 500 || http_status == HTTP_TIMEOUT || http_status == HTTP_TOO_MANY;
    return gb_fail(err, passes ? GB_UNAVAILABLE : GB_FAILED, "%.*s (HTTP %ld)", shown, text,
                   http_status);
}

gb_status gb_etcd_parse_reply(long http_status, const char *body, gb_msg **replyp, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    const bool is_json = gb_json_parse(body, strlen(body), &reply, err) == GB_OK;
    if (http_status != HTTP_OK) {
        const char *text;
        if (!is_json || gb_node_str(gb_field(gb_root(reply), "message"), &text, err) != GB_OK)
            text = body;
        return explain_refusal(http_status, text, err);
    }
    /* Or some other server's "{}" would read as a key that is absent. */
    if (!is_json || !gb_is_map(gb_field(gb_root(reply), "header")))
        return gb_fail(err, GB_MALFORMED, "its reply is not one of etcd's");
    *replyp = GB_MOVE(reply);
    return GB_OK;
}

gb_status gb_etcd_token_of(gb_node reply, char **token, gb_error *err)
{
    const char *text;
    if (gb_node_str(gb_field(reply, "token"), &text, err) != GB_OK || !*text ||
        text[strspn(text, ALPHANUMERIC "+/=._-")])
        return gb_fail(err, GB_MALFORMED, "its reply to a login has no token");
    *token = gb_strdup(text);
    return GB_OK;
}

static gb_status decode_text(const char *encoded, char **text, gb_error *err)
{
    const size_t digits = strspn(encoded, ALPHANUMERIC "+/");
    const size_t padding = strspn(encoded + digits, "=");
    if (encoded[digits + padding] || (digits + padding) % 4 || padding > 2)
        return gb_fail(err, GB_MALFORMED, "its reply has a value that is not base64");
    GB_AUTO(zarmour_destroy) zarmour_t *base64 = gb_allocated(zarmour_new());
    GB_AUTO(zchunk_destroy) zchunk_t *bytes = gb_allocated(zarmour_decode(base64, encoded));
    const size_t size = digits * 3 / 4;
    *text = gb_allocated(strndup((const char *)zchunk_data(bytes), size));
    return strlen(*text) == size ? GB_OK : gb_fail(err, GB_MALFORMED, "the key's value is no text");
}

gb_status gb_etcd_value_of(gb_node reply, char **value, gb_error *err)
{
    gb_node range = reply;
    const gb_node responses = gb_field(reply, "responses");
    if (gb_length(responses))
        range = gb_field(gb_item(responses, gb_length(responses) - 1), "response_range");
    gb_reader in = gb_read(range, err);
    *value = NULL;
    if (!gb_has(range, "kvs"))
        return in.status;
    const gb_node found = gb_need_list(&in, "kvs");
    if (in.status != GB_OK || gb_length(found) == 0)
        return in.status;
    gb_reader pair = gb_read(gb_item(found, 0), err);
    const char *encoded = gb_opt_str(&pair, "value", "");
    GB_TRY(pair.status);
    return decode_text(encoded, value, err);
}

char *gb_etcd_record_text(gb_node record)
{
    GB_AUTO_MSG *stored = gb_msg_from(record);
    gb_put_u64(gb_root(stored), "format_version", FORMAT_VERSION);
    return gb_json_text(gb_root(stored));
}

gb_status gb_etcd_parse_record(const char *value, gb_msg **recordp, uint64_t *version,
                               gb_error *err)
{
    GB_AUTO_MSG *record = NULL;
    gb_group group;
    const bool is_json = gb_json_parse(value, strlen(value), &record, err) == GB_OK;
    const uint64_t format = is_json ? gb_field_u64(gb_root(record), "format_version") : 0;
    if (format > FORMAT_VERSION)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "the record has format version %" PRIu64 ", and this release reads %d",
                       format, FORMAT_VERSION);
    if (!is_json || gb_group_read(gb_root(record), &group, err) != GB_OK)
        return gb_explain(err, "the key's value is not a record of a merger's copies");
    *version = group.version;
    *recordp = GB_MOVE(record);
    return GB_OK;
}

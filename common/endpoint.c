#include "common/endpoint.h"

#include "protocol/constants.h"
#include "protocol/memory.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <zmq.h>

enum { SCHEME_BYTES = sizeof "tcp://" - 1, LAST_REPLY_LINGER_MS = 200, BACKLOG = 1024 };

typedef struct {
    const char *path; /* NULL for TCP */
    char host[256];   /* an IPv6 address keeps its brackets */
    long port;
} address;

static gb_status parse(const char *endpoint, address *parts, gb_error *err)
{
    *parts = (address){0};
    if (strncmp(endpoint, "ipc://", SCHEME_BYTES) == 0 && endpoint[SCHEME_BYTES]) {
        parts->path = endpoint + SCHEME_BYTES;
        const size_t most = sizeof((struct sockaddr_un){0}).sun_path - 1;
        if (strlen(parts->path) > most)
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "the path in %s is over the limit of %zu bytes", endpoint, most);
        return GB_OK;
    }
    char port[7];
    int end = 0;
    if (sscanf(endpoint, "tcp://%255[][0-9a-fA-F:.]%n", parts->host, &end) == 1 &&
        parts->host[0] == '[' && strchr(parts->host, ']'))
        strchr(parts->host, ']')[1] = '\0';
    else if (sscanf(endpoint, "tcp://%255[-0-9a-zA-Z._*]", parts->host) != 1)
        parts->host[0] = '\0';
    const char *rest = parts->host[0] ? endpoint + SCHEME_BYTES + strlen(parts->host) : "";
    if (sscanf(rest, ":%6[0-9*]%n", port, &end) == 1 && rest[end] == '\0') {
        parts->port = strtol(port, NULL, 10);
        if (parts->port <= UINT16_MAX && (!strchr(port, '*') || strcmp(port, "*") == 0))
            return GB_OK;
    }
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "'%s' is not an endpoint such as tcp://host:7700 or ipc:///path", endpoint);
}

gb_status gb_endpoint_check(const char *endpoint, gb_error *err)
{
    address parts;
    GB_TRY(parse(endpoint, &parts, err));
    if (!parts.path && (parts.port == 0 || strpbrk(parts.host, "*") || strchr("-._", *parts.host)))
        return gb_fail(err, GB_INVALID_ARGUMENT, "can't connect to %s: name one host and one port",
                       endpoint);
    return GB_OK;
}

bool gb_endpoint_is_loopback(const char *endpoint)
{
    address parts;
    gb_error ignored;
    if (parse(endpoint, &parts, &ignored) != GB_OK)
        return false;
    const bool numeric = parts.host[strspn(parts.host, "0123456789.")] == '\0';
    return (numeric && strncmp(parts.host, "127.", 4) == 0) || !strcmp(parts.host, "localhost") ||
           !strcmp(parts.host, "[::1]");
}

gb_status gb_endpoint_check_private(const char *endpoint, gb_error *err)
{
    address parts;
    GB_TRY(parse(endpoint, &parts, err));
    if (parts.path || gb_endpoint_is_loopback(endpoint))
        return GB_OK;
    return gb_fail(err, GB_PERMISSION_DENIED,
                   "%s is beyond loopback, where anyone could read and change everything: make "
                   "keys with 'gradbus keygen DIR' and give --keys DIR, or else give --insecure",
                   endpoint);
}

static gb_endpoint tcp_endpoint(const char *host, long port)
{
    gb_endpoint endpoint;
    snprintf(endpoint.text, sizeof endpoint.text, "tcp://%.260s:%ld", host, port);
    return endpoint;
}

gb_endpoint gb_endpoint_beside(const char *endpoint, const char *suffix)
{
    address parts;
    gb_error ignored;
    if (parse(endpoint, &parts, &ignored) == GB_OK && !parts.path)
        return tcp_endpoint(parts.host, 0);
    gb_endpoint beside;
    snprintf(beside.text, sizeof beside.text, "%s.%s", endpoint, suffix);
    return beside;
}

void gb_socket_set(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

void *gb_socket_new(void *context, int type, const char *endpoint)
{
    void *socket = zmq_socket(context, type);
    if (!socket)
        return NULL;
    const int64_t frame_bytes = GB_MAX_FRAME_BYTES;
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &frame_bytes, sizeof frame_bytes);
    gb_socket_set(socket, ZMQ_SNDHWM, 4 * GB_MAX_UNACKNOWLEDGED);
    gb_socket_set(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    /* libzmq's own heartbeats can abort a process whose queue is full, so the kernel's are used. */
    gb_socket_set(socket, ZMQ_TCP_KEEPALIVE, 1);
    gb_socket_set(socket, ZMQ_TCP_KEEPALIVE_IDLE, 60);
    return socket;
}

/* libzmq resolves host names only to connect, and then to IPv4 unless told otherwise. */
static gb_status resolve(const address *parts, gb_endpoint *numeric, gb_error *err)
{
    char host[NI_MAXHOST];
    *numeric = tcp_endpoint(parts->host, parts->port);
    if (parts->host[0] == '[' || strcmp(parts->host, "*") == 0)
        return GB_OK;
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(parts->host, NULL, &(struct addrinfo){.ai_family = AF_INET}, &found);
    if (!failure) {
        failure = getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof host, NULL, 0,
                              NI_NUMERICHOST);
        freeaddrinfo(found);
    }
    if (failure)
        return gb_fail(err, GB_IO_ERROR, "%s", gai_strerror(failure));
    *numeric = tcp_endpoint(host, parts->port);
    return GB_OK;
}

/* libzmq would unlink whatever is at the path: a live service's socket, or any file. */
static gb_status check_path_is_free(const char *path, gb_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return GB_OK;
    if (!S_ISSOCK(info.st_mode))
        return gb_fail(err, GB_IO_ERROR, "it is a file, not a socket");
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof name.sun_path, "%s", path);
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const bool taken =
        connect(probe, (struct sockaddr *)&name, sizeof name) == 0 || errno == EAGAIN;
    close(probe);
    return taken ? gb_fail(err, GB_ALREADY_EXISTS, "%s", strerror(EADDRINUSE)) : GB_OK;
}

/* A service that was just killed keeps its address until its memory has been freed. */
static bool wait_for_address(int *tries)
{
    enum { MOST_TRIES = 200, PAUSE_US = 5000 };
    if (++*tries >= MOST_TRIES)
        return false;
    usleep(PAUSE_US);
    return true;
}

static gb_status await_free_path(const char *path, gb_error *err)
{
    for (int tries = 0;;) {
        const gb_status status = check_path_is_free(path, err);
        if (status != GB_ALREADY_EXISTS || !wait_for_address(&tries))
            return status;
    }
}

static bool bind_when_free(void *socket, const char *endpoint)
{
    for (int tries = 0; zmq_bind(socket, endpoint) != 0;)
        if (errno != EADDRINUSE || !wait_for_address(&tries))
            return false;
    return true;
}

static gb_endpoint reachable_endpoint(void *socket, address parts)
{
    gb_endpoint bound = {""};
    size_t size = sizeof bound.text;
    zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, bound.text, &size);
    if (parts.path)
        return bound;
    if (!strcmp(parts.host, "*") || !strcmp(parts.host, "0.0.0.0") || !strcmp(parts.host, "[::]"))
        gethostname(parts.host, sizeof parts.host - 1);
    return tcp_endpoint(parts.host, strtol(strrchr(bound.text, ':') + 1, NULL, 10));
}

gb_status gb_socket_listen(void *socket, const char *endpoint, gb_endpoint *reachable,
                           gb_error *err)
{
    address parts;
    gb_endpoint numeric;
    GB_TRY(parse(endpoint, &parts, err));
    if (parts.path ? await_free_path(parts.path, err) : resolve(&parts, &numeric, err))
        return gb_explain(err, "can't listen on %s", endpoint);
    gb_socket_set(socket, ZMQ_LINGER, LAST_REPLY_LINGER_MS);
    gb_socket_set(socket, ZMQ_BACKLOG, BACKLOG);
    if (!bind_when_free(socket, parts.path ? endpoint : numeric.text))
        return gb_fail(err, GB_IO_ERROR, "can't listen on %s: %s", endpoint, zmq_strerror(errno));
    *reachable = reachable_endpoint(socket, parts);
    return GB_OK;
}

gb_status gb_dialer_open(const char *key_file, gb_dialer *dialer, gb_error *err)
{
    const char *path = key_file ? key_file : getenv(GB_KEY_VARIABLE);
    GB_AUTO(gb_free) gb_identity *identity = NULL;
    if (path && *path) {
        identity = gb_alloc(1, sizeof *identity);
        GB_TRY(gb_identity_read(path, identity, err));
    }
    void *context = zmq_ctx_new();
    if (!context)
        return gb_fail(err, GB_IO_ERROR, "can't start ZeroMQ: %s", zmq_strerror(zmq_errno()));
    *dialer = (gb_dialer){context, GB_MOVE(identity)};
    return GB_OK;
}

void gb_dialer_close(gb_dialer *dialer)
{
    while (dialer->context && zmq_ctx_term(dialer->context) != 0 && errno == EINTR)
        continue;
    dialer->context = NULL;
    gb_free(&dialer->identity);
}

static bool set_key(void *socket, int option, const gb_curve_key *key)
{
    return zmq_setsockopt(socket, option, key->text, sizeof key->text) == 0;
}

void *gb_socket_to_dial(const gb_dialer *dialer, int type, const char *endpoint)
{
    void *socket = gb_socket_new(dialer->context, type, endpoint);
    if (!socket)
        return NULL;
    gb_socket_set(socket, ZMQ_IMMEDIATE, 1);
    gb_socket_set(socket, ZMQ_LINGER, 0);
    gb_socket_set(socket, ZMQ_RECONNECT_IVL, 10);
    gb_socket_set(socket, ZMQ_RECONNECT_IVL_MAX, 250);
    const gb_identity *own = dialer->identity;
    if (own && !(set_key(socket, ZMQ_CURVE_SERVERKEY, &own->cluster) &&
                 set_key(socket, ZMQ_CURVE_PUBLICKEY, &own->public) &&
                 set_key(socket, ZMQ_CURVE_SECRETKEY, &own->secret)))
        zmq_close(GB_MOVE(socket));
    return socket;
}

void *gb_socket_dial(const gb_dialer *dialer, const char *endpoint)
{
    void *socket = gb_socket_to_dial(dialer, ZMQ_DEALER, endpoint);
    if (socket)
        zmq_connect(socket, endpoint);
    return socket;
}

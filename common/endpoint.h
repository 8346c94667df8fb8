/* Endpoints, which are tcp://HOST:PORT or ipc://PATH, and the sockets on them. */
#pragma once

#include "common/keys.h"

#include <stdbool.h>

typedef struct {
    char text[320];
} gb_endpoint;

/* For an endpoint to connect to. Its host need not resolve yet. */
gb_status gb_endpoint_check(const char *endpoint, gb_error *err);

/* Whether the host is localhost, [::1] or an address in 127.0.0.0/8. */
bool gb_endpoint_is_loopback(const char *endpoint);

/* An endpoint beside a checked one: any free port on the same host, or the path with a suffix. */
gb_endpoint gb_endpoint_beside(const char *endpoint, const char *suffix);

/* Refuses to listen beyond this machine. For a service with neither keys nor --insecure. */
gb_status gb_endpoint_check_private(const char *endpoint, gb_error *err);

/* What a process connects with. */
typedef struct {
    void *context;
    const gb_identity *identity; /* NULL without keys */
} gb_dialer;

/* With the key that GB_KEY_VARIABLE names if `key_file` is NULL, and with none if that is "". */
gb_status gb_dialer_open(const char *key_file, gb_dialer *dialer, gb_error *err);
/* Close its sockets first. All zeros is allowed. */
void gb_dialer_close(gb_dialer *dialer);

/* A socket of a ZeroMQ type, fit for `endpoint`. NULL if the process is out of descriptors. */
void *gb_socket_new(void *context, int type, const char *endpoint);
void gb_socket_set(void *socket, int option, int value);

/* The host may be a name or `*`, and the port 0 for any free one. `reachable` gets an endpoint at
 * which others can expect to find the socket. */
gb_status gb_socket_listen(void *socket, const char *endpoint, gb_endpoint *reachable,
                           gb_error *err);

/* A socket that is yet to be connected, or NULL. It queues nothing while it has no connection, so
 * that a restarted peer gets no stale requests. */
void *gb_socket_to_dial(const gb_dialer *dialer, int type, const char *endpoint);

/* Such a DEALER, which is connecting. */
void *gb_socket_dial(const gb_dialer *dialer, const char *endpoint);

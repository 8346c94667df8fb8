/* Endpoints, which are tcp://HOST:PORT or ipc://PATH, and the sockets on them. */
#pragma once

#include "protocol/error.h"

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

/* A socket of a ZeroMQ type that listens on `endpoint`. The host may be a name or `*`, and the port
 * 0 for any free one. `reachable` gets an endpoint at which others can expect to find it. */
gb_status gb_socket_listen(void *context, int type, const char *endpoint, void **socket,
                           gb_endpoint *reachable, gb_error *err);

/* A DEALER that queues nothing while it has no connection, so that a restarted peer gets no stale
 * requests. NULL if the process is out of descriptors. */
void *gb_socket_dial(void *context, const char *endpoint);

/* Finds out why a connection is not being made, which libzmq keeps to itself.
 *
 * A service that can't make sense of a handshake hangs up without a word, and so does a forwarded
 * port with nothing behind it. A knock therefore first reads the service's greeting, which says
 * whether it uses keys, and then watches a handshake of its own. */
#pragma once

#include "common/endpoint.h"

/* The statuses with which a service ends a handshake. */
enum { GB_HANDSHAKE_ACCEPTED = 200, GB_HANDSHAKE_UNKNOWN_KEY = 400, GB_HANDSHAKE_FULL = 500 };

typedef struct gb_knock gb_knock;

/* `dialer` outlives it. */
gb_knock *gb_knock_new(const gb_dialer *dialer, const char *endpoint);
void gb_knock_destroy(gb_knock **knockp);

/* Does not wait. GB_OK for as long as the service has not been found to turn this process away. */
gb_status gb_knock_advance(gb_knock *knock, gb_error *err);

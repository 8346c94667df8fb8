/* Connects to whichever of a service's copies is the primary, without ever waiting.
 *
 * It dials all of them at once, so that one that is slow, cut off or without an address holds up
 * no other, and asks each `hello` until one answers without `standby`. A lone endpoint is only
 * dialed. */
#pragma once

#include "common/net/endpoint.h"

#include <zmq.h>

typedef struct gb_finder gb_finder;

/* For a checked list of endpoints. `dialer` outlives it. */
gb_finder *gb_finder_new(const gb_dialer *dialer, const char *endpoints);
void gb_finder_destroy(gb_finder **finderp);

/* As gb_connector_advance. A copy that turns this process away is a failure only if no other is
 * known to let it in. */
gb_status gb_finder_advance(gb_finder *finder, int64_t now_ms, void **socket, gb_error *err);

/* For a caller that doubts its peer: a connection to another copy, if that is the primary and has
 * its lease, and else NULL. */
void *gb_finder_find_successor(gb_finder *finder, int64_t now_ms);

/* Drops the connections that it has made or is making. */
void gb_finder_restart(gb_finder *finder);

bool gb_finder_has_choice(const gb_finder *finder);

/* The endpoint of the last connection that it handed out, or else the first. */
const char *gb_finder_chosen(const gb_finder *finder);

/* What to poll for between calls, which also have to come every few tens of milliseconds. */
zmq_pollitem_t gb_finder_poll_item(const gb_finder *finder);

/* What the search has met with so far, or NULL. */
const gb_error *gb_finder_obstacle(gb_finder *finder);

/* Whether a connection is over, and the replies that came before its end have been read. */
bool gb_connection_has_ended(void *socket);

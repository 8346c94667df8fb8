/* Calls to the JSON gateway of one member of etcd, with TLS and the login. They wait. */
#pragma once

#include "common/etcd/options.h"
#include "protocol/message.h"

typedef struct gb_gateway gb_gateway;

/* libcurl must be loaded. `options` outlives it. */
gb_gateway *gb_gateway_new(const gb_etcd_options *options, const char *url);
void gb_gateway_destroy(gb_gateway **gatewayp);

/* `path` follows /v3/. A failure that may pass by itself is GB_UNAVAILABLE. */
gb_status gb_gateway_call(gb_gateway *gateway, const char *path, const char *request,
                          gb_msg **reply, gb_error *err);

/* While it is interrupted, calls fail at once with GB_INTERRUPTED. Any thread may set that. */
void gb_gateway_interrupt(gb_gateway *gateway, bool interrupted);

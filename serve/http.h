/* The connections of `serve`. Each has a thread, so that a long request, or one that waits for the
 * shards, holds up no other, nor a health check. routes.h has what they answer. */
#pragma once

#include "serve/routes.h"

typedef struct http_server http_server;

gb_status http_server_start(router *routes, http_server **server, gb_error *err);
/* Closes the connections that are overdue. Call it several times a second. */
void http_server_sweep(http_server *server);
/* Takes no more connections, and first answers the requests that are under way. */
void http_server_destroy(http_server **serverp);

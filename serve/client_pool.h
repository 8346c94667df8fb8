/* Clients of the cluster for the threads that answer requests, each with what it has opened. */
#pragma once

#include "client/table.h"
#include "serve/pool.h"
#include "serve/settings.h"
#include "trainers/click/descent.h"

typedef struct {
    gb_client *client;
    gb_table *tables[GB_CLICK_PARTS];
    gb_msg *description;
} pooled_client;

/* `check` may be NULL. Stop signals don't end its waits, since requests are finished first. */
gb_status serve_connect(const serve_settings *settings, gb_wait_check *check, void *context,
                        gb_client **client, gb_error *err);

void pooled_client_clear(pooled_client *own);

/* An idle one, or else one that is all zeros. */
pooled_client *client_pool_take(idle_pool *pool);
/* `status` is the outcome of its work. One whose state that leaves in doubt is closed. */
void client_pool_put(idle_pool *pool, pooled_client *own, gb_status status);
void client_pool_clear(idle_pool *pool);

/* Whether a client that got this error is better replaced. One that waits for a service is not,
 * since a new one could not even start while the merger is down. */
bool serve_error_spoils_client(gb_status status);

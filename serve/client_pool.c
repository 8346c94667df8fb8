#include "serve/client_pool.h"

#include <stdlib.h>

gb_status serve_connect(const serve_settings *settings, gb_wait_check *check, void *context,
                        gb_client **client, gb_error *err)
{
    GB_AUTO(gb_client_destroy) gb_client *fresh = NULL;
    GB_TRY(gb_client_new(settings->merger, settings->timeout, &fresh, err));
    if (check)
        gb_client_on_wait(fresh, check, context);
    GB_TRY(gb_client_greet(fresh, settings->timeout, err));
    *client = GB_MOVE(fresh);
    return GB_OK;
}

void pooled_client_clear(pooled_client *own)
{
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        gb_table_destroy(&own->tables[part]);
    gb_msg_destroy(&own->description);
    gb_client_destroy(&own->client);
}

static void destroy(void *own)
{
    pooled_client_clear(own);
    free(own);
}

pooled_client *client_pool_take(idle_pool *pool)
{
    pooled_client *own = idle_pool_take(pool);
    return own ? own : gb_alloc(1, sizeof *own);
}

bool serve_error_spoils_client(gb_status status)
{
    return status == GB_WRONG_CLUSTER || status == GB_PERMISSION_DENIED || status == GB_STALE_MAP ||
           status == GB_FAILED;
}

void client_pool_put(idle_pool *pool, pooled_client *own, gb_status status)
{
    if (serve_error_spoils_client(status))
        destroy(own);
    else
        idle_pool_put(pool, own);
}

void client_pool_clear(idle_pool *pool)
{
    gb_list_clear(&pool->items, destroy);
}

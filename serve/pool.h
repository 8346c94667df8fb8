/* Things that are costly to make, and that one thread uses at a time. */
#pragma once

#include "common/base/list.h"

#include <pthread.h>

/* Start it with IDLE_POOL_EMPTY. */
typedef struct {
    pthread_mutex_t lock;
    gb_list items;
} idle_pool;

#define IDLE_POOL_EMPTY ((idle_pool){PTHREAD_MUTEX_INITIALIZER})

/* The one that was used last, or NULL. */
static inline void *idle_pool_take(idle_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    void *item = pool->items.count ? gb_list_remove_at(&pool->items, pool->items.count - 1) : NULL;
    pthread_mutex_unlock(&pool->lock);
    return item;
}

static inline void idle_pool_put(idle_pool *pool, void *item)
{
    pthread_mutex_lock(&pool->lock);
    gb_list_append(&pool->items, item);
    pthread_mutex_unlock(&pool->lock);
}

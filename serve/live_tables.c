#include "serve/live_tables.h"

#include "common/base/clock.h"
#include "common/system/log.h"
#include "common/system/process.h"
#include "serve/client_pool.h"
#include "serve/table_copy.h"
#include "trainers/click/shard_scorer.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

typedef struct {
    table_copy *parts[GB_CLICK_PARTS];
} model_copy;

struct live_tables {
    const serve_settings *settings;
    uint64_t cluster, objects[GB_CLICK_PARTS];
    size_t widths[GB_CLICK_PARTS];
    int parts;
    atomic_size_t owners;
    idle_pool clients;

    pthread_rwlock_t copy_lock; /* written only to replace the copy */
    model_copy copy;
    pthread_mutex_t state_lock;
    live_state state;
    _Atomic int64_t gone_ms;

    /* The thread's own. */
    pthread_t thread;
    atomic_bool stopping;
    pooled_client link;
    bool is_following, is_too_big;
};

static void clear_copy(model_copy *copy)
{
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        table_copy_destroy(&copy->parts[part]);
}

static gb_status check_running(void *tables, gb_error *err)
{
    return ((live_tables *)tables)->stopping ? gb_fail(err, GB_INTERRUPTED, "stopping") : GB_OK;
}

static gb_status open_tables(live_tables *tables, pooled_client *own, gb_error *err)
{
    if (!own->client)
        GB_TRY(serve_connect(tables->settings, own == &tables->link ? check_running : NULL, tables,
                             &own->client, err));
    if (gb_client_cluster(own->client) != tables->cluster)
        return gb_fail(err, GB_WRONG_CLUSTER, "another cluster has taken the place of the model's");
    for (int part = 0; part < tables->parts; part++) {
        if (own->tables[part])
            continue;
        GB_AUTO_MSG *description = NULL;
        GB_TRY(gb_client_read(own->client, gb_request_about("lookup", tables->objects[part]),
                              &description, err));
        GB_TRY(gb_table_adopt(own->client, gb_root(description), &own->tables[part], err));
    }
    return GB_OK;
}

static void note_if_gone(live_tables *tables, gb_status status)
{
    if (status == GB_NOT_FOUND || status == GB_WRONG_CLUSTER)
        atomic_compare_exchange_strong(&tables->gone_ms, &(int64_t){0}, gb_now_ms());
}

static uint64_t most_keys(const live_tables *tables)
{
    uint64_t bytes = 0;
    for (int part = 0; part < tables->parts; part++)
        bytes += table_copy_bytes_for(1, tables->widths[part]);
    return tables->settings->max_memory / GB_MAX(bytes, 1);
}

static gb_status follow(const live_tables *tables, const model_copy *copy, gb_error *err)
{
    for (int part = 0; part < tables->parts; part++)
        GB_TRY(table_copy_follow(copy->parts[part], tables->link.tables[part], most_keys(tables),
                                 err));
    return GB_OK;
}

static void swap_copy(live_tables *tables, model_copy *other)
{
    pthread_rwlock_wrlock(&tables->copy_lock);
    const model_copy former = tables->copy;
    tables->copy = *other;
    *other = former;
    pthread_rwlock_unlock(&tables->copy_lock);
}

/* Any earlier copy goes on answering until this one is whole. */
static gb_status read_whole(live_tables *tables, gb_error *err)
{
    uint64_t keys = 0;
    GB_TRY(gb_table_size(tables->link.tables[GB_WEIGHTS], &keys, err));
    if (keys >= most_keys(tables))
        return gb_fail(err, GB_OUT_OF_MEMORY, "it has %" PRIu64 " features", keys);
    GB_AUTO(clear_copy) model_copy fresh = {0};
    for (int part = 0; part < tables->parts; part++)
        fresh.parts[part] = table_copy_new(tables->widths[part]);
    GB_TRY(follow(tables, &fresh, err));
    swap_copy(tables, &fresh);
    tables->is_following = true;
    return GB_OK;
}

static gb_status catch_up(live_tables *tables, gb_error *err)
{
    GB_TRY(open_tables(tables, &tables->link, err));
    if (tables->is_too_big) /* only to tell whether the shards answer */
        return gb_table_size(tables->link.tables[GB_WEIGHTS], &(uint64_t){0}, err);
    if (tables->is_following) {
        const gb_status status = follow(tables, &tables->copy, err);
        if (status != GB_OUT_OF_RANGE)
            return status;
        gb_log(GB_LOG_WARNING, "copying the whole model again: %s", err->text);
        tables->is_following = false;
    }
    return read_whole(tables, err);
}

/* A shard that is short of memory gives the same error, but that passes. */
static bool has_outgrown_memory(live_tables *tables)
{
    uint64_t keys = 0;
    gb_table *weights = tables->link.tables[GB_WEIGHTS];
    return weights && gb_table_size(weights, &keys, &(gb_error){0}) == GB_OK &&
           2 * keys >= most_keys(tables);
}

static void give_up_copy(live_tables *tables, const gb_error *reason)
{
    gb_log(GB_LOG_INFO,
           "reading the model from the shards, since a copy would not fit "
           "--max-memory: %s",
           reason->text);
    GB_AUTO(clear_copy) model_copy none = {0};
    swap_copy(tables, &none);
    tables->is_too_big = true;
}

static void publish_state(live_tables *tables, int64_t started_ms, const gb_error *outcome)
{
    const model_copy *copy = &tables->copy;
    live_state state = {outcome->code == GB_OK ? started_ms : tables->state.synced_ms,
                        .has_copy = copy->parts[GB_WEIGHTS], .problem = *outcome};
    for (int part = tables->parts; state.has_copy && part-- > 0;) {
        state.keys = table_copy_keys(copy->parts[part]);
        state.bytes += table_copy_bytes_for(state.keys, tables->widths[part]);
    }
    pthread_mutex_lock(&tables->state_lock);
    tables->state = state;
    pthread_mutex_unlock(&tables->state_lock);
}

static void *keep_up(void *context)
{
    live_tables *tables = context;
    while (!tables->stopping) {
        const int64_t started_ms = gb_now_ms();
        gb_error err = {0};
        err.code = catch_up(tables, &err);
        if (err.code == GB_OUT_OF_MEMORY && !tables->is_too_big && has_outgrown_memory(tables)) {
            give_up_copy(tables, &err);
            continue;
        }
        note_if_gone(tables, err.code);
        publish_state(tables, started_ms, &err);
        if (serve_error_spoils_client(err.code))
            pooled_client_clear(&tables->link);
        /* Even a copy that can't keep up rests, or each change would come in a call of its own. */
        poll(NULL, 0, (int)GB_MAX(started_ms + SERVE_POLL_MS - gb_now_ms(), SERVE_POLL_MS / 10));
    }
    pooled_client_clear(&tables->link);
    return NULL;
}

gb_status live_tables_start(const serve_settings *settings, uint64_t cluster,
                            const gb_click_named *named, live_tables **tables, gb_error *err)
{
    GB_AUTO(gb_free) live_tables *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (live_tables){settings,
                           cluster,
                           .owners = 1,
                           .clients = IDLE_POOL_EMPTY,
                           .copy_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                           .state_lock = PTHREAD_MUTEX_INITIALIZER};
    for (; fresh->parts < GB_CLICK_PARTS && named->tables[fresh->parts]; fresh->parts++) {
        fresh->objects[fresh->parts] = named->objects[fresh->parts];
        fresh->widths[fresh->parts] = gb_table_dim(named->tables[fresh->parts]);
    }
    GB_TRY(gb_thread_start(&fresh->thread, keep_up, fresh, err));
    *tables = GB_MOVE(fresh);
    return GB_OK;
}

void live_tables_stop(live_tables **tablesp)
{
    live_tables *tables = GB_MOVE(*tablesp);
    if (!tables)
        return;
    tables->stopping = true;
    pthread_join(tables->thread, NULL);
    live_tables_release(tables);
}

bool live_tables_are_of(const live_tables *tables, uint64_t cluster, const gb_click_named *named)
{
    return !tables->gone_ms && tables->cluster == cluster &&
           memcmp(tables->objects, named->objects, sizeof tables->objects) == 0;
}

void *live_tables_share(live_tables *tables)
{
    tables->owners++;
    return tables;
}

void live_tables_release(void *context)
{
    live_tables *tables = context;
    if (!tables || --tables->owners > 0)
        return;
    clear_copy(&tables->copy);
    client_pool_clear(&tables->clients);
    free(tables);
}

static gb_status pull(live_tables *tables, const uint64_t *keys, size_t count, float *const *values,
                      gb_error *err)
{
    pooled_client *own = client_pool_take(&tables->clients);
    gb_status status = open_tables(tables, own, err);
    if (status == GB_OK)
        status = click_pull_features(own->tables, keys, count, values, err);
    client_pool_put(&tables->clients, own, status);
    note_if_gone(tables, status);
    if (status == GB_OK)
        return GB_OK;
    err->code = GB_UNAVAILABLE;
    return gb_explain(err, "can't read the model from the shards");
}

gb_status live_tables_fetch(void *context, const uint64_t *keys, size_t count, float *const *values,
                            gb_error *err)
{
    live_tables *tables = context;
    pthread_rwlock_rdlock(&tables->copy_lock);
    const bool has_copy = tables->copy.parts[GB_WEIGHTS];
    for (int part = 0; has_copy && part < tables->parts; part++)
        table_copy_read(tables->copy.parts[part], keys, count, values[part]);
    pthread_rwlock_unlock(&tables->copy_lock);
    return has_copy ? GB_OK : pull(tables, keys, count, values, err);
}

live_state live_tables_state(live_tables *tables)
{
    pthread_mutex_lock(&tables->state_lock);
    live_state state = tables->state;
    pthread_mutex_unlock(&tables->state_lock);
    state.gone_ms = tables->gone_ms;
    return state;
}

/* The features of a click model in the cluster. They are read from a local copy, which a thread
 * keeps up to date, or from the shards while there is none. Any thread may use them. */
#pragma once

#include "serve/settings.h"
#include "trainers/click/named.h"

typedef struct live_tables live_tables;

gb_status live_tables_start(const serve_settings *settings, uint64_t cluster,
                            const gb_click_named *named, live_tables **tables, gb_error *err);
/* Ends the thread, and lets go of them. The one who started them must. */
void live_tables_stop(live_tables **tablesp);

/* Whether they are that model's, and still exist. */
bool live_tables_are_of(const live_tables *tables, uint64_t cluster, const gb_click_named *named);

/* These fit a click_scorer, which becomes an owner. A failed read is GB_UNAVAILABLE. */
void *live_tables_share(live_tables *tables);
gb_status live_tables_fetch(void *context, const uint64_t *keys, size_t count, float *const *values,
                            gb_error *err);
void live_tables_release(void *context);

typedef struct {
    int64_t synced_ms; /* they have all that changed before this; 0 until they are ready */
    int64_t gone_ms;   /* when they were found to have been dropped, or 0 */
    bool has_copy;
    uint64_t keys, bytes; /* of the copy */
    gb_error problem;
} live_state;

live_state live_tables_state(live_tables *tables);

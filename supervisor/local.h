/* A cluster of child processes on this machine, run from the executables beside this one. */
#pragma once

#include "client/client.h"

#include <sys/types.h>

#define LOCAL_MOST_WORKERS 256
#define LOCAL_MOST_REPLICAS 3
#define LOCAL_MOST_SERVICES (1 + GB_MAX_SHARDS * LOCAL_MOST_REPLICAS + LOCAL_MOST_WORKERS)

typedef struct {
    const char *listen; /* the merger's endpoint */
    uint64_t shards, workers;
    uint64_t replicas;    /* of each shard; 0 is 1 */
    uint64_t threads;     /* of each worker; with 0, they share out the cores */
    uint64_t max_memory;  /* of each shard and of the merger, or 0 */
    const char *data_dir; /* may be NULL */
    bool temporary;       /* the data needn't survive a power loss */
    bool detached; /* the services log in full, and go on after this process, or else die with it */
    const char *http;     /* the merger's, or NULL; shards and workers take the ports after it */
    const char *work_dir; /* for the workers, or NULL for what they inherit */
    const char *keys;     /* a directory, or NULL */
    bool insecure;        /* the services inherit its variable */
    bool own_group;       /* signals for this process's group, such as Ctrl-C, don't reach them */
} local_plan;

/* The merger comes first, then the shards, their other copies, the workers, and the copies of any
 * shards that were added later. */
typedef struct {
    size_t count;
    pid_t pids[LOCAL_MOST_SERVICES]; /* 0 once reaped */
    size_t first_worker;
    local_plan plan;
    int last_end; /* from waitpid, of the last one that was reaped */
} local_cluster;

/* This also sets the process's key variable to the key of the plan, if any. After an error in
 * either, the services that did start must be stopped. */
gb_status local_spawn(local_cluster *local, const local_plan *plan, gb_error *err);
/* Returns once every service has joined. */
gb_status local_await(local_cluster *local, const local_plan *plan, gb_error *err);

/* How many services there are once it has grown to that many shards. */
size_t local_service_count(const local_plan *plan, uint64_t shards);
/* The shard of which that service is a copy, or -1. */
int local_shard_at(const local_plan *plan, size_t index);

/* Starts one again, whose process has been reaped. */
gb_status local_respawn(local_cluster *local, const local_plan *plan, size_t index, gb_error *err);

/* Whether that service has just been found to have ended. `why` then says how, as GB_FAILED. */
bool local_reap(local_cluster *local, size_t index, gb_error *why);

void local_stop(local_cluster *local);

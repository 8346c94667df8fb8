/* The loop that gives shard and merger their sockets, clock, sessions and data directory. */
#pragma once

#include "common/server/service.h"
#include "common/system/options.h"

typedef struct {
    const char *listen;
    const char *advertise; /* where others reach it, or NULL for where it listens */
    gb_authority
        *authority; /* which the server takes, if the service is to have copies from the start */
    const char *publish; /* NULL if the service publishes nothing */
    const char *data_dir;
    const char *sync;
    double replay_budget;
    uint64_t journal_budget;
    const char *keys; /* a directory, or NULL */
    bool insecure;
    uint64_t max_connections;
    bool quiet;
    gb_option table[10];
    gb_monitor_options monitor; /* list its table beside this one */
} gb_server_options;

/* Sets the defaults, and returns the flags that every server has. */
gb_option *gb_server_flags(gb_server_options *options, const char *default_listen);

typedef struct gb_server gb_server;

/* `name` is "merger" or "shard 3". Exits on wrong usage. */
gb_server *gb_server_new(const char *name, const gb_command *command,
                         const gb_server_options *options);
void gb_server_destroy(gb_server **serverp);

gb_outbox *gb_server_outbox(gb_server *server);

/* Serves until a signal asks it to stop, then saves. Logs a failure, and returns the exit code. */
int gb_server_run(gb_server *server, const gb_service *service, void *state);

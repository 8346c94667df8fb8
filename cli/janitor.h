/* A small process that cleans up after `train`, however that ends: even kill -9 closes the pipe
 * that the janitor is waiting on. */
#pragma once

#include "protocol/error.h"

#include <stdint.h>
#include <sys/types.h>

enum { JANITOR_MOST_OBJECTS = 8 };

/* In memory that both processes share. `train` keeps it up to date. */
typedef struct {
    bool dismissed; /* leave everything: the job goes on */
    uint64_t cluster, job;
    uint64_t objects[JANITOR_MOST_OBJECTS]; /* to drop; 0 is none */
} janitor_orders;

typedef struct {
    janitor_orders *orders;
    pid_t pid;
    int pipe;
} janitor;

/* Call before there are threads or sockets. `merger` is NULL for a cluster that ends with `train`.
 */
gb_status janitor_start(janitor *keeper, const char *scratch, const char *merger, gb_error *err);

/* Has it clean up now, and waits for it. */
void janitor_finish(janitor *keeper);

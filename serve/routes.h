/* What each path answers, and to whom. http.h has the connections. Any thread may call these. */
#pragma once

#include "common/monitor/tally.h"
#include "serve/access.h"
#include "serve/slot.h"

#include <semaphore.h>

/* It must not move. */
typedef struct {
    const serve_settings *settings;
    model_slot *slot;
    const access_rules *access;
    sem_t turns; /* at working on a query */
    pthread_mutex_t tally_lock;
    gb_tally *tally;

    /* These are kept by http.c. */
    atomic_bool is_stopping;
    atomic_size_t connections, timeouts;
} router;

void router_init(router *self, const serve_settings *settings, model_slot *slot,
                 const access_rules *access);
void router_clear(router *self);

/* One request, from its head to its answer. Start with zeros. */
typedef struct {
    const struct route *route; /* NULL for a path that there isn't */
    bool is_allowed;
    double started;

    unsigned status; /* 0 until there is an answer */
    const char *type, *allow;
    char *body; /* the caller's */
    size_t size;
    answer_note note;
} exchange;

/* Answers at once if the head alone is reason to refuse. With `is_crowded`, so is any path but the
 * health checks. */
void router_begin(router *self, const serve_request *request, bool is_crowded, exchange *now);
void router_refuse(router *self, const gb_error *reason, exchange *now);
/* `body` is padded like any view. */
void router_answer(router *self, gb_view body, exchange *now);

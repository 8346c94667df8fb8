/* The path of a request through a service: envelope, duplicate detection, journal, handler. */
#pragma once

#include "common/net/keys.h"
#include "common/server/long_calls.h"
#include "common/server/outbox.h"

typedef struct gb_dispatcher {
    const gb_service *service;
    void *state;
    gb_outbox *out;
    uint64_t next_ticket; /* starts at random, so that no saved ticket names a later request */
    uint64_t repeats;     /* changes that came again */
    bool warns_of_loss;   /* once, at the first change that it can't store */
    bool closed;          /* nothing more may be journaled */
    gb_long_calls long_calls;
    /* Whether a client's reply would fit, for a request whose turn has come after a wait. */
    gb_status (*check_room)(void *context, const gb_route *route, gb_error *err);
    void *context;
} gb_dispatcher;

/* From now on long calls pause, and others wait for them. So while it is busy, the loop must not
 * sleep, and must call gb_dispatch_advance at each turn. It needs `check_room`. */
void gb_dispatch_allow_pauses(gb_dispatcher *dispatcher);
bool gb_dispatch_is_busy(const gb_dispatcher *dispatcher);
void gb_dispatch_advance(gb_dispatcher *dispatcher);
/* Before the state is saved or cleared. It forgets the requests that have not begun. */
void gb_dispatch_finish(gb_dispatcher *dispatcher);

bool gb_dispatch_knows(const gb_dispatcher *dispatcher, const char *op);

/* Opens the data directory, and brings the service to its last acknowledged state. It fills in the
 * options' context and functions. */
gb_status gb_dispatch_recover(gb_dispatcher *dispatcher, gb_store_options options, gb_error *err);

/* Leaves the reply in the outbox, unless it is deferred. */
void gb_dispatch_request(gb_dispatcher *dispatcher, gb_msg *request, const gb_route *route,
                         gb_access access, int64_t now_ms);

/* Fills in the reply to `hello`, which even a service that is not started gives. */
void gb_dispatch_hello(gb_dispatcher *dispatcher, gb_node reply);

/* Runs what the service has submitted. What the journal can't take yet, or must wait for a long
 * call, stays queued. */
void gb_dispatch_submitted(gb_dispatcher *dispatcher, int64_t now_ms);

void gb_dispatch_tick(gb_dispatcher *dispatcher, int64_t now_ms);

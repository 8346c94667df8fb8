/* The path of a request through a service: envelope, duplicate detection, journal, handler. */
#pragma once

#include "common/net/keys.h"
#include "common/server/outbox.h"

typedef struct {
    const gb_service *service;
    void *state;
    gb_outbox *out;
    uint64_t next_ticket; /* starts at random, so that no saved ticket names a later request */
    uint64_t repeats;     /* changes that came again */
    bool warns_of_loss;   /* once, at the first change that it can't store */
} gb_dispatcher;

bool gb_dispatch_knows(const gb_dispatcher *dispatcher, const char *op);

/* Opens the data directory, and brings the service to its last acknowledged state. It fills in the
 * options' context and functions. */
gb_status gb_dispatch_recover(gb_dispatcher *dispatcher, gb_store_options options, gb_error *err);

/* Leaves the reply in the outbox, unless it is deferred. */
void gb_dispatch_request(gb_dispatcher *dispatcher, gb_msg *request, const gb_route *route,
                         gb_access access, int64_t now_ms);

/* Fills in the reply to `hello`, which even a service that is not started gives. */
void gb_dispatch_hello(gb_dispatcher *dispatcher, gb_node reply);

/* Runs what the service has submitted. What the journal can't take yet stays queued. */
void gb_dispatch_submitted(gb_dispatcher *dispatcher, int64_t now_ms);

void gb_dispatch_tick(gb_dispatcher *dispatcher, int64_t now_ms);

/* Requests to one peer, sent in order and sent again until each has a final reply.
 *
 * ZeroMQ loses what is in flight when a connection drops, and doesn't say so. A link that has
 * waited a while therefore sends a `hello`. The peer answers in order, so what is still unanswered
 * when the hello comes back was lost, or is waiting for something. It is repeated, unless the peer
 * lists it as waiting. After seconds of silence, all is repeated on a new connection. Owners set
 * deadlines and sequence numbers.
 *
 * The peer may be a list of copies. The link leaves one that says `standby` at once, and one that
 * is silent or says `lease_lapsed` as soon as another says that it is the primary. */
#pragma once

#include "common/net/endpoint.h"
#include "protocol/message.h"

#include <zmq.h>

/* Owners call gb_link_advance about this often while requests are unanswered. */
#define GB_LINK_STEP_MS 20

typedef struct gb_link gb_link;

/* With `patient`, numbered requests wait out a peer that has lost its data or is of another
 * cluster. `dialer` outlives the link. */
gb_link *gb_link_new(const gb_dialer *dialer, bool patient);
void gb_link_destroy(gb_link **linkp);

/* Sets or changes the checked endpoint, or list of them. Unanswered requests go to the new one. */
void gb_link_connect(gb_link *link, const char *endpoint, int64_t now_ms);
/* As it was set, or "". */
const char *gb_link_endpoint(const gb_link *link);
/* The one of the list that it last connected to. */
const char *gb_link_peer(const gb_link *link);

/* The peer may hold a request for this long, so no probe is sent before then. */
void gb_link_expect_waits(gb_link *link, int64_t most_ms);

/* Drops the connection with all that is queued on it. Unanswered requests go out on a new one. */
void gb_link_redial(gb_link *link, int64_t now_ms);

/* Takes the request. `tag`, from 1 to 2^44, must differ from that of any unanswered one. */
void gb_link_send(gb_link *link, uint64_t tag, gb_msg *request, int64_t now_ms);

/* Stops sending a request, and ignores its reply. */
void gb_link_withdraw(gb_link *link, uint64_t tag);

/* How many times so far a request has gone out again. */
uint64_t gb_link_resends(const gb_link *link);

typedef struct {
    /* Called for each final reply, with the time since its request was first sent. */
    void (*answered)(void *context, const char *op, gb_msg *reply, double seconds);
    void *context;
    uint64_t resends;
} gb_link_observer;

/* From now on all the links of the calling thread report to the observer, unless it is NULL. */
void gb_link_observe(gb_link_observer *new_observer);

/* The next final reply, which the caller owns, or NULL. It does not wait. */
gb_msg *gb_link_receive(gb_link *link, uint64_t *tag, int64_t now_ms);

/* Whether all that is unanswered has gone out, so that only a reply or a timer can move it on. */
bool gb_link_only_waits(const gb_link *link);

/* Waits up to GB_LINK_STEP_MS for one reply, and returns it if it is final. For a link that has
 * requests and only waits. It is cheaper than a poll. */
gb_msg *gb_link_await(gb_link *link, uint64_t *tag);

void gb_link_advance(gb_link *link, int64_t now_ms);

/* What to poll for. False if the link waits for nothing. */
bool gb_link_poll_item(const gb_link *link, zmq_pollitem_t *item);

/* How long requests have waited without any final reply. */
int64_t gb_link_stalled_ms(const gb_link *link, int64_t now_ms);

/* The retryable refusal or the lookup that the link is waiting out, or NULL. */
const gb_error *gb_link_refusal(const gb_link *link);

/* Why the peer is not one to talk to, once each time that is found; else NULL. The link itself
 * keeps trying. */
const gb_error *gb_link_take_denial(gb_link *link);

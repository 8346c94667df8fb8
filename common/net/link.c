#include "common/net/link.h"

#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/net/finder.h"
#include "protocol/reader.h"
#include "protocol/wire.h"

#include <stdlib.h>

enum {
    PROBE_TAG = 0,
    /* An id on the wire is a tag and a count of attempts, so that an old refusal can be ignored. */
    ATTEMPTS = 256,
    PROBE_REPEAT_MS = 250,
    BEFORE_CHECK_MS = 100,
    BEFORE_SEARCH_MS = 200, /* for which a probe is unanswered */
    /* A lone endpoint may lead to another copy the next time, as a load balancer's does. */
    STANDBY_REFUSALS_BEFORE_REDIAL = 8,
};

/* A wait that doubles each time it passes in vain. */
typedef struct {
    int64_t first, most;
} backoff;

static const backoff before_probe = {100, 2000};
static const backoff before_probe_of_copy = {100, 800};
static const backoff after_refusal = {5, 500};
/* A new socket finds a peer that moved behind its name, or a connection that died unnoticed. */
static const backoff before_redial = {3000, 24000};
/* While connected it also loses the reply of a peer that is only busy, so it must give way. */
static const backoff before_hang_up = {3000, 3600000};

typedef struct {
    uint64_t tag;
    gb_msg *request;
    unsigned sends;
    int64_t sent_ms;
    double began; /* only if the link is observed */
    bool probed;  /* it went out before the probe in flight */
    bool held;    /* the peer says that it has the request, so starting over skips it */
} entry;

struct gb_link {
    const gb_dialer *dialer;
    gb_finder *finder; /* once there is an endpoint */
    void *socket;      /* NULL while it has no connection */
    char *endpoint;
    bool patient;
    bool doubts; /* the finder is asking the other copies */
    bool lapsed; /* its last message said that it may have been replaced */
    int64_t expected_wait_ms;
    gb_list entries; /* unanswered, oldest first */
    size_t sent;     /* how many of them are in flight */
    uint64_t resends;
    int64_t progress_ms, heard_ms;
    int64_t resume_ms; /* after a refusal, when to start over; else 0 */
    int64_t probe_ms;  /* when the last probe went out; 0 if none is in flight */
    int64_t probing_since_ms;
    unsigned probe_round;
    unsigned probes, refusals, redials; /* since the last final reply */
    gb_error refusal;
    bool told; /* of a denial, since it last dialed anew */
    bool denied;
    gb_error denial;
};

static _Thread_local gb_link_observer *observer;

void gb_link_observe(gb_link_observer *new_observer)
{
    observer = new_observer;
}

static void report_reply(const entry *asked, gb_msg *reply)
{
    gb_error ignored;
    gb_reader in = gb_read(gb_root(asked->request), &ignored);
    observer->answered(observer->context, gb_opt_str(&in, "op", "unknown"), reply,
                       gb_now_seconds() - asked->began);
}

static int64_t wait_ms(backoff wait, unsigned times)
{
    return GB_MIN(wait.first << GB_MIN(times, 16), wait.most);
}

gb_link *gb_link_new(const gb_dialer *dialer, bool patient)
{
    gb_link *link = gb_alloc(1, sizeof *link);
    link->dialer = dialer;
    link->patient = patient;
    return link;
}

static void destroy_entry(void *item)
{
    gb_msg_destroy(&((entry *)item)->request);
    free(item);
}

void gb_link_destroy(gb_link **linkp)
{
    gb_link *link = *linkp;
    if (!link)
        return;
    if (link->socket)
        zmq_close(link->socket);
    gb_finder_destroy(&link->finder);
    free(link->endpoint);
    gb_list_clear(&link->entries, destroy_entry);
    gb_free(linkp);
}

static void start_over(gb_link *link)
{
    link->sent = 0;
    link->resume_ms = 0;
}

static void hang_up(gb_link *link)
{
    if (link->socket)
        zmq_close(GB_MOVE(link->socket));
    link->probe_ms = 0;
    link->doubts = link->lapsed = false;
    for (size_t i = 0; i < link->entries.count; i++)
        ((entry *)link->entries.items[i])->held = false;
    start_over(link);
}

void gb_link_redial(gb_link *link, int64_t now_ms)
{
    hang_up(link);
    if (link->finder)
        gb_finder_restart(link->finder);
    link->heard_ms = now_ms;
    link->told = false;
}

static void adopt(gb_link *link, void *socket, int64_t now_ms)
{
    link->socket = socket;
    gb_socket_set(socket, ZMQ_RCVTIMEO, GB_LINK_STEP_MS);
    link->heard_ms = now_ms;
    link->told = false;
}

static void dial(gb_link *link, int64_t now_ms)
{
    if (link->socket || !link->finder || link->entries.count == 0)
        return;
    void *socket;
    if (gb_finder_advance(link->finder, now_ms, &socket, &link->denial) != GB_OK && !link->told)
        link->told = link->denied = true;
    if (socket)
        adopt(link, socket, now_ms);
}

void gb_link_connect(gb_link *link, const char *endpoint, int64_t now_ms)
{
    if (strcmp(endpoint, gb_link_endpoint(link)) == 0)
        return;
    free(link->endpoint);
    link->endpoint = *endpoint ? gb_strdup(endpoint) : NULL;
    link->redials = 0;
    gb_finder_destroy(&link->finder);
    link->finder = *endpoint ? gb_finder_new(link->dialer, endpoint) : NULL;
    gb_link_redial(link, now_ms);
    dial(link, now_ms);
}

const char *gb_link_endpoint(const gb_link *link)
{
    return link->endpoint ? link->endpoint : "";
}

const char *gb_link_peer(const gb_link *link)
{
    return link->finder ? gb_finder_chosen(link->finder) : "";
}

void gb_link_expect_waits(gb_link *link, int64_t most_ms)
{
    link->expected_wait_ms = most_ms;
}

static bool transmit(gb_link *link, gb_msg *request, uint64_t tag, unsigned attempt)
{
    gb_put_u64(gb_root(request), "id", tag * ATTEMPTS + attempt % ATTEMPTS);
    return link->socket && gb_msg_send(request, link->socket, NULL);
}

static void send_waiting(gb_link *link, int64_t now_ms)
{
    dial(link, now_ms);
    for (; link->socket && !link->resume_ms && link->sent < link->entries.count; link->sent++) {
        entry *next = link->entries.items[link->sent];
        if (!next->held && !transmit(link, next->request, next->tag, next->sends + 1)) {
            hang_up(link);
            dial(link, now_ms);
            return;
        }
        if (!next->held && observer)
            observer->resends += next->sends > 0;
        if (!next->held)
            link->resends += next->sends++ > 0;
        next->sent_ms = now_ms;
        next->probed = next->held = false;
    }
}

void gb_link_send(gb_link *link, uint64_t tag, gb_msg *request, int64_t now_ms)
{
    if (link->entries.count == 0 && !link->socket)
        gb_link_redial(link, now_ms);
    if (link->entries.count == 0)
        link->progress_ms = link->heard_ms = now_ms;
    entry *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (entry){.tag = tag, .request = request, .began = observer ? gb_now_seconds() : 0};
    gb_list_append(&link->entries, fresh);
    send_waiting(link, now_ms);
}

static entry *find(const gb_link *link, uint64_t tag, size_t *index)
{
    for (*index = 0; *index < link->entries.count; ++*index)
        if (((entry *)link->entries.items[*index])->tag == tag)
            return link->entries.items[*index];
    return NULL;
}

void gb_link_withdraw(gb_link *link, uint64_t tag)
{
    size_t index;
    if (!find(link, tag, &index))
        return;
    destroy_entry(gb_list_remove_at(&link->entries, index));
    if (index < link->sent)
        link->sent--;
}

uint64_t gb_link_resends(const gb_link *link)
{
    return link->resends;
}

static void note_held(gb_link *link, gb_node waiting)
{
    for (size_t i = 0; gb_is_list(waiting) && i < gb_length(waiting); i++) {
        gb_number id;
        gb_error ignored;
        size_t index;
        gb_node_number(gb_item(waiting, i), &id, &ignored);
        entry *asked = find(link, (uint64_t)id.integer / ATTEMPTS, &index);
        if (asked)
            asked->held = true;
    }
}

static void leave_if_standby(gb_link *link, gb_node reply)
{
    if (gb_field_is_true(reply, "standby") &&
        (gb_finder_has_choice(link->finder) || link->refusals >= STANDBY_REFUSALS_BEFORE_REDIAL))
        hang_up(link);
}

static void take_probe_reply(gb_link *link, uint64_t round, gb_node reply)
{
    if (!link->probe_ms || round != link->probe_round % ATTEMPTS)
        return;
    link->probe_ms = 0;
    if (link->sent && !link->resume_ms && ((entry *)link->entries.items[0])->probed) {
        link->probes++;
        note_held(link, gb_field(reply, "waiting"));
        start_over(link);
    }
    leave_if_standby(link, reply);
}

/* These refusals come before the peer looks at a request, and can pass if its data is put back. */
static bool is_misplaced(gb_status status)
{
    return status == GB_DATA_LOST || status == GB_WRONG_CLUSTER;
}

/* Whether the reply settles its request. */
static bool is_final(gb_link *link, gb_msg *reply, const entry *asked, uint64_t attempt,
                     int64_t now_ms)
{
    gb_error err;
    const gb_status status = gb_reply_status(reply, &err);
    const bool patient = link->patient && gb_has(gb_root(asked->request), "seq");
    if (!gb_status_is_retryable(status) && !(patient && is_misplaced(status)))
        return true;
    if (attempt == asked->sends % ATTEMPTS && !link->resume_ms) {
        leave_if_standby(link, gb_root(reply));
        link->refusal = err;
        link->resume_ms = now_ms + wait_ms(after_refusal, link->refusals++);
    }
    return false;
}

/* Takes a message, and returns it if it is a final reply. `fault` is NULL if it could be read. */
static gb_msg *take_reply(gb_link *link, gb_msg *message, const gb_error *fault, uint64_t *tag,
                          int64_t now_ms)
{
    GB_AUTO_MSG *reply = message;
    gb_error ignored;
    gb_reader in = gb_read(gb_root(reply), &ignored);
    /* The refusal of a request that the peer could not read has none, and settles nothing. */
    const uint64_t id = gb_opt_u64(&in, "id", 0, UINT64_MAX, 0);
    if (fault) {
        gb_msg_destroy(&reply);
        reply = gb_refusal_new(fault);
    }
    link->heard_ms = now_ms;
    link->lapsed =
        gb_finder_has_choice(link->finder) && gb_field_is_true(gb_root(reply), "lease_lapsed");
    if (link->doubts && !link->lapsed) {
        gb_finder_restart(link->finder);
        link->doubts = false;
    }
    *tag = id / ATTEMPTS;
    size_t index;
    const entry *asked = find(link, *tag, &index);
    if (*tag == PROBE_TAG)
        take_probe_reply(link, id, gb_root(reply));
    if (!asked || !is_final(link, reply, asked, id % ATTEMPTS, now_ms))
        return NULL;
    if (observer)
        report_reply(asked, reply);
    gb_link_withdraw(link, *tag);
    link->progress_ms = now_ms;
    link->probes = link->refusals = link->redials = 0;
    return GB_MOVE(reply);
}

gb_msg *gb_link_receive(gb_link *link, uint64_t *tag, int64_t now_ms)
{
    gb_msg *reply = NULL;
    while (link->socket && !reply) {
        gb_error err;
        const gb_status status = gb_msg_receive(link->socket, NULL, &reply, &err);
        if (status == GB_UNAVAILABLE)
            break;
        reply = take_reply(link, reply, status == GB_OK ? NULL : &err, tag, now_ms);
    }
    return reply;
}

bool gb_link_only_waits(const gb_link *link)
{
    return link->entries.count == 0 || (!link->resume_ms && link->sent == link->entries.count);
}

gb_msg *gb_link_await(gb_link *link, uint64_t *tag)
{
    gb_msg *reply;
    gb_error err;
    const gb_status status = gb_msg_await(link->socket, NULL, &reply, &err);
    if (status == GB_UNAVAILABLE)
        return NULL;
    return take_reply(link, reply, status == GB_OK ? NULL : &err, tag, gb_now_ms());
}

static void probe(gb_link *link, int64_t now_ms)
{
    if (!link->probe_ms) {
        link->probe_round++;
        link->probing_since_ms = now_ms;
        for (size_t i = 0; i < link->sent; i++)
            ((entry *)link->entries.items[i])->probed = true;
    }
    GB_AUTO_MSG *hello = gb_request_new("hello");
    transmit(link, hello, PROBE_TAG, link->probe_round);
    link->probe_ms = now_ms;
}

/* Never while it waits out a refusal: the answer would change nothing, and the next probe would
 * follow at once. */
static bool probe_is_due(const gb_link *link, int64_t now_ms)
{
    const entry *oldest = link->entries.items[0];
    const backoff wait = gb_finder_has_choice(link->finder) ? before_probe_of_copy : before_probe;
    return link->sent && !link->resume_ms &&
           now_ms - oldest->sent_ms > link->expected_wait_ms + wait_ms(wait, link->probes) &&
           (!link->probe_ms || now_ms - link->probe_ms > PROBE_REPEAT_MS);
}

/* Silence can't tell a lost primary from a busy one, but the other copies can. */
static void look_for_successor(gb_link *link, int64_t now_ms)
{
    const bool is_silent =
        link->probe_ms &&
        now_ms - GB_MAX(link->probing_since_ms, link->heard_ms) >= BEFORE_SEARCH_MS;
    if (!gb_finder_has_choice(link->finder) || !(is_silent || link->lapsed))
        return;
    link->doubts = true;
    void *socket = gb_finder_find_successor(link->finder, now_ms);
    if (socket) {
        hang_up(link);
        adopt(link, socket, now_ms);
    }
}

void gb_link_advance(gb_link *link, int64_t now_ms)
{
    if (link->entries.count == 0 || !link->finder)
        return;
    const int64_t silent_ms = now_ms - link->heard_ms;
    if (link->socket && silent_ms > BEFORE_CHECK_MS && gb_connection_has_ended(link->socket))
        hang_up(link);
    if (silent_ms - link->expected_wait_ms >
        wait_ms(link->socket ? before_hang_up : before_redial, link->redials)) {
        link->redials++;
        link->refusals = 0;
        gb_link_redial(link, now_ms);
    }
    look_for_successor(link, now_ms);
    if (link->resume_ms && now_ms >= link->resume_ms)
        start_over(link);
    send_waiting(link, now_ms);
    if (probe_is_due(link, now_ms))
        probe(link, now_ms);
}

bool gb_link_poll_item(const gb_link *link, zmq_pollitem_t *item)
{
    if (link->entries.count == 0 || !link->finder)
        return false;
    *item = link->socket ? (zmq_pollitem_t){link->socket, 0, ZMQ_POLLIN}
                         : gb_finder_poll_item(link->finder);
    return true;
}

int64_t gb_link_stalled_ms(const gb_link *link, int64_t now_ms)
{
    return link->entries.count ? now_ms - link->progress_ms : 0;
}

const gb_error *gb_link_refusal(const gb_link *link)
{
    if (link->refusals)
        return &link->refusal;
    return link->finder ? gb_finder_obstacle(link->finder) : NULL;
}

const gb_error *gb_link_take_denial(gb_link *link)
{
    const bool denied = link->denied;
    link->denied = false;
    return denied ? &link->denial : NULL;
}

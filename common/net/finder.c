#include "common/net/finder.h"

#include "common/base/memory.h"
#include "common/net/connector.h"
#include "common/net/endpoint_list.h"
#include "protocol/reader.h"
#include "protocol/wire.h"

#include <stdlib.h>

enum {
    ASK_AGAIN_MS = 100,
    /* How long the other copies have to show that a denial is not the whole cluster's. */
    DENIAL_GRACE_MS = 1000,
    /* And that a merger without etcd, which always claims to lead, is in the list by mistake. */
    LONE_GRACE_MS = 200,
};

typedef struct {
    const char *endpoint;
    gb_connector *connector;
    void *socket;
    bool asked;           /* a hello is in flight */
    int64_t asked_ms;     /* when the last one went out */
    gb_error passed_over; /* why, after its last answer */
    gb_error denial;
} candidate;

struct gb_finder {
    gb_list endpoints;
    candidate *candidates;
    size_t count, chosen;
    bool searching;
    int64_t began_ms;
    bool was_let_in; /* ever, by any copy */
    bool has_copies; /* any has ever answered as one of several */
    gb_error obstacle;
};

gb_finder *gb_finder_new(const gb_dialer *dialer, const char *endpoints)
{
    gb_finder *finder = gb_alloc(1, sizeof *finder);
    finder->endpoints = gb_endpoints_split(endpoints);
    finder->count = finder->endpoints.count;
    finder->candidates = gb_alloc(finder->count, sizeof *finder->candidates);
    for (size_t i = 0; i < finder->count; i++) {
        const char *endpoint = finder->endpoints.items[i];
        finder->candidates[i] = (candidate){endpoint, gb_connector_new(dialer, endpoint)};
    }
    return finder;
}

static void hang_up(candidate *copy)
{
    if (copy->socket)
        zmq_close(GB_MOVE(copy->socket));
    copy->asked = false;
    copy->passed_over.code = GB_OK;
}

void gb_finder_restart(gb_finder *finder)
{
    for (size_t i = 0; i < finder->count; i++) {
        hang_up(&finder->candidates[i]);
        gb_connector_restart(finder->candidates[i].connector);
        finder->candidates[i].denial.code = GB_OK;
    }
    finder->searching = false;
}

void gb_finder_destroy(gb_finder **finderp)
{
    gb_finder *finder = *finderp;
    if (!finder)
        return;
    for (size_t i = 0; i < finder->count; i++) {
        hang_up(&finder->candidates[i]);
        gb_connector_destroy(&finder->candidates[i].connector);
    }
    free(finder->candidates);
    gb_endpoints_release(&finder->endpoints);
    gb_free(finderp);
}

bool gb_connection_has_ended(void *socket)
{
    int events = 0;
    return zmq_getsockopt(socket, ZMQ_EVENTS, &events, &(size_t){sizeof events}) == 0 && !events;
}

static void ask(candidate *copy, int64_t now_ms)
{
    GB_AUTO_MSG *hello = gb_request_new("hello");
    copy->asked = gb_msg_send(hello, copy->socket, NULL);
    copy->asked_ms = now_ms;
    if (!copy->asked)
        hang_up(copy);
}

static bool leads(gb_finder *finder, candidate *copy, gb_node hello, int64_t now_ms)
{
    const bool is_copy = gb_has(hello, "copy");
    gb_error ignored;
    gb_reader in = gb_read(hello, &ignored);
    const char *problem = gb_opt_str(&in, "problem", "");
    finder->has_copies |= is_copy;
    if (gb_field_is_true(hello, "standby"))
        gb_error_set(&copy->passed_over, GB_UNAVAILABLE, "%s is not the primary%s%s",
                     copy->endpoint, *problem ? ": " : "", problem);
    else if (!is_copy && finder->has_copies)
        gb_error_set(&copy->passed_over, GB_UNAVAILABLE, "%s runs without --etcd", copy->endpoint);
    return copy->passed_over.code == GB_OK &&
           (is_copy || now_ms - finder->began_ms >= LONE_GRACE_MS);
}

/* A refusal that is final counts as well, so that the caller's own request meets with it. */
static bool answers_as_primary(gb_finder *finder, candidate *copy, bool needs_lease, int64_t now_ms)
{
    GB_AUTO_MSG *reply = NULL;
    gb_error err;
    const gb_status status = gb_msg_receive(copy->socket, NULL, &reply, &err);
    if (status == GB_UNAVAILABLE) {
        if (gb_connection_has_ended(copy->socket))
            hang_up(copy);
        return false;
    }
    copy->asked = false;
    copy->passed_over.code = GB_OK;
    if (status != GB_OK)
        return false;
    if (gb_reply_status(reply, &err) != GB_OK)
        return !gb_status_is_retryable(err.code);
    return leads(finder, copy, gb_root(reply), now_ms) &&
           !(needs_lease && gb_field_is_true(gb_root(reply), "lease_lapsed"));
}

static bool proves_primary(gb_finder *finder, candidate *copy, bool needs_lease, int64_t now_ms)
{
    if (!copy->socket) {
        gb_error why;
        if (gb_connector_advance(copy->connector, now_ms, &copy->socket, &why) != GB_OK)
            copy->denial = why;
        if (copy->socket) {
            finder->was_let_in = true;
            copy->denial.code = GB_OK;
            ask(copy, now_ms);
        }
        return false;
    }
    if (answers_as_primary(finder, copy, needs_lease, now_ms))
        return true;
    if (copy->socket && !copy->asked && now_ms - copy->asked_ms >= ASK_AGAIN_MS)
        ask(copy, now_ms);
    return false;
}

static void *search(gb_finder *finder, size_t skipped, int64_t now_ms)
{
    if (!finder->searching)
        finder->began_ms = now_ms;
    finder->searching = true;
    for (size_t i = 0; i < finder->count; i++) {
        if (i == skipped ||
            !proves_primary(finder, &finder->candidates[i], skipped != SIZE_MAX, now_ms))
            continue;
        void *socket = GB_MOVE(finder->candidates[i].socket);
        finder->chosen = i;
        gb_finder_restart(finder);
        return socket;
    }
    return NULL;
}

static gb_status check_denials(const gb_finder *finder, int64_t now_ms, gb_error *err)
{
    const gb_error *denial = NULL;
    size_t denials = 0;
    for (size_t i = finder->count; i-- > 0;) {
        if (finder->candidates[i].denial.code != GB_OK) {
            denial = &finder->candidates[i].denial;
            denials++;
        }
    }
    const bool hopeless = !finder->was_let_in && now_ms - finder->began_ms > DENIAL_GRACE_MS;
    if (!denial || (denials < finder->count && !hopeless))
        return GB_OK;
    *err = *denial;
    return err->code;
}

gb_status gb_finder_advance(gb_finder *finder, int64_t now_ms, void **socket, gb_error *err)
{
    if (finder->count == 1)
        return gb_connector_advance(finder->candidates[0].connector, now_ms, socket, err);
    *socket = search(finder, SIZE_MAX, now_ms);
    return check_denials(finder, now_ms, err);
}

void *gb_finder_find_successor(gb_finder *finder, int64_t now_ms)
{
    return search(finder, finder->chosen, now_ms);
}

bool gb_finder_has_choice(const gb_finder *finder)
{
    return finder->count > 1;
}

const char *gb_finder_chosen(const gb_finder *finder)
{
    return finder->candidates[finder->chosen].endpoint;
}

/* Only one can be polled, so it is the one that is nearest to an answer. */
zmq_pollitem_t gb_finder_poll_item(const gb_finder *finder)
{
    for (size_t i = 0; i < finder->count; i++)
        if (finder->candidates[i].asked)
            return (zmq_pollitem_t){finder->candidates[i].socket, 0, ZMQ_POLLIN};
    zmq_pollitem_t item = {NULL, -1, ZMQ_POLLIN};
    for (size_t i = 0; i < finder->count && !item.socket && item.fd < 0; i++)
        item = gb_connector_poll_item(finder->candidates[i].connector);
    return item;
}

static void add_obstacle(gb_error *all, const char *text)
{
    const gb_error before = *all;
    gb_error_set(all, GB_UNAVAILABLE, "%s%s%s", before.text, *before.text ? "; " : "", text);
}

const gb_error *gb_finder_obstacle(gb_finder *finder)
{
    if (finder->count == 1)
        return gb_connector_obstacle(finder->candidates[0].connector);
    finder->obstacle = (gb_error){0};
    for (size_t i = 0; finder->searching && i < finder->count; i++) {
        const candidate *copy = &finder->candidates[i];
        const gb_error *why =
            copy->denial.code != GB_OK ? &copy->denial : gb_connector_obstacle(copy->connector);
        if (copy->passed_over.code != GB_OK)
            why = &copy->passed_over;
        if (why)
            add_obstacle(&finder->obstacle, why->text);
    }
    return finder->obstacle.code == GB_OK ? NULL : &finder->obstacle;
}

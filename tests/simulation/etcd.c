#include "tests/simulation/etcd.h"

#include "common/etcd/authority.h"
#include "protocol/reader.h"
#include "tests/simulation/system/fake.h"
#include "tests/simulation/system/network.h"

#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { ASK_AGAIN = 700 * MS };

typedef struct {
    gb_authority interface;
    machine *host;
    uint64_t question, expected;
    gb_msg *proposed, *answer;
    bool open;
    sim_time sent;
} session;

/* A request on its way, and then its answer. */
typedef struct {
    session *asker;
    uint64_t question, expected;
    gb_msg *record;
} exchange;

static machine *server;
static gb_msg *stored;
static uint64_t stored_version;

void etcd_start(void)
{
    server = machine_new("etcd");
}

machine *etcd_machine(void)
{
    return server;
}

static void discard(exchange *trip)
{
    gb_msg_destroy(&trip->record);
    free(trip);
}

static void deliver_answer(void *context)
{
    exchange *trip = context;
    session *asker = trip->asker;
    if (!network_reaches(server, asker->host)) {
        count("etcd", "an answer was lost");
    } else if (asker->open && asker->question == trip->question) {
        asker->open = false;
        asker->answer = gb_msg_new();
        gb_put_copy(gb_root(asker->answer), "record", gb_root(trip->record));
    }
    discard(trip);
}

static void serve(void *context)
{
    exchange *trip = context;
    if (!network_reaches(trip->asker->host, server)) {
        if (trip->record && chance(80))
            schedule(sim_now + random_scale(100 * MS, SECONDS), serve, trip);
        else
            discard(trip);
        return;
    }
    if (trip->record && trip->expected == stored_version) {
        gb_error err;
        gb_reader in = gb_read(gb_root(trip->record), &err);
        count("etcd", trip->question == trip->asker->question ? "a swap" : "a swap given up on");
        stored_version = gb_need_u64(&in, "version", 1, UINT64_MAX);
        gb_msg_destroy(&stored);
        stored = GB_MOVE(trip->record);
    } else if (trip->record) {
        count("etcd", "a swap came too late");
    }
    gb_msg_destroy(&trip->record);
    trip->record = stored ? gb_msg_share(stored) : NULL;
    schedule(sim_now + network_delay(), deliver_answer, trip);
}

static void send_question(session *asker)
{
    exchange *trip = gb_alloc(1, sizeof *trip);
    *trip = (exchange){asker, asker->question, asker->expected,
                       asker->proposed ? gb_msg_share(asker->proposed) : NULL};
    asker->sent = sim_now;
    schedule(sim_now + network_delay() + random_in(0, 5 * MS), serve, trip);
    process_note_effect();
}

static void ask(gb_authority *self, uint64_t expected, gb_node proposed, int64_t now_ms)
{
    session *asker = (session *)self;
    gb_msg_destroy(&asker->proposed);
    gb_msg_destroy(&asker->answer);
    asker->proposed = proposed.value ? gb_msg_from(proposed) : NULL;
    asker->expected = expected;
    asker->question++;
    asker->open = true;
    send_question(asker);
}

static gb_msg *answer(gb_authority *self, int64_t now_ms)
{
    session *asker = (session *)self;
    if (asker->open && sim_now - asker->sent > ASK_AGAIN)
        send_question(asker);
    return GB_MOVE(asker->answer);
}

static bool poll_item(gb_authority *self, zmq_pollitem_t *item)
{
    return false;
}

static const gb_error *obstacle(gb_authority *self)
{
    static const gb_error silence = {GB_UNAVAILABLE, "etcd is not answering"};
    return ((session *)self)->open ? &silence : NULL;
}

/* Its requests may still be on their way. */
static void destroy(gb_authority *self)
{
    ((session *)self)->open = false;
}

FAKE(gb_status, gb_etcd_open, const gb_etcd_options *options, gb_authority **authority,
     gb_error *err)
{
    session *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (session){{ask, answer, poll_item, obstacle, destroy}, here};
    *authority = &fresh->interface;
    return GB_OK;
}

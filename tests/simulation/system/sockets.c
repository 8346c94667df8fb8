/* libzmq's sockets on the simulated network, and the two modules that make them: the gate, which
 * lets everyone in, and the attempt at a connection. libzmq's messages are the real ones. */
#include "common/net/attempt.h"
#include "common/server/gate.h"
#include "tests/simulation/system/fake.h"
#include "tests/simulation/system/files.h"
#include "tests/simulation/system/network.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef struct {
    port *end; /* NULL for a publisher, to which nobody subscribes */
    sim_time patience;
    packet *incoming;
    size_t received; /* of its bytes */
    bool sending;
    uint32_t route;
    char *outgoing;
    size_t outgoing_size, outgoing_room;
} zsocket;

static bool frames_follow; /* the one that was received last */

static zsocket *socket_on(port *end)
{
    zsocket *socket = gb_alloc(1, sizeof *socket);
    *socket = (zsocket){end, FOREVER};
    return socket;
}

static int fail(int code)
{
    errno = code;
    return -1;
}

FAKE(void *, zmq_ctx_new, void)
{
    return here;
}

FAKE(int, zmq_ctx_term, void *context)
{
    return 0;
}

FAKE(int, zmq_close, void *handle)
{
    GB_AUTO(gb_free) zsocket *socket = handle;
    if (socket->end)
        network_close(socket->end);
    free(socket->incoming);
    free(socket->outgoing);
    return 0;
}

FAKE(int, zmq_setsockopt, void *handle, int option, const void *value, size_t size)
{
    if (option == ZMQ_RCVTIMEO)
        ((zsocket *)handle)->patience =
            *(const int *)value < 0 ? FOREVER : *(const int *)value * MS;
    return 0;
}

static bool is_readable(void *handle)
{
    const zsocket *socket = handle;
    return socket->incoming || (socket->end && socket->end->inbox.count);
}

FAKE(int, zmq_getsockopt, void *handle, int option, void *value, size_t *size)
{
    const zsocket *socket = handle;
    if (option != ZMQ_EVENTS)
        violation("simulator", "the socket option %d is not simulated", option);
    *(int *)value = (is_readable(handle) ? ZMQ_POLLIN : 0) | (socket->end->ended ? 0 : ZMQ_POLLOUT);
    return 0;
}

static void add_frame(zsocket *socket, const void *data, size_t size)
{
    const size_t at = socket->outgoing_size;
    socket->outgoing_size += sizeof size + size;
    if (socket->outgoing_size > socket->outgoing_room)
        socket->outgoing =
            gb_resize(socket->outgoing, socket->outgoing_room = 2 * socket->outgoing_size, 1);
    memcpy(socket->outgoing + at, &size, sizeof size);
    if (size)
        memcpy(socket->outgoing + at + sizeof size, data, size);
}

FAKE(int, zmq_send, void *handle, const void *data, size_t size, int flags)
{
    zsocket *socket = handle;
    if (!socket->end)
        return (int)size;
    const bool names_route = !socket->sending && !socket->end->dialed;
    if (names_route)
        memcpy(&socket->route, data, GB_MIN(size, sizeof socket->route));
    else
        add_frame(socket, data, size);
    if (!socket->sending && !network_can_send(socket->end, socket->route)) {
        socket->outgoing_size = 0;
        return fail(names_route ? EHOSTUNREACH : EAGAIN);
    }
    socket->sending = flags & ZMQ_SNDMORE;
    if (!socket->sending) {
        process_note_effect();
        network_send(socket->end, socket->route, socket->outgoing, socket->outgoing_size);
        socket->outgoing_size = 0;
    }
    return (int)size;
}

FAKE(int, zmq_msg_send, zmq_msg_t *frame, void *handle, int flags)
{
    const int sent = fake_zmq_send(handle, zmq_msg_data(frame), zmq_msg_size(frame), flags);
    if (sent >= 0) {
        zmq_msg_close(frame);
        zmq_msg_init(frame);
    }
    return sent;
}

static int fill(zmq_msg_t *frame, gb_bytes bytes)
{
    zmq_msg_close(frame);
    gb_allocated(zmq_msg_init_size(frame, bytes.size) == 0 ? frame : NULL);
    memcpy(zmq_msg_data(frame), bytes.data, bytes.size);
    return (int)bytes.size;
}

FAKE(int, zmq_msg_recv, zmq_msg_t *frame, void *handle, int flags)
{
    zsocket *socket = handle;
    if (flags & ZMQ_DONTWAIT ? !is_readable(socket)
                             : !wait_until(is_readable, socket, with_slack(socket->patience)))
        return fail(EAGAIN);
    if (!socket->incoming) {
        socket->incoming = network_receive(socket->end);
        socket->received = 0;
        frames_follow = true;
        const uint32_t route = network_route_of(socket->incoming);
        if (!socket->end->dialed)
            return fill(frame, (gb_bytes){&route, sizeof route});
    }
    const int size = fill(frame, packet_next_frame(socket->incoming, &socket->received));
    frames_follow = socket->received < socket->incoming->size;
    if (!frames_follow)
        gb_free(&socket->incoming);
    return size;
}

FAKE(int, zmq_msg_more, const zmq_msg_t *frame)
{
    return frames_follow;
}

typedef struct {
    const machine *host;
    zmq_pollitem_t *items;
    int count, ready;
} poll_set;

/* The item of an attempt has no events, and is ready once the attempt has an outcome. */
static bool has_news(const machine *host, const zmq_pollitem_t *item)
{
    const zsocket *socket = item->socket;
    if (!socket)
        return descriptor_is_readable(host, item->fd);
    return item->events ? is_readable(item->socket) : socket->end->connected || socket->end->ended;
}

static bool any_is_ready(void *context)
{
    poll_set *set = context;
    set->ready = 0;
    for (int i = 0; i < set->count; i++) {
        set->items[i].revents = has_news(set->host, &set->items[i]) ? ZMQ_POLLIN : 0;
        set->ready += set->items[i].revents != 0;
    }
    return set->ready > 0;
}

FAKE(int, zmq_poll, zmq_pollitem_t *items, int item_count, long timeout_ms)
{
    poll_set set = {here, items, item_count};
    wait_until(any_is_ready, &set, timeout_ms < 0 ? FOREVER : with_slack(timeout_ms * MS));
    return set.ready;
}

struct gb_attempt {
    zsocket *socket;
};

FAKE(gb_attempt *, gb_attempt_new, const gb_dialer *dialer, const char *endpoint,
     const gb_socket_address *address)
{
    machine *server = machine_numbered((uint8_t)ntohl(address->v4.sin_addr.s_addr));
    if (!server || address->any.sa_family != AF_INET)
        violation("crash", "%s dials %s, where there is no machine", here->name, endpoint);
    gb_attempt *attempt = gb_alloc(1, sizeof *attempt);
    attempt->socket = socket_on(network_dial(server, ntohs(address->v4.sin_port)));
    return attempt;
}

FAKE(void, gb_attempt_destroy, gb_attempt **attemptp)
{
    if (*attemptp && (*attemptp)->socket)
        fake_zmq_close((*attemptp)->socket);
    gb_free(attemptp);
}

FAKE(gb_attempt_state, gb_attempt_advance, gb_attempt *attempt, gb_error *why)
{
    const port *end = attempt->socket->end;
    if (end->ended)
        return GB_ATTEMPT_FAILED;
    return end->connected ? GB_ATTEMPT_SUCCEEDED : GB_ATTEMPT_DIALING;
}

FAKE(zmq_pollitem_t, gb_attempt_poll_item, const gb_attempt *attempt)
{
    return (zmq_pollitem_t){attempt->socket};
}

FAKE(void *, gb_attempt_take, gb_attempt *attempt)
{
    return GB_MOVE(attempt->socket);
}

struct gb_gate {
    gb_dialer dialer;
    gb_traffic *traffic;
    zsocket *sockets[GB_PORTS];
};

FAKE(gb_status, gb_gate_new, void *context, const char *keys, uint64_t most_connections,
     gb_gate **gate, gb_error *err)
{
    *gate = gb_alloc(1, sizeof **gate);
    **gate = (gb_gate){{context}, gb_traffic_new()};
    return GB_OK;
}

FAKE(void, gb_gate_destroy, gb_gate **gatep)
{
    gb_gate *gate = *gatep;
    for (size_t i = 0; gate && i < GB_PORTS; i++)
        if (gate->sockets[i])
            fake_zmq_close(gate->sockets[i]);
    if (gate)
        gb_traffic_destroy(&gate->traffic);
    gb_free(gatep);
}

FAKE(gb_status, gb_gate_listen, gb_gate *gate, gb_port kind, const char *endpoint, void **socket,
     gb_endpoint *reachable, gb_error *err)
{
    gb_endpoint_parts parts;
    GB_TRY(gb_endpoint_parse(endpoint, &parts, err));
    port *end = kind == GB_PORT_REQUESTS ? network_listen(parts.port) : NULL;
    *socket = gate->sockets[kind] = socket_on(end);
    snprintf(reachable->text, sizeof reachable->text, "tcp://%s:%d", parts.host,
             end ? end->port : 1);
    return GB_OK;
}

FAKE(gb_status, gb_gate_start, gb_gate *gate, gb_error *err)
{
    return GB_OK;
}

FAKE(const gb_dialer *, gb_gate_dialer, const gb_gate *gate)
{
    return &gate->dialer;
}

FAKE(gb_traffic *, gb_gate_traffic, gb_gate *gate)
{
    return gate->traffic;
}

FAKE(gb_access, gb_gate_access, gb_gate *gate, const gb_msg *request)
{
    return GB_ACCESS_WRITE;
}

#include "tests/simulation/system/network.h"

#include "common/system/json.h"

#include <stdlib.h>

enum { FIRST_FREE_PORT = 40000, LONGEST_RETRY = 400 * MS, LONGEST_HOLD_UP = 2500 * MS };

/* No client of the simulation has a reason for more. */
enum { MOST_IN_A_SECOND = 500 };

/* One direction of a connection. */
typedef struct {
    machine *from, *to;
    gb_list packets;
    bool stalled, ended;
    sim_time second; /* in which `sent` were */
    int sent;
} stream;

struct connection {
    uint32_t route;
    int number; /* of the listener's port */
    stream up, down;
    port *dialer, *listener; /* the listener only while it has the connection */
};

static gb_list connections, listeners;
static int cuts[MOST_MACHINES][MOST_MACHINES];
static sim_time usual_delay;
static int held_up_in_1000;

void network_set_delays(sim_time usual, int held_up)
{
    usual_delay = usual;
    held_up_in_1000 = held_up;
}

sim_time network_delay(void)
{
    if (held_up_in_1000 && random_in(0, 999) < held_up_in_1000)
        return random_scale(20 * MS, LONGEST_HOLD_UP);
    return random_in(usual_delay / 2, 2 * usual_delay);
}

bool network_reaches(const machine *from, const machine *to)
{
    return to->boot && !cuts[from->number][to->number];
}

gb_bytes packet_next_frame(const packet *message, size_t *offset)
{
    gb_bytes frame = {message->frames + *offset + sizeof frame.size};
    memcpy(&frame.size, message->frames + *offset, sizeof frame.size);
    *offset += sizeof frame.size + frame.size;
    return frame;
}

static gb_msg *packet_decode(const packet *message)
{
    GB_AUTO(gb_free) gb_bytes *frames = gb_alloc(message->size / sizeof(size_t), sizeof *frames);
    size_t frame_count = 0;
    for (size_t offset = 0; offset < message->size;)
        frames[frame_count++] = packet_next_frame(message, &offset);
    gb_msg *decoded;
    gb_error err;
    if (gb_msg_decode(frames, frame_count, &decoded, &err) != GB_OK)
        violation("malformed", "a message can't be read: %s", err.text);
    return decoded;
}

static void deliver_due(void *context);

static void enqueue(stream *way, connection *link, packet_kind kind, gb_bytes frames)
{
    if (way->ended)
        return;
    way->ended = kind == END;
    packet *fresh = gb_resize(NULL, sizeof *fresh + frames.size, 1);
    *fresh = (packet){link, kind, sim_now + network_delay(), frames.size};
    if (frames.size)
        memcpy(fresh->frames, frames.data, frames.size);
    gb_list_append(&way->packets, fresh);
    if (way->packets.count == 1)
        schedule(fresh->due, deliver_due, way);
}

static port *listener_at(const machine *host, int number)
{
    for (size_t i = 0; i < listeners.count; i++) {
        port *each = listeners.items[i];
        if (each->host == host && each->port == number)
            return each;
    }
    return NULL;
}

static void hand_over(port *end, const stream *way, packet *message)
{
    if (is_tracing(TRACE_MESSAGES)) {
        GB_AUTO_MSG *decoded = packet_decode(message);
        GB_AUTO(gb_free) char *text = gb_json_text(gb_root(decoded));
        trace(way->to->name, "<- %s %.700s", way->from->name, text);
    }
    gb_list_append(&end->inbox, message);
}

static void arrive_at_listener(connection *link, packet *arrival)
{
    GB_AUTO(gb_free) packet *owned = arrival;
    if (arrival->kind == CONNECT)
        link->listener = listener_at(link->up.to, link->number);
    if (arrival->kind == END)
        link->listener = NULL;
    else if (!link->listener || arrival->kind == CONNECT)
        enqueue(&link->down, link, link->listener ? ACCEPT : END, (gb_bytes){0});
    else
        hand_over(link->listener, &link->up, GB_MOVE(owned));
}

static void arrive_at_dialer(connection *link, packet *arrival)
{
    GB_AUTO(gb_free) packet *owned = arrival;
    link->dialer->connected |= arrival->kind == ACCEPT;
    link->dialer->ended |= arrival->kind == END;
    if (arrival->kind == MESSAGE && !link->dialer->closed)
        hand_over(link->dialer, &link->down, GB_MOVE(owned));
}

static void deliver_due(void *context)
{
    stream *way = context;
    while (way->packets.count) {
        packet *first = way->packets.items[0];
        if (first->due > sim_now) {
            schedule(first->due, deliver_due, way);
            break;
        }
        /* A paused process completes no handshake. */
        way->stalled =
            !network_reaches(way->from, way->to) || (first->kind == CONNECT && way->to->paused);
        if (way->stalled)
            break;
        gb_list_remove_at(&way->packets, 0);
        (way == &first->via->up ? arrive_at_listener : arrive_at_dialer)(first->via, first);
    }
    wake(way->to);
}

void network_retry(const machine *host)
{
    for (size_t i = 0; i < connections.count; i++) {
        connection *link = connections.items[i];
        stream *way = link->up.to == host ? &link->up : &link->down;
        if (way->to == host && way->stalled) {
            way->stalled = false;
            schedule(sim_now + random_scale(MS, LONGEST_RETRY), deliver_due, way);
        }
    }
}

void network_cut(const machine *from, const machine *to)
{
    cuts[from->number][to->number]++;
}

void network_mend(const machine *from, const machine *to)
{
    if (--cuts[from->number][to->number] == 0)
        network_retry(to);
}

port *network_listen(int number)
{
    static int last_free_port = FIRST_FREE_PORT;
    port *end = gb_alloc(1, sizeof *end);
    *end = (port){here, number ? number : ++last_free_port};
    gb_list_append(&listeners, end);
    return end;
}

port *network_dial(machine *server, int number)
{
    port *end = gb_alloc(1, sizeof *end);
    connection *link = gb_alloc(1, sizeof *link);
    *end = (port){here, .dialed = link};
    *link = (connection){(uint32_t)connections.count, number, {here, server}, {server, here}, end};
    gb_list_append(&connections, link);
    enqueue(&link->up, link, CONNECT, (gb_bytes){0});
    return end;
}

/* What had not left the sender yet is lost. */
static void lose_tail(stream *way)
{
    const size_t kept = (size_t)random_in(0, (int64_t)way->packets.count);
    while (way->packets.count > kept) {
        free(gb_list_remove_at(&way->packets, way->packets.count - 1));
        way->ended = false;
    }
}

static void end_stream(connection *link, stream *way, bool lingers)
{
    if (!lingers)
        lose_tail(way);
    if (way->from->boot)
        enqueue(way, link, END, (gb_bytes){0});
}

static void close_port(port *end, bool lingers)
{
    end->closed = true;
    gb_list_clear(&end->inbox, free);
    gb_list_remove(&listeners, end);
    if (end->dialed)
        end_stream(end->dialed, &end->dialed->up, false);
    for (size_t i = 0; !end->dialed && i < connections.count; i++) {
        connection *link = connections.items[i];
        if (link->listener == end) {
            link->listener = NULL;
            end_stream(link, &link->down, lingers);
        }
    }
}

void network_close(port *end)
{
    close_port(end, true);
}

void network_close_all(const machine *host)
{
    for (size_t i = listeners.count; i-- > 0;)
        if (((port *)listeners.items[i])->host == host)
            close_port(listeners.items[i], false);
    for (size_t i = 0; i < connections.count; i++) {
        port *dialer = ((connection *)connections.items[i])->dialer;
        if (dialer->host == host && !dialer->closed)
            close_port(dialer, false);
    }
}

void network_reset(const machine *host)
{
    for (size_t i = 0; i < connections.count; i++) {
        connection *link = connections.items[i];
        if (link->listener && (link->up.from == host || link->up.to == host)) {
            end_stream(link, &link->up, false);
            end_stream(link, &link->down, false);
        }
    }
}

uint32_t network_route_of(const packet *message)
{
    return message->via->route;
}

bool network_can_send(const port *from, uint32_t route)
{
    if (from->dialed)
        return !from->ended;
    return route < connections.count && ((connection *)connections.items[route])->listener == from;
}

void network_send(port *from, uint32_t route, const char *frames, size_t size)
{
    connection *link = from->dialed ? from->dialed : connections.items[route];
    stream *way = from->dialed ? &link->up : &link->down;
    way->sent = way->second == sim_now / SECONDS ? way->sent + 1 : 1;
    way->second = sim_now / SECONDS;
    if (way->sent > MOST_IN_A_SECOND)
        violation("spin", "%s floods %s with messages", way->from->name, way->to->name);
    fingerprint_add(frames, size);
    enqueue(way, link, MESSAGE, (gb_bytes){frames, size});
}

/* Connections take turns in no fixed order. */
packet *network_receive(port *end)
{
    gb_list *inbox = &end->inbox;
    if (!inbox->count)
        return NULL;
    const packet *any = inbox->items[random_in(0, (int64_t)inbox->count - 1)];
    size_t first = 0;
    while (((packet *)inbox->items[first])->via != any->via)
        first++;
    return gb_list_remove_at(inbox, first);
}

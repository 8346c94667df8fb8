/* Connections between machines, which behave as ZeroMQ's do over TCP: messages arrive whole and in
 * order, wait while the way is cut, and are lost only from some point on when a connection ends. */
#pragma once

#include "protocol/wire.h"
#include "tests/simulation/system/kernel.h"

typedef struct connection connection;

typedef enum { CONNECT, ACCEPT, MESSAGE, END } packet_kind;

/* Each frame is a size_t and then that many bytes. */
typedef struct {
    connection *via;
    packet_kind kind;
    sim_time due;
    size_t size;
    char frames[];
} packet;

/* A listener, or the end of a connection that dialed. */
typedef struct {
    machine *host;
    int port;           /* of a listener */
    connection *dialed; /* of the other kind */
    bool connected, ended, closed;
    gb_list inbox;
} port;

/* With 0, it picks a number. */
port *network_listen(int number);
port *network_dial(machine *server, int number);
void network_close(port *end);

/* A number for a connection to a listener, which is never used again. */
uint32_t network_route_of(const packet *message);
/* A listener names the route. False if that connection is known to have ended. */
bool network_can_send(const port *from, uint32_t route);
void network_send(port *from, uint32_t route, const char *frames, size_t size);
/* The caller frees it. NULL if there is none. */
packet *network_receive(port *end);

/* The frame at `*offset`, which it moves on. */
gb_bytes packet_next_frame(const packet *message, size_t *offset);

/* About how long a message takes, and how many of a thousand are held up for much longer. */
void network_set_delays(sim_time usual, int held_up);
sim_time network_delay(void);

/* One direction. Cuts add up, and each is mended by itself. */
void network_cut(const machine *from, const machine *to);
void network_mend(const machine *from, const machine *to);
bool network_reaches(const machine *from, const machine *to);
/* Both ends learn that the machine's connections are gone, as when a firewall forgets them. */
void network_reset(const machine *host);

/* Its process has gone. Without power, it tells nobody. */
void network_close_all(const machine *host);
/* After the machine has got power, or its process was resumed. */
void network_retry(const machine *host);

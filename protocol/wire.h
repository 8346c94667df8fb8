/* Messages as bytes: on ZeroMQ sockets, and frame by frame for files. */
#pragma once

#include "protocol/message.h"

#include <stdatomic.h>

/* Where a ROUTER socket got a message from. */
typedef struct {
    uint8_t size;
    uint8_t id[255];
    bool delimited; /* an empty frame came first, as REQ sockets send, and must go back */
    int fd;         /* of the connection, or -1 */
    /* The receiver's notes, for its metrics. */
    uint32_t tally_row;
    double arrived;
} gb_route;

bool gb_route_equal(const gb_route *a, const gb_route *b);

typedef struct {
    const void *data;
    size_t size;
} gb_bytes;

/* Takes the next message without waiting; `route` is NULL unless the socket is a ROUTER. Returns
 * GB_UNAVAILABLE, leaving `err` alone, if there is none. Otherwise the caller owns `*msg`, even
 * after an error, when it holds as much of the header as could be read. */
gb_status gb_msg_receive(void *socket, gb_route *route, gb_msg **msg, gb_error *err);

/* The same, but waits for as long as the socket's ZMQ_RCVTIMEO, or until a signal. It takes half
 * the system calls of a zmq_poll and a receive. */
gb_status gb_msg_await(void *socket, gb_route *route, gb_msg **msg, gb_error *err);

/* What a received message took on the wire, frames past the limit included. */
void gb_msg_wire_size(const gb_msg *msg, size_t *bytes, size_t *frames);

/* The User-Id that the handshake gave the sender of a received message, or NULL. */
const char *gb_msg_user(const gb_msg *msg);

/* The size of a message that is yet to be sent. `bytes` takes every number at its longest. */
typedef struct {
    size_t bytes, values, frames;
} gb_extent;

gb_extent gb_msg_extent(const gb_msg *msg);

/* Refuses a message that its receiver would, perhaps without being able to say which one. */
gb_status gb_extent_check(gb_extent extent, gb_error *err);

/* Sends without waiting, and keeps `msg` for the caller. False, with errno set, if nothing went. */
bool gb_msg_send(gb_msg *msg, void *socket, const gb_route *route);

/* The same, but returns the bytes that went, or 0. They count in `*queued`, unless that is NULL,
 * until libzmq's thread writes or drops the message. */
size_t gb_msg_send_counted(gb_msg *msg, void *socket, const gb_route *route, atomic_size_t *queued);

/* What the calling thread has received and sent since it began. */
typedef struct {
    uint64_t received_messages, received_bytes, sent_bytes;
} gb_wire_totals;

gb_wire_totals gb_wire_totals_so_far(void);

/* The frames of `msg`, header first. They live as long as the message, and until the next put. */
size_t gb_msg_encode(gb_msg *msg, const gb_bytes **frames);

/* A whole message inside another, as a list of its frames, which are shared and not copied. */
void gb_put_enclosed(gb_node parent, const char *key, gb_msg *msg);
gb_status gb_node_enclosed(gb_node node, gb_msg **msg, gb_error *err);

/* The opposite of gb_msg_encode; it copies the frames. `*msg` is NULL after an error. */
gb_status gb_msg_decode(const gb_bytes *frames, size_t count, gb_msg **msg, gb_error *err);

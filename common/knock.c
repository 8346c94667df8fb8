#include "common/knock.h"

#include "common/socket_events.h"
#include "protocol/memory.h"

#include <stdio.h>
#include <string.h>
#include <zmq.h>

/* ZMTP 3: a peer that has had the signature and the major version sends all of its greeting. */
static const uint8_t opening[] = {0xFF, 0, 0, 0, 0, 0, 0, 0, 1, 0x7F, 3};
enum { MECHANISM_AT = 12, GREETING_BYTES = 32 };

/* One could be a service that was killed just then. */
enum { HANG_UPS_TO_BE_SURE = 3 };

struct gb_knock {
    const gb_dialer *dialer;
    gb_endpoint endpoint;
    void *socket;
    void *monitor; /* NULL while it reads the greeting */
    char greeting[GREETING_BYTES + 1];
    int greeted, hang_ups;
    bool welcome;
};

gb_knock *gb_knock_new(const gb_dialer *dialer, const char *endpoint)
{
    gb_knock *knock = gb_alloc(1, sizeof *knock);
    knock->dialer = dialer;
    snprintf(knock->endpoint.text, sizeof knock->endpoint.text, "%s", endpoint);
    return knock;
}

static void hang_up(gb_knock *knock)
{
    if (knock->monitor) {
        gb_socket_events_stop(knock->socket);
        zmq_close(GB_MOVE(knock->monitor));
    }
    if (knock->socket)
        zmq_close(GB_MOVE(knock->socket));
    knock->greeted = 0;
}

void gb_knock_destroy(gb_knock **knockp)
{
    if (*knockp)
        hang_up(*knockp);
    gb_free(knockp);
}

static void dial(gb_knock *knock, int type)
{
    hang_up(knock);
    knock->socket = gb_socket_to_dial(knock->dialer, type, knock->endpoint.text);
    if (knock->socket && type == ZMQ_DEALER) {
        knock->monitor = gb_socket_events_start(
            knock->dialer->context, knock->socket,
            ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL);
        if (!knock->monitor)
            hang_up(knock);
    }
    if (knock->socket)
        zmq_connect(knock->socket, knock->endpoint.text);
}

static gb_status read_greeting(gb_knock *knock, gb_error *err)
{
    for (gb_short_frame frames[2];
         knock->greeted < GREETING_BYTES && gb_receive_short(knock->socket, frames, 2);) {
        const int size = GB_MIN(frames[1].size, GREETING_BYTES - knock->greeted);
        memcpy(knock->greeting + knock->greeted, frames[1].data, (size_t)size);
        /* An empty frame marks the start or end of a connection. The service speaks first. */
        if (size && !knock->greeted &&
            zmq_send(knock->socket, frames[0].data, (size_t)frames[0].size,
                     ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0)
            zmq_send(knock->socket, opening, sizeof opening, ZMQ_DONTWAIT);
        knock->greeted = size ? knock->greeted + size : 0;
    }
    if (knock->greeted < GREETING_BYTES)
        return GB_OK;
    const char *mechanism = knock->greeting + MECHANISM_AT;
    if (!knock->dialer->identity && strcmp(mechanism, "CURVE") == 0)
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "%s needs a key, and none was given; a client names its key file in --key "
                       "or " GB_KEY_VARIABLE ", and a service its directory in --keys",
                       knock->endpoint.text);
    if (knock->dialer->identity && strcmp(mechanism, "NULL") == 0)
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "a key was given, but %s runs without keys and can't prove who it is",
                       knock->endpoint.text);
    dial(knock, ZMQ_DEALER);
    return GB_OK;
}

static gb_status watch_handshake(gb_knock *knock, gb_error *err)
{
    const char *endpoint = knock->endpoint.text;
    gb_socket_event event;
    if (!gb_socket_events_read(knock->monitor, &event))
        return GB_OK;
    hang_up(knock);
    knock->welcome = event.kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
    if (event.kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH && event.value == GB_HANDSHAKE_FULL)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "%s is at its limit of connections", endpoint);
    if (event.kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        return gb_fail(err, GB_PERMISSION_DENIED,
                       "%s does not accept this key: it is unknown there, or was revoked",
                       endpoint);
    if (!knock->welcome && knock->dialer->identity && ++knock->hang_ups >= HANG_UPS_TO_BE_SURE)
        return gb_fail(err, GB_PERMISSION_DENIED, "this key is for another cluster than that at %s",
                       endpoint);
    return GB_OK;
}

gb_status gb_knock_advance(gb_knock *knock, gb_error *err)
{
    if (!knock->socket && !knock->welcome)
        dial(knock, ZMQ_STREAM);
    if (!knock->socket)
        return GB_OK;
    return knock->monitor ? watch_handshake(knock, err) : read_greeting(knock, err);
}

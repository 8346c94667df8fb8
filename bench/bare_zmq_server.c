/* The peer of a shard, for wire.py: a ROUTER that moves bytes. It prints its endpoint and any
 * public key, and serves until it is killed.
 *
 * `plain` and `curve` neither copy nor read the bytes. `copying` is in plain text, and copies each
 * piece out of or into an array, which is the least that a store of values must do. */
#include "bare_zmq.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <zmq.h>

static char values[BARE_TRANSFER_BYTES];
static bool copies;

static void turn_into_reply(zmq_msg_t *frame)
{
    const size_t size = zmq_msg_size(frame);
    uint64_t wanted = 0;
    if (size == BARE_ECHO_BYTES)
        return;
    if (size == BARE_PULL_BYTES)
        memcpy(&wanted, zmq_msg_data(frame), sizeof wanted);
    else if (copies && size <= sizeof values)
        memcpy(bare_next_piece(values, size), zmq_msg_data(frame), size);
    wanted = wanted < sizeof values ? wanted : sizeof values;
    zmq_msg_close(frame);
    if (!copies)
        zmq_msg_init_data(frame, bare_next_piece(values, wanted), wanted, NULL, NULL);
    else if (zmq_msg_init_size(frame, wanted) == 0)
        memcpy(zmq_msg_data(frame), bare_next_piece(values, wanted), wanted);
}

static int fail(void)
{
    fprintf(stderr, "bare_zmq_server: %s\n", zmq_strerror(zmq_errno()));
    return 1;
}

int main(int argc, char **argv)
{
    copies = argc == 2 && strcmp(argv[1], "copying") == 0;
    if (argc != 2 || (!copies && strcmp(argv[1], "plain") != 0 && strcmp(argv[1], "curve") != 0)) {
        fputs("usage: bare_zmq_server plain|curve|copying\n", stderr);
        return 2;
    }
    bare_keep_freed_memory();
    memset(values, 1, sizeof values); /* untouched pages would all be one page of zeros */
    void *router = zmq_socket(zmq_ctx_new(), ZMQ_ROUTER);
    char public[41] = "";
    char secret[41];
    if (strcmp(argv[1], "curve") == 0 &&
        (zmq_curve_keypair(public, secret) != 0 ||
         zmq_setsockopt(router, ZMQ_CURVE_SECRETKEY, secret, sizeof secret) != 0 ||
         zmq_setsockopt(router, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int)) != 0))
        return fail();
    char endpoint[256];
    zmq_setsockopt(router, ZMQ_BACKLOG, &(int){1024}, sizeof(int));
    if (zmq_bind(router, "tcp://127.0.0.1:0") != 0 ||
        zmq_getsockopt(router, ZMQ_LAST_ENDPOINT, endpoint, &(size_t){sizeof endpoint}) != 0)
        return fail();
    printf("%s %s\n", endpoint, public);
    fflush(stdout);

    zmq_msg_t route;
    zmq_msg_t frame;
    zmq_msg_init(&route);
    zmq_msg_init(&frame);
    while (zmq_msg_recv(&route, router, 0) >= 0 && zmq_msg_recv(&frame, router, 0) >= 0) {
        turn_into_reply(&frame);
        zmq_msg_send(&route, router, ZMQ_SNDMORE);
        zmq_msg_send(&frame, router, 0);
    }
    return fail();
}

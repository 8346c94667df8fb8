/* The peer of a shard, for wire.py: a ROUTER that moves bytes, and neither copies nor reads them.
 *
 * bare_zmq_server plain|curve prints its endpoint and any public key, and serves until killed. */
#include "bare_zmq.h"

#include <stdio.h>
#include <string.h>
#include <zmq.h>

static char values[BARE_TRANSFER_BYTES];

static void turn_into_reply(zmq_msg_t *frame)
{
    uint64_t wanted = 0;
    if (zmq_msg_size(frame) == BARE_ECHO_BYTES)
        return;
    if (zmq_msg_size(frame) == BARE_PULL_BYTES)
        memcpy(&wanted, zmq_msg_data(frame), sizeof wanted);
    zmq_msg_close(frame);
    zmq_msg_init_data(frame, values, wanted < sizeof values ? wanted : sizeof values, NULL, NULL);
}

static int fail(void)
{
    fprintf(stderr, "bare_zmq_server: %s\n", zmq_strerror(zmq_errno()));
    return 1;
}

int main(int argc, char **argv)
{
    if (argc != 2 || (strcmp(argv[1], "plain") != 0 && strcmp(argv[1], "curve") != 0)) {
        fputs("usage: bare_zmq_server plain|curve\n", stderr);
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

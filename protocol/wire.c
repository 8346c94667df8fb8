#include "protocol/wire.h"

#include "protocol/constants.h"
#include "protocol/message_private.h"
#include "protocol/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static _Thread_local gb_wire_totals totals;

gb_wire_totals gb_wire_totals_so_far(void)
{
    return totals;
}

gb_status gb_extent_check(gb_extent extent, gb_error *err)
{
    if (extent.values > GB_MAX_HEADER_VALUES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "the header has more than the limit of %" PRIu64 " values; use raw frames",
                       GB_MAX_HEADER_VALUES);
    if (extent.frames > GB_MAX_FRAMES || extent.bytes > GB_MAX_MESSAGE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "a message of %zu bytes in %zu frames is over the limit of %" PRIu64
                       " bytes or %d frames",
                       extent.bytes, extent.frames, GB_MAX_MESSAGE_BYTES, GB_MAX_FRAMES);
    return GB_OK;
}

static gb_msg *msg_with_header(void)
{
    gb_msg *msg = gb_msg_new();
    msg->header = gb_msg_scratch(msg, sizeof *msg->header);
    zmq_msg_init(msg->header);
    return msg;
}

/* Once a message's first frame is here, libzmq has them all, so only a signal can get in between.
 */
static bool receive_next(zmq_msg_t *frame, void *socket)
{
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

static gb_status receive(void *socket, bool wait, gb_route *route, gb_msg **msg, gb_error *err)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    *msg = NULL;
    if (wait ? zmq_msg_recv(&frame, socket, 0) < 0 : !receive_next(&frame, socket))
        return GB_UNAVAILABLE;
    if (route) {
        route->size = (uint8_t)GB_MIN(zmq_msg_size(&frame), sizeof route->id);
        memcpy(route->id, zmq_msg_data(&frame), route->size);
        receive_next(&frame, socket);
        route->delimited = zmq_msg_size(&frame) == 0 && zmq_msg_more(&frame);
        if (route->delimited)
            receive_next(&frame, socket);
        route->fd = zmq_msg_get(&frame, ZMQ_SRCFD);
    }
    *msg = msg_with_header();
    size_t frames = 1;
    size_t bytes = zmq_msg_size(&frame);
    bool more = zmq_msg_more(&frame);
    zmq_msg_move((*msg)->header, &frame);
    while (more && receive_next(&frame, socket)) {
        more = zmq_msg_more(&frame);
        bytes += zmq_msg_size(&frame);
        if (++frames <= GB_MAX_FRAMES)
            zmq_msg_move(gb_msg_add_frame(*msg), &frame);
    }
    zmq_msg_close(&frame);
    totals.received_messages++;
    totals.received_bytes += bytes;
    (*msg)->wire_bytes = bytes;
    (*msg)->wire_frames = frames;
    GB_TRY(gb_msg_parse_header(*msg, err));
    return gb_extent_check((gb_extent){.bytes = bytes, .frames = frames}, err);
}

gb_status gb_msg_receive(void *socket, gb_route *route, gb_msg **msg, gb_error *err)
{
    return receive(socket, false, route, msg, err);
}

gb_status gb_msg_await(void *socket, gb_route *route, gb_msg **msg, gb_error *err)
{
    return receive(socket, true, route, msg, err);
}

void gb_msg_wire_size(const gb_msg *msg, size_t *bytes, size_t *frames)
{
    *bytes = msg->wire_bytes;
    *frames = msg->wire_frames;
}

const char *gb_msg_user(const gb_msg *msg)
{
    return msg->header ? zmq_msg_gets(msg->header, "User-Id") : NULL;
}

static void pack_header(const gb_msg *msg, msgpack_sbuffer *header)
{
    enum { FIRST_BYTES = 512 }; /* msgpack-c would start with 8 KiB, which malloc is slow to find */
    msgpack_packer packer;
    *header = (msgpack_sbuffer){.data = gb_resize(NULL, FIRST_BYTES, 1), .alloc = FIRST_BYTES};
    msgpack_packer_init(&packer, header, msgpack_sbuffer_write);
    gb_allocated(msgpack_pack_object(&packer, msg->root) == 0 ? header : NULL);
}

static bool send_bytes(void *socket, const void *data, size_t size, bool more)
{
    while (zmq_send(socket, data, size, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

static bool send_frame(void *socket, zmq_msg_t *frame, bool more)
{
    int sent;
    do
        sent = zmq_msg_send(frame, socket, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0));
    while (sent < 0 && errno == EINTR);
    if (sent >= 0)
        return true;
    const int cause = errno;
    zmq_msg_close(frame);
    errno = cause;
    return false;
}

typedef struct {
    atomic_size_t *queued;
    size_t bytes;
    zmq_msg_t frame;
} charge;

static void lift_charge(void *data, void *hint)
{
    (void)data;
    charge *owed = hint;
    zmq_msg_close(&owed->frame);
    atomic_fetch_sub(owed->queued, owed->bytes);
    free(owed);
}

/* Wraps a message's last frame, so that all its bytes count until libzmq is done with that. */
static void add_charge(zmq_msg_t *frame, atomic_size_t *queued, size_t bytes)
{
    charge *owed = gb_alloc(1, sizeof *owed);
    *owed = (charge){queued, bytes};
    zmq_msg_init(&owed->frame);
    zmq_msg_move(&owed->frame, frame);
    atomic_fetch_add(queued, bytes);
    const int failure = zmq_msg_init_data(frame, zmq_msg_data(&owed->frame),
                                          zmq_msg_size(&owed->frame), lift_charge, owed);
    gb_allocated(failure ? NULL : frame);
}

static void free_header(void *data, void *hint)
{
    (void)hint;
    free(data);
}

/* Returns the bytes of the whole message, or 0. */
static size_t send_header(const gb_msg *msg, void *socket, atomic_size_t *queued)
{
    msgpack_sbuffer header;
    pack_header(msg, &header);
    const size_t bytes = header.size + gb_msg_payload_bytes(msg);
    bool sent;
    if (queued && !msg->frame_count) {
        zmq_msg_t frame;
        const int failure = zmq_msg_init_data(&frame, header.data, header.size, free_header, NULL);
        add_charge(gb_allocated(failure ? NULL : &frame), queued, bytes);
        sent = send_frame(socket, &frame, false);
    } else {
        sent = send_bytes(socket, header.data, header.size, msg->frame_count > 0);
        msgpack_sbuffer_destroy(&header);
    }
    totals.sent_bytes += sent ? bytes : 0;
    return sent ? bytes : 0;
}

size_t gb_msg_send_counted(gb_msg *msg, void *socket, const gb_route *route, atomic_size_t *queued)
{
    if (route && !send_bytes(socket, route->id, route->size, true))
        return 0;
    if (route && route->delimited)
        send_bytes(socket, "", 0, true);
    const size_t sent = send_header(msg, socket, queued);
    for (size_t i = 0; sent && i < msg->frame_count; i++) {
        const bool is_last = i + 1 == msg->frame_count;
        zmq_msg_t shared;
        zmq_msg_init(&shared);
        zmq_msg_copy(&shared, msg->frames[i]);
        if (queued && is_last)
            add_charge(&shared, queued, sent);
        send_frame(socket, &shared, !is_last);
    }
    return sent;
}

bool gb_msg_send(gb_msg *msg, void *socket, const gb_route *route)
{
    return gb_msg_send_counted(msg, socket, route, NULL) > 0;
}

bool gb_route_equal(const gb_route *a, const gb_route *b)
{
    return a->size == b->size && memcmp(a->id, b->id, a->size) == 0;
}

static void measure(const msgpack_object *value, gb_extent *extent)
{
    extent->values++;
    extent->bytes += 1 + sizeof(uint64_t);
    if (value->type == MSGPACK_OBJECT_STR || value->type == MSGPACK_OBJECT_BIN)
        extent->bytes += value->via.str.size;
    for (size_t i = 0; value->type == MSGPACK_OBJECT_ARRAY && i < value->via.array.size; i++)
        measure(&value->via.array.ptr[i], extent);
    for (size_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++) {
        measure(&value->via.map.ptr[i].key, extent);
        measure(&value->via.map.ptr[i].val, extent);
    }
}

gb_extent gb_msg_extent(const gb_msg *msg)
{
    gb_extent extent = {.bytes = gb_msg_payload_bytes(msg), .frames = msg->frame_count + 1};
    measure(&msg->root, &extent);
    return extent;
}

size_t gb_msg_encode(gb_msg *msg, const gb_bytes **frames)
{
    gb_bytes *all = gb_msg_scratch(msg, (msg->frame_count + 1) * sizeof *all);
    msgpack_sbuffer header;
    pack_header(msg, &header);
    all[0] =
        (gb_bytes){memcpy(gb_msg_scratch(msg, header.size), header.data, header.size), header.size};
    msgpack_sbuffer_destroy(&header);
    for (size_t i = 0; i < msg->frame_count; i++)
        all[i + 1] = (gb_bytes){zmq_msg_data(msg->frames[i]), zmq_msg_size(msg->frames[i])};
    *frames = all;
    return msg->frame_count + 1;
}

void gb_put_enclosed(gb_node parent, const char *key, gb_msg *msg)
{
    const gb_node list = gb_put_list(parent, key);
    msgpack_sbuffer header;
    pack_header(msg, &header);
    gb_put_array(list, NULL, (gb_array){GB_UINT8, header.size, header.data});
    msgpack_sbuffer_destroy(&header);
    for (size_t i = 0; i < msg->frame_count; i++) {
        zmq_msg_copy(gb_msg_add_frame(parent.msg), msg->frames[i]);
        gb_refer_to_last_frame(list, NULL, GB_UINT8);
    }
}

gb_status gb_node_enclosed(gb_node node, gb_msg **msg, gb_error *err)
{
    GB_AUTO_MSG *enclosed = msg_with_header();
    for (size_t i = 0; i < gb_length(node); i++) {
        zmq_msg_t *frame = gb_node_frame(gb_item(node, i));
        if (!frame)
            return gb_fail(err, GB_MALFORMED, "an enclosed message lacks its frame %zu", i);
        zmq_msg_copy(i == 0 ? enclosed->header : gb_msg_add_frame(enclosed), frame);
    }
    GB_TRY(gb_msg_parse_header(enclosed, err));
    *msg = GB_MOVE(enclosed);
    return GB_OK;
}

gb_status gb_msg_decode(const gb_bytes *frames, size_t count, gb_msg **msg, gb_error *err)
{
    GB_AUTO_MSG *decoded = msg_with_header();
    *msg = NULL;
    for (size_t i = 0; i < count; i++) {
        zmq_msg_t *frame = i == 0 ? decoded->header : gb_msg_add_frame(decoded);
        gb_allocated(zmq_msg_init_size(frame, frames[i].size) == 0 ? frame : NULL);
        if (frames[i].size)
            memcpy(zmq_msg_data(frame), frames[i].data, frames[i].size);
    }
    GB_TRY(gb_msg_parse_header(decoded, err));
    *msg = GB_MOVE(decoded);
    return GB_OK;
}

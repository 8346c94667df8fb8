#include "protocol/message.h"

#include "protocol/constants.h"
#include "protocol/message_private.h"

#include <stdalign.h>
#include <stdlib.h>

enum {
    ZONE_CHUNK_BYTES = 1024, /* the most that glibc serves from its cache for each thread */
    FIRST_CAPACITY = 4,
};

gb_msg *gb_msg_new(void)
{
    gb_msg *msg = gb_alloc(1, sizeof *msg);
    gb_allocated(msgpack_zone_init(&msg->zone, ZONE_CHUNK_BYTES) ? msg : NULL);
    msg->root.type = MSGPACK_OBJECT_MAP;
    return msg;
}

gb_msg *gb_request_new(const char *op)
{
    gb_msg *request = gb_msg_new();
    gb_put_u64(gb_root(request), "v", GB_PROTOCOL_VERSION);
    gb_put_str(gb_root(request), "op", op);
    return request;
}

gb_msg *gb_refusal_new(const gb_error *err)
{
    gb_msg *reply = gb_msg_new();
    const gb_node error = gb_put_map(gb_root(reply), "error");
    gb_put_str(error, "code", gb_status_name(err->code));
    gb_put_str(error, "message", err->text);
    gb_put_bool(error, "retry", gb_status_is_retryable(err->code));
    return reply;
}

gb_msg *gb_msg_share(gb_msg *msg)
{
    msg->other_owners++;
    return msg;
}

void gb_msg_destroy(gb_msg **msgp)
{
    gb_msg *msg = GB_MOVE(*msgp);
    if (!msg || msg->other_owners-- > 0)
        return;
    if (msg->header)
        zmq_msg_close(msg->header);
    for (size_t i = 0; i < msg->frame_count; i++)
        zmq_msg_close(msg->frames[i]);
    msgpack_zone_destroy(&msg->zone);
    free(msg);
}

void gb_msg_destroy_item(void *item)
{
    gb_msg *msg = item;
    gb_msg_destroy(&msg);
}

gb_node gb_root(gb_msg *msg)
{
    return (gb_node){msg, msg ? &msg->root : NULL};
}

void *gb_msg_scratch(gb_msg *msg, size_t bytes)
{
    /* The zone's own rounding leaves the start of a fresh chunk less aligned than this. */
    const size_t align = alignof(max_align_t);
    char *start = gb_allocated(msgpack_zone_malloc_no_align(&msg->zone, bytes + align));
    return start + (-(uintptr_t)start & (align - 1));
}

size_t gb_msg_payload_bytes(const gb_msg *msg)
{
    size_t bytes = 0;
    for (size_t i = 0; i < msg->frame_count; i++)
        bytes += zmq_msg_size(msg->frames[i]);
    return bytes;
}

/* msgpack's containers store no capacity, so ours is implied by the size. */
static size_t capacity_for(size_t size)
{
    size_t capacity = size ? FIRST_CAPACITY : 0;
    while (capacity < size)
        capacity *= 2;
    return capacity;
}

static void *copy_with_room(gb_msg *msg, const void *items, size_t size, size_t item_bytes)
{
    void *copy = gb_msg_scratch(msg, capacity_for(size + 1) * item_bytes);
    return size ? memcpy(copy, items, size * item_bytes) : copy;
}

static void *room_for_one_more(gb_msg *msg, void *items, size_t size, size_t item_bytes)
{
    return size < capacity_for(size) ? items : copy_with_room(msg, items, size, item_bytes);
}

void gb_msg_set_root(gb_msg *msg, msgpack_object_map map)
{
    map.ptr = copy_with_room(msg, map.ptr, map.size, sizeof *map.ptr);
    msg->root.via.map = map;
}

zmq_msg_t *gb_msg_add_frame(gb_msg *msg)
{
    zmq_msg_t *frame = gb_msg_scratch(msg, sizeof *frame);
    zmq_msg_init(frame);
    msg->frames = room_for_one_more(msg, msg->frames, msg->frame_count, sizeof *msg->frames);
    msg->frames[msg->frame_count++] = frame;
    return frame;
}

/* Keys are short, and most differ in their first byte, so a call to memcmp would cost more. */
static bool is_same_text(const char *a, const char *b, size_t size)
{
    size_t same = 0;
    while (same < size && a[same] == b[same])
        same++;
    return same == size;
}

msgpack_object *gb_map_find(const msgpack_object *map, const char *key, size_t size)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        msgpack_object_kv *field = &map->via.map.ptr[i];
        if (field->key.type == MSGPACK_OBJECT_STR && field->key.via.str.size == size &&
            is_same_text(field->key.via.str.ptr, key, size))
            return &field->val;
    }
    return NULL;
}

bool gb_msg_owns_text(const gb_msg *msg, const char *text)
{
    return !msg->header ||
           (uintptr_t)text - (uintptr_t)zmq_msg_data(msg->header) >= zmq_msg_size(msg->header);
}

msgpack_object gb_msg_text(gb_msg *msg, const char *bytes, size_t size)
{
    char *copy = gb_allocated(msgpack_zone_malloc_no_align(&msg->zone, size + 1));
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)size, copy}};
}

msgpack_object *gb_map_append(gb_node parent, const char *key, size_t size)
{
    msgpack_object_map *map = &parent.value->via.map;
    map->ptr = room_for_one_more(parent.msg, map->ptr, map->size, sizeof *map->ptr);
    map->ptr[map->size].key = gb_msg_text(parent.msg, key, size);
    return &map->ptr[map->size++].val;
}

msgpack_object *gb_map_slot(gb_node parent, const char *key, size_t size)
{
    msgpack_object *slot = gb_map_find(parent.value, key, size);
    return slot ? slot : gb_map_append(parent, key, size);
}

msgpack_object *gb_node_slot(gb_node parent, const char *key)
{
    if (key)
        return gb_map_slot(parent, key, strlen(key));
    msgpack_object_array *list = &parent.value->via.array;
    list->ptr = room_for_one_more(parent.msg, list->ptr, list->size, sizeof *list->ptr);
    return &list->ptr[list->size++];
}

msgpack_object *gb_node_make_list(gb_node node, size_t count)
{
    msgpack_object *items =
        count ? gb_msg_scratch(node.msg, capacity_for(count) * sizeof *items) : NULL;
    *node.value = (msgpack_object){MSGPACK_OBJECT_ARRAY, .via.array = {(uint32_t)count, items}};
    return items;
}

static gb_node put(gb_node parent, const char *key, msgpack_object value)
{
    msgpack_object *slot = gb_node_slot(parent, key);
    *slot = value;
    return (gb_node){parent.msg, slot};
}

void gb_put_nil(gb_node parent, const char *key)
{
    put(parent, key, (msgpack_object){.type = MSGPACK_OBJECT_NIL});
}

void gb_put_bool(gb_node parent, const char *key, bool value)
{
    put(parent, key, (msgpack_object){.type = MSGPACK_OBJECT_BOOLEAN, .via.boolean = value});
}

void gb_put_u64(gb_node parent, const char *key, uint64_t value)
{
    put(parent, key, (msgpack_object){.type = MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = value});
}

void gb_put_f64(gb_node parent, const char *key, double value)
{
    put(parent, key, (msgpack_object){.type = MSGPACK_OBJECT_FLOAT64, .via.f64 = value});
}

msgpack_object gb_number_object(gb_number value)
{
    if (!value.is_integer)
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, .via.f64 = value.real};
    if (value.integer >= 0)
        return (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER,
                                .via.u64 = (uint64_t)value.integer};
    return (msgpack_object){MSGPACK_OBJECT_NEGATIVE_INTEGER, .via.i64 = (int64_t)value.integer};
}

void gb_put_number(gb_node parent, const char *key, gb_number value)
{
    put(parent, key, gb_number_object(value));
}

void gb_put_str(gb_node parent, const char *key, const char *value)
{
    gb_put_text(parent, key, value, strlen(value));
}

void gb_put_opt_str(gb_node parent, const char *key, const char *value)
{
    if (value)
        gb_put_str(parent, key, value);
}

void gb_put_text(gb_node parent, const char *key, const char *bytes, size_t size)
{
    put(parent, key, gb_msg_text(parent.msg, bytes, size));
}

gb_node gb_put_map(gb_node parent, const char *key)
{
    return put(parent, key, (msgpack_object){.type = MSGPACK_OBJECT_MAP, .via.map = {0}});
}

gb_node gb_put_list(gb_node parent, const char *key)
{
    return put(parent, key, (msgpack_object){.type = MSGPACK_OBJECT_ARRAY, .via.array = {0}});
}

void gb_refer_to_last_frame(gb_node parent, const char *key, gb_dtype dtype)
{
    const gb_node reference = gb_put_map(parent, key);
    gb_put_str(reference, "dtype", gb_dtype_name(dtype));
    gb_put_u64(reference, "frame", parent.msg->frame_count);
}

void *gb_put_new_array(gb_node parent, const char *key, gb_dtype dtype, size_t count)
{
    zmq_msg_t *frame = gb_msg_add_frame(parent.msg);
    gb_allocated(zmq_msg_init_size(frame, count * gb_dtype_size(dtype)) == 0 ? frame : NULL);
    gb_refer_to_last_frame(parent, key, dtype);
    return zmq_msg_data(frame);
}

static void end_loan(void *data, void *loans)
{
    (void)data;
    atomic_fetch_sub((atomic_size_t *)loans, 1);
}

void gb_put_lent_array(gb_node parent, const char *key, gb_array array, atomic_size_t *loans)
{
    zmq_msg_t *frame = gb_msg_add_frame(parent.msg);
    const size_t bytes = array.count * gb_dtype_size(array.dtype);
    const int failure = zmq_msg_init_data(frame, (void *)array.data, bytes, end_loan, loans);
    gb_allocated(failure ? NULL : frame);
    atomic_fetch_add(loans, 1);
    gb_refer_to_last_frame(parent, key, array.dtype);
}

void gb_put_array(gb_node parent, const char *key, gb_array array)
{
    void *data = gb_put_new_array(parent, key, array.dtype, array.count);
    if (array.count)
        memcpy(data, array.data, array.count * gb_dtype_size(array.dtype));
}
